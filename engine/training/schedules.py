"""The learning rate, as a pure function of the steps and epochs that are finished."""

import math

from gputui.engine.training.config import ScheduleConfig, TrainingConfig

ENDING = ("linear", "cosine")
"""These reach their floor at `schedule.length`. The others have no end."""


def shape(schedule: ScheduleConfig, step: int, epoch: int) -> float:
    """The share of the peak rate for the update that follows."""
    if schedule.name == "noam":
        return _noam(schedule, epoch if schedule.unit == "epoch" else step)
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    if schedule.name == "constant":
        return 1.0
    if schedule.name in ENDING:
        begins = max(schedule.warmup, schedule.hold * schedule.length)
        done = min(max(step - begins, 0) / max(schedule.length - begins, 1), 1.0)
        left = 1 - done if schedule.name == "linear" else (1 + math.cos(math.pi * done)) / 2
        return schedule.floor + (1 - schedule.floor) * left
    units = _counted(schedule, step if schedule.unit == "update" else epoch)
    if schedule.name == "step":
        return max(schedule.gamma ** (units // schedule.every), schedule.floor)
    return max(math.pow(schedule.base, units / schedule.half_life), schedule.floor)


def _noam(schedule: ScheduleConfig, finished: int) -> float:
    """min(n^-0.5, n * warmup^-1.5), scaled to peak at 1."""
    if finished < schedule.start:
        return 1.0
    n, warmup = _counted(schedule, finished) + 1, max(schedule.warmup, 1)
    return n / warmup if n < warmup else max(math.sqrt(warmup / n), schedule.floor)


def _counted(schedule: ScheduleConfig, finished: int) -> int:
    """Units since the start, as of the last change."""
    return max(finished - schedule.start, 0) // schedule.every * schedule.every


def rate(config: TrainingConfig, step: int, epoch: int, gate_factor: float) -> float:
    optimizer = config.optimizer
    return max(optimizer.min_lr, optimizer.lr * shape(config.schedule, step, epoch) * gate_factor)
