"""Where a training run has got to."""

import msgspec

from gputui.engine.meter import StepResult
from gputui.engine.training.gate import Gate


class State(msgspec.Struct):
    """All that a resumed run needs, beside the mode's arrays."""

    step: int = 0
    epoch: int = 0
    """Epochs finished."""
    position: int = 0
    """Steps taken in this epoch."""
    tokens: int = 0
    seconds: float = 0.0
    gate: Gate = msgspec.field(default_factory=Gate)
    round_began: int = 0
    round_loss: float = 0.0
    round_tokens: float = 0.0
    safe_loss: float | None = None
    """With no validation: the loss, on the first training batch, of the weights to go back to."""
    training_key: str | None = None
    validation_key: str | None = None
    rolled_back_to: int | None = None
    """The step whose weights a user has made the best, until they are scored."""

    def count(self, result: StepResult, epoch_steps: int) -> int | None:
        """Move on by a step. Returns the epoch that it ends, if it ends one."""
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
        """Start the next round's tally. Returns this one's training loss."""
        loss = self.round_loss / self.round_tokens if self.round_tokens else None
        self.round_began, self.round_loss, self.round_tokens = self.step, 0.0, 0.0
        return loss
