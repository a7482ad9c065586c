"""Computes the learning rate, as a pure function of the steps and epochs that are finished."""

import math

from gputui.engine.training.config import ScheduleConfig, TrainingConfig

FINITE = ("linear", "cosine")
"""These schedules reach their floor at `schedule.length`. The others have no end."""


def _multiplier(schedule: ScheduleConfig, step: int, epoch: int) -> float:
    """Returns the fraction of the peak learning rate for the next update."""
    if schedule.name == "noam":
        return _noam(schedule, epoch if schedule.unit == "epoch" else step)
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    if schedule.name == "constant":
        return 1.0
    if schedule.name in FINITE:
        decay_start = max(schedule.warmup, schedule.hold * schedule.length)
        done = min(max(step - decay_start, 0) / max(schedule.length - decay_start, 1), 1.0)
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


def learning_rate(config: TrainingConfig, step: int, epoch: int, lr_factor: float) -> float:
    """Returns the learning rate for the next update, after the schedule and any halvings."""
    optimizer = config.optimizer
    return max(
        optimizer.min_lr, optimizer.lr * _multiplier(config.schedule, step, epoch) * lr_factor
    )
