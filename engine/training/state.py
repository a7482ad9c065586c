"""The training loop's counters, which are saved in every checkpoint."""

import msgspec

from gputui.engine.meter import StepResult
from gputui.engine.training.budget import Budget
from gputui.engine.training.gate import Gate
from gputui.engine.training.guard import GuardState


class LoopState(msgspec.Struct):
    """Holds all that a resumed run needs, apart from the mode's arrays."""

    step: int = 0
    epoch: int = 0
    """The number of epochs finished."""
    position: int = 0
    """The number of steps taken in this epoch."""
    tokens: int = 0
    seconds: float = 0.0
    gate: Gate = msgspec.field(default_factory=Gate)
    guard: GuardState = msgspec.field(default_factory=GuardState)
    budget: Budget = msgspec.field(default_factory=Budget)
    round_began: int = 0
    """The step at which this round began."""
    round_loss: float = 0.0
    round_tokens: float = 0.0
    safe_loss: float | None = None
    """In a run without validation, the fallback weights' loss on the first training batch."""
    training_key: str | None = None
    validation_key: str | None = None
    rolled_back_to: int | None = None
    """The step that a user rolled back to. It is cleared once those weights are scored."""
    rolled_back_round: int | None = None
    """The round that ended with those weights, if one did."""
    shortfall: str = ""
    """Says so, if the best weights are no better than always guessing the same."""

    @property
    def lr_factor(self) -> float:
        """The multiplier of the learning rate, after the gate's and the guard's halvings."""
        return self.gate.lr_factor * self.guard.lr_factor

    def count_step(self, result: StepResult, epoch_steps: int) -> int | None:
        """Adds a step to the counters. Returns the epoch that it ends, if it ends one."""
        self.step += 1
        self.position += 1
        self.tokens += int(result.tokens.sum())
        self.seconds += result.seconds
        self.round_loss += float(result.losses.sum())
        self.round_tokens += float(result.tokens.sum())
        if self.position < epoch_steps:
            return None
        self.epoch, self.position = self.epoch + 1, 0
        return self.epoch

    def close_round(self) -> float | None:
        """Starts the next round's totals, and returns this round's mean training loss."""
        loss = self.round_loss / self.round_tokens if self.round_tokens else None
        self.round_began, self.round_loss, self.round_tokens = self.step, 0.0, 0.0
        return loss
