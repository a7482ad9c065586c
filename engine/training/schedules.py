"""The learning rate, as a pure function of the step."""

import math

from gputui.engine.config.schema import Config, Schedule


def shape(schedule: Schedule, step: int) -> float:
    """The share of the peak rate for the update that follows `step` finished ones."""
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    if schedule.name == "constant":
        return 1.0
    done = min((step - schedule.warmup) / max(schedule.length - schedule.warmup, 1), 1.0)
    left = 1 - done if schedule.name == "linear" else (1 + math.cos(math.pi * done)) / 2
    return schedule.floor + (1 - schedule.floor) * left


def rate(config: Config, step: int, gate_factor: float) -> float:
    optimizer = config.optimizer
    return max(optimizer.min_lr, optimizer.lr * shape(config.schedule, step) * gate_factor)
