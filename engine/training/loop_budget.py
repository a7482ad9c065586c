"""Applies `train.minutes` to built-in training: counts the time, and has the plan made."""

from collections.abc import Callable, Collection, Iterator

from gputui.engine.events import Notice
from gputui.engine.jobs import JobRecord, SaveRequest
from gputui.engine.training.budget import Budget
from gputui.engine.training.progress import TrainingProgress

_TIMED_SHARE = 0.12
"""Steps are timed for this share of the time that is left, but no longer than the next figure."""
_MAX_TIMED_SECONDS = 120.0
_MIN_TIMED_STEPS = 4
_COMPILING_STEPS = 2
"""A worker's first steps trace and compile, so they say nothing of its pace."""


class LoopBudget:
    """Divides a worker's time into laps, and learns the pace from those that were steps.

    Time is counted in every run, since a budget that is set later includes it.
    """

    def __init__(self, progress: TrainingProgress, clock: Callable[[], float]) -> None:
        """`clock` gives the seconds since the worker started."""
        self._progress = progress
        self._clock = clock
        self._lap_began = 0.0
        self._steps_taken = 0
        self._totals = [0.0]
        """The seconds that the first n timed steps took, for each n."""

    @property
    def _budget(self) -> Budget:
        return self._progress.state.budget

    def lap(self) -> float:
        """Count the time since the last lap as used, and return it."""
        began, self._lap_began = self._lap_began, self._clock()
        self._budget.used += self._lap_began - began
        return self._lap_began - began

    def skip_lap(self) -> None:
        """Leave the time since the last lap uncounted, as for a pause."""
        self._lap_began = self._clock()

    def configure(self, touched: Collection[str]) -> Iterator[JobRecord]:
        """Drop the plan if `train.minutes` has been set, even to the value that it had."""
        config, state, budget = self._progress.config, self._progress.state, self._budget
        budget.used = budget.used or state.seconds  # older checkpoints have only the steps' time
        self.lap()
        if not state.step:
            budget.from_start = config.train.minutes is not None
        if "train.minutes" in touched and config.train.minutes is not None:
            budget.is_planned, self._totals = False, [0.0]
            if state.step and budget.left(config) <= 0:
                budget.is_planned, budget.steps = True, state.step
                yield Notice(text=budget.describe(config))

    def after_baseline(self) -> None:
        """Scoring the baseline also compiles, so its time serves only until a round is timed."""
        seconds = self.lap()
        self._budget.round_seconds = self._budget.round_seconds or seconds

    def after_round(self) -> None:
        self._budget.round_seconds = self.lap()

    def after_step(self) -> None:
        seconds = self.lap()
        self._steps_taken += 1
        if self._steps_taken == _COMPILING_STEPS + 1:
            self._totals = [0.0]
        if self._progress.is_timing:
            self._totals.append(self._totals[-1] + seconds)

    @property
    def can_plan(self) -> bool:
        """Whether a plan is needed, and the pace is known or there is no time to learn it."""
        if not self._progress.is_timing:
            return False
        steps, seconds = len(self._totals) - 1, self._totals[-1]
        if (left := self._budget.left(self._progress.config)) <= 0:
            return steps > 0
        wanted = min(_TIMED_SHARE * (seconds + left), _MAX_TIMED_SECONDS)
        return steps >= _MIN_TIMED_STEPS and seconds >= wanted

    @property
    def needs_validation(self) -> bool:
        """Whether the plan has no round to go by, and there is time to find what one costs."""
        progress = self._progress
        return not progress.state.round_began and self._budget.affords_early_round(progress.config)

    def plan(self, *, sample_seconds: float, sample_share: float) -> Iterator[JobRecord]:
        """Turn the budget into steps, and save that before any step depends on it."""
        progress, state = self._progress, self._progress.state
        steps = len(self._totals) - 1
        skipped = steps // 3  # caches were still cold
        step_seconds = max((self._totals[-1] - self._totals[skipped]) / (steps - skipped), 1e-9)
        self._budget.plan(
            progress.config,
            step=state.step,
            epoch_steps=len(progress.task.plan(state.epoch)),
            step_seconds=step_seconds * (1 + sample_share),
            closing_seconds=sample_seconds,
        )
        yield SaveRequest(wait=True)
        yield Notice(text=self._budget.describe(progress.config))
