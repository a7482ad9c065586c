"""Turns `train.minutes` into a number of steps, once the run's pace is known.

The clock decides only what the plan is. The plan is saved before any step depends on it, and every
later step is a function of the saved plan, so a resumed run stays exact.
"""

import math
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gputui.engine.text import pluralize
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.schedules import FINITE

_Config = TypeVar("_Config", bound=TrainingConfig)

NO_LIMIT = 10**15
"""Stands for the number of steps while that is not known."""

_MAX_WARMUP_SHARE = 0.2
_MAX_ROUNDS = 20
_VALIDATION_SHARE = 0.04
"""Rounds should cost this share of the time. A short run may spend up to the next figure."""
_MAX_VALIDATION_SHARE = 0.15
_FEW_ROUNDS = 5
_ROUND_STEPS, _MIN_ROUND_STEPS = 100, 10
"""Over fewer steps the gate would judge noise, so only `_FEW_ROUNDS` may be under the first."""


class Budget(msgspec.Struct):
    """The time that a run has used, and the plan for the rest. It is saved in checkpoints."""

    used: float = 0.0
    """The seconds that workers have spent on the run, without pauses and queueing."""
    round_seconds: float = 0.0
    """What the latest validation took, with its checkpoint."""
    is_planned: bool = False
    """If False, any `steps` are from an earlier budget, and only the schedule still uses them."""
    steps: int | None = None
    planned_at: int = 0
    round_steps: int = 0
    """The length of a round, counted from `planned_at`, or 0 if the user has chosen the rounds."""
    from_start: bool = False
    """Whether the run began under a budget. Its decay then waits for the first plan."""
    decay_from: int = 0

    def fit_schedule(self, config: _Config) -> _Config:
        """Return the config with the schedule that the plan implies."""
        schedule = config.schedule
        if config.train.minutes is None or schedule.name not in FINITE:
            return config
        if self.steps:
            schedule = replace(
                schedule,
                length=self.steps,
                warmup=min(schedule.warmup, int(self.steps * _MAX_WARMUP_SHARE)),
                hold=max(schedule.hold, self.decay_from / self.steps),
            )
        elif self.from_start:
            schedule = replace(schedule, length=NO_LIMIT, hold=1.0)
        return replace(config, schedule=replace(schedule, fit=False))

    def left(self, config: TrainingConfig) -> float:
        """Return the seconds that are left of `train.minutes`."""
        return (config.train.minutes or 0) * 60 - self.used

    def affords_early_round(self, config: TrainingConfig) -> bool:
        return self.round_seconds <= _MAX_VALIDATION_SHARE * self.left(config)

    def plan(
        self,
        config: TrainingConfig,
        *,
        step: int,
        epoch_steps: int,
        step_seconds: float,
        closing_seconds: float,
    ) -> None:
        """Fix the last step. `closing_seconds` are needed after the last round."""
        valid, left = config.valid, self.left(config) - closing_seconds
        if valid.follows_budget:
            rounds = self._count_rounds(left, step_seconds)
            self.round_steps = max(round((left / rounds - self.round_seconds) / step_seconds), 1)
            more = rounds * self.round_steps
        elif valid.rounds:
            for_steps = left - valid.rounds * self.round_seconds
            self.round_steps, more = 0, max(int(for_steps / step_seconds), 1)
        else:
            period = valid.every or valid.epochs * epoch_steps
            with_rounds = step_seconds + self.round_seconds / period
            self.round_steps, more = 0, max(int((left - self.round_seconds) / with_rounds), 1)
        if self.from_start and self.steps is None:
            self.decay_from = step
        self.is_planned, self.planned_at, self.steps = True, step, step + more

    def _count_rounds(self, seconds: float, step_seconds: float) -> int:
        steps, validations = seconds / step_seconds, seconds / max(self.round_seconds, 1e-9)
        few = min(_FEW_ROUNDS, steps / _MIN_ROUND_STEPS, validations * _MAX_VALIDATION_SHARE)
        many = min(_MAX_ROUNDS, steps / _ROUND_STEPS, validations * _VALIDATION_SHARE)
        return max(math.floor(max(few, many)), 1)

    def describe(self, config: TrainingConfig) -> str:
        """Say what the budget came to."""
        assert self.steps is not None
        text = f"train.minutes={config.train.minutes:g} comes to {pluralize(self.steps, 'step')}"
        if self.left(config) <= 0:
            return f"{text}, since {self.used / 60:.3g} minutes are used already"
        if self.round_steps:
            text += f", with a round every {pluralize(self.round_steps, 'step')}"
        if (warmup := self.fit_schedule(config).schedule.warmup) < config.schedule.warmup:
            text += f"; the warm-up is cut to {pluralize(warmup, 'step')}"
        return text
