"""Works out a run's learning rate, its limit, and when rounds and checkpoints are due."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gputui.engine.jobs import Progress
from gputui.engine.training import schedules
from gputui.engine.training.budget import NO_LIMIT
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import TrainingTask
from gputui.engine.training.state import LoopState


class ParameterCount(NamedTuple):
    """A model's size. `trained` is given only if some of it is frozen."""

    total: int | None = None
    trained: int | None = None


@dataclass
class TrainingProgress:
    """Combines the config with the loop's counters, to say where the run is and what is due."""

    config: TrainingConfig
    task: TrainingTask
    compiled_schedule: schedules.CompiledSchedule | None = None
    parameters: ParameterCount = field(default_factory=ParameterCount)
    state: LoopState = field(default_factory=LoopState)
    last_learning_rate: float = 0.0
    """The learning rate of the last step taken."""

    @property
    def summary(self) -> Progress:
        state, total, minutes = self.state, self.total_steps, self.config.train.minutes
        mid_epoch = state.position > 0 or state.step < total
        return Progress(
            step=state.step,
            total_steps=None if self.is_timing else total,
            epoch=max(state.epoch + mid_epoch, 1),
            total_epochs=self.config.train.epochs,
            budget=minutes and minutes * 60,
            budget_used=minutes and round(state.budget.used, 1),
            parameters=self.parameters.total,
            trained_parameters=self.parameters.trained,
            lr=self.learning_rate,
            best_loss=state.gate.best_loss,
            best_scores=dict(state.gate.best_scores),
            examples=self.task.examples,
        )

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step."""
        return self.learning_rate_after(0)

    def learning_rate_after(self, steps: int) -> float:
        """Returns the learning rate so many steps after the next, within this epoch and round."""
        state, schedule = self.state, self.compiled_schedule
        step, config = state.step + steps, state.budget.fit_schedule(self.config)
        return schedules.learning_rate(
            config, step, state.epoch, state.lr_factor, self.total_steps, schedule
        )

    @property
    def epoch_of_last_step(self) -> int:
        return self.state.epoch + (self.state.position > 0)

    @property
    def is_timing(self) -> bool:
        """Whether the run has a time budget that has not been turned into steps yet."""
        return self.config.train.minutes is not None and not self.state.budget.is_planned

    @property
    def limit(self) -> str:
        """The run's limit, in words."""
        train = self.config.train
        if train.minutes is not None:
            return f"step {self.total_steps}, the end of train.minutes={train.minutes:g}"
        return f"epoch {train.epochs}" if train.steps is None else f"step {train.steps}"

    @property
    def total_steps(self) -> int:
        train, state = self.config.train, self.state
        if train.steps is not None:
            return train.steps
        if train.minutes is not None:
            return NO_LIMIT if self.is_timing else state.budget.steps or 0
        epochs_left = (train.epochs or 0) - state.epoch
        steps_left = epochs_left * len(self.task.plan(state.epoch)) - state.position
        return state.step + max(steps_left, 0)

    @property
    def at_limit(self) -> bool:
        return self.state.step >= self.total_steps

    def lookahead(self, epoch_steps: int) -> int:
        """Counts the steps that may follow the next one before all towers must be in step."""
        state, config = self.state, self.config
        periods = filter(None, (config.valid.every, config.checkpoint.every))
        ends = [epoch_steps - state.position, self.total_steps - state.step]
        if config.valid.rounds:
            ends.append(self._round_end_after(state.step) - state.step)
        if config.valid.follows_budget and (length := state.budget.round_steps):
            ends.append(length - (state.step - state.budget.planned_at) % length)
        return min(ends + [period - state.step % period for period in periods]) - 1

    def round_over(self, epoch: int | None) -> bool:
        """Tells whether the last step ended a round. `epoch` is the one that it ended, if any."""
        valid, budget = self.config.valid, self.state.budget
        if valid.rounds:
            return self._round_end_after(self.state.step - 1) == self.state.step
        if valid.follows_budget and (budget.round_steps or self.is_timing):
            return _every(budget.round_steps, self.state.step - budget.planned_at)
        if epoch and not valid.every:
            return _every(valid.epochs or 1, epoch)
        return _every(valid.every, self.state.step)

    def _round_end_after(self, step: int) -> int:
        """Returns the first later step that ends one of `valid.rounds` equal shares of the run."""
        rounds, total = self.config.valid.rounds, max(self.total_steps, 1)
        return -(-(step * rounds // total + 1) * total // rounds)

    @property
    def checkpoint_due(self) -> bool:
        return _every(self.config.checkpoint.every, self.state.step)


def _every(period: int, step: int) -> bool:
    return period > 0 and step % period == 0
