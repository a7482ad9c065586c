"""Computes the learning rate, as a pure function of the steps and epochs that are finished."""

import math
from collections.abc import Callable

from gputui.engine.training.config import COMPILED, ScheduleConfig, TrainingConfig

FINITE = ("linear", "cosine")
"""These schedules reach their floor at a given step. The others have no end."""

CompiledSchedule = Callable[[int], float]
"""The schedule of a user's `compile`. It maps the steps finished to a fraction of its peak."""

_LENGTH_TOLERANCE = 0.01
"""A limit this close to the schedule's end gets no warning, since epochs may vary in length."""


def _multiplier(schedule: ScheduleConfig, step: int, epoch: int, total_steps: int) -> float:
    """Returns the fraction of the peak learning rate for the next update."""
    if schedule.name == "noam":
        return _noam(schedule, epoch if schedule.unit == "epoch" else step)
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    if schedule.name in ("constant", COMPILED):
        return 1.0
    if schedule.name in FINITE:
        length = total_steps if schedule.fit else schedule.length
        decay_start = max(schedule.warmup, schedule.hold * length)
        done = min(max(step - decay_start, 0) / max(length - decay_start, 1), 1.0)
        left = 1 - done if schedule.name == "linear" else (1 + math.cos(math.pi * done)) / 2
        return schedule.floor + (1 - schedule.floor) * left
    units = _elapsed(schedule, step if schedule.unit == "update" else epoch)
    if schedule.name == "step":
        return max(schedule.gamma ** (units // schedule.every), schedule.floor)
    return max(math.pow(schedule.base, units / schedule.half_life), schedule.floor)


def _noam(schedule: ScheduleConfig, finished: int) -> float:
    """Returns min(n^-0.5, n * warmup^-1.5), scaled to peak at 1."""
    if finished < schedule.start:
        return 1.0
    n, warmup = _elapsed(schedule, finished) + 1, max(schedule.warmup, 1)
    return n / warmup if n < warmup else max(math.sqrt(warmup / n), schedule.floor)


def _elapsed(schedule: ScheduleConfig, finished: int) -> int:
    """Counts the units since `schedule.start`, rounded down to a multiple of `schedule.every`."""
    return max(finished - schedule.start, 0) // schedule.every * schedule.every


def learning_rate(
    config: TrainingConfig,
    step: int,
    epoch: int,
    lr_factor: float,
    total_steps: int,
    compiled: CompiledSchedule | None = None,
) -> float:
    """Returns the learning rate for the next update, after the schedule and any halvings."""
    multiplier = _multiplier(config.schedule, step, epoch, total_steps)
    if compiled and config.schedule.name == COMPILED:
        multiplier *= compiled(step)
    return max(config.optimizer.min_lr, config.optimizer.lr * multiplier * lr_factor)


def limit_warning(schedule: ScheduleConfig, total_steps: int) -> str | None:
    """Returns a warning if the run's limit is not where its learning rate stops falling."""
    name, length = schedule.name, schedule.length
    if (
        name not in FINITE
        or schedule.fit
        or abs(total_steps - length) <= _LENGTH_TOLERANCE * length
    ):
        return None
    if total_steps > length:
        return (
            f"the {name} schedule ends at step {length:,}, and stays at {schedule.floor:g} of "
            "optimizer.lr; set schedule.name=constant for the full rate, or schedule.fit=true to "
            f"refit the decay to step {total_steps:,}"
        )
    left = _multiplier(schedule, total_steps, 0, total_steps)
    return (
        f"the {name} schedule falls until step {length:,}, so the run ends at {left:.0%} of the "
        f"peak learning rate; set schedule.fit=true to refit the decay to step {total_steps:,}"
    )
