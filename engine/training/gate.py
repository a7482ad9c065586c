"""The gate decides, from each validation, whether to keep the weights, slow down or stop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct, field

from gputui.engine.training.config import GateConfig
from gputui.engine.training.gate_metric import Ranking

RATE_HALVED = ", rate halved"
"""The end of the reason for a decision that lowers the learning rate."""


@dataclass(frozen=True)
class RoundOutcome:
    """Holds the gate's decision on one round."""

    accepted: bool
    """Whether the weights are kept. If not, they are rolled back to the best."""
    improved: bool
    """Whether the weights are the new best."""
    reason: str


class Gate(Struct):
    """Tracks the best validation result, the halvings of the learning rate, and the patience.

    It is saved in checkpoints. Its settings are passed in, since they may change during a run.
    """

    round: int = 0
    best_loss: float | None = None
    best_scores: dict[str, float] = {}
    best_round: int = 0
    best_step: int | None = None
    """The step of the best weights, if no round ended with them. A user may roll back to such."""
    lr_factor: float = field(default=1.0, name="factor")
    """The multiplier of the learning rate, after all halvings so far."""
    bad_rounds: int = field(default=0, name="strikes")
    """The number of rounds in a row without improvement."""
    recoveries: int = field(default=0, name="faults")
    """The number of recoveries from a non-finite loss since the last improvement."""
    halving: bool = False
    """Whether the newbob policy has begun to halve the learning rate every round."""
    converged: bool = False

    @property
    def best_name(self) -> str:
        """Names the best weights, such as `round 3` or `step 250`."""
        return f"round {self.best_round}" if self.best_step is None else f"step {self.best_step}"

    def judge(
        self,
        config: GateConfig,
        loss: float,
        scores: Mapping[str, float] | None = None,
        ranking: Ranking | None = None,
        *,
        short: bool = False,
    ) -> RoundOutcome:
        """Judges a round. A `short` last round changes neither learning rate nor patience.

        `ranking` orders the gate's metric. Without one, the loss decides.
        """
        assert self.best_loss is not None, "the untrained model is scored first"
        # The loss breaks a tie in another metric, or the first rounds would all be rejected.
        best, new, metric = self.best_loss, loss, config.metric_name
        tied = False
        if scores and ranking:
            ranks = [ranking.rank(each.get(metric)) for each in (self.best_scores, scores)]
            tied = ranks[0] == ranks[1] != ranking.worst
            best, new = (best, new) if ranks[0] == ranks[1] else ranks
        return self.decide(config, best, new, loss=loss, scores=scores, tied=tied, short=short)

    def decide(
        self,
        config: GateConfig,
        best: float,
        new: float,
        *,
        loss: float | None,
        scores: Mapping[str, float] | None,
        tied: bool,
        short: bool = False,
    ) -> RoundOutcome:
        """Judges a round by two numbers, of which the lower is the better.

        `tied` says that they are losses which break a tie in the metric, and so earn no patience.
        """
        self.round += 1
        improved = new < best
        is_relative = best and math.isfinite(best)
        gain = (best - new) / abs(best) if is_relative else math.inf if improved else 0.0
        accepted = improved or config.policy == "off"
        if improved:
            self.best_loss, self.best_round, self.recoveries = loss, self.round, 0
            self.best_scores, self.best_step = _finite(scores or {}), None
            reason = "new best"
        elif accepted:
            reason = "no gain: kept, as the gate is off"
        else:
            reason = f"no gain: rolled back to {self.best_name}"
        if short:
            return RoundOutcome(accepted, improved, reason)

        self.bad_rounds = 0 if improved and not tied else self.bad_rounds + 1
        newbob = config.policy == "newbob"
        if newbob:
            self.converged = self.halving and gain < config.stop_below
            self.halving = self.halving or gain < config.halve_below
        if not accepted or (newbob and self.halving):
            self.lr_factor /= 2
            reason += RATE_HALVED
        return RoundOutcome(accepted, improved, reason)

    def recover(self, config: GateConfig) -> bool:
        """Halves the learning rate after a non-finite loss. Returns False if out of attempts."""
        if self.recoveries >= config.recoveries:
            return False
        self.recoveries += 1
        self.lr_factor /= 2
        return True

    def set_baseline(self, loss: float | None, scores: Mapping[str, float]) -> None:
        """Records the best weights' new result. `loss` is None if there is no validation data."""
        self.best_loss, self.best_scores = loss, _finite(scores)
        self.reset_patience()

    def reset_patience(self) -> None:
        """Clears the counters that stop a run early, so that it can continue."""
        self.bad_rounds, self.recoveries, self.converged = 0, 0, False

    def reset_learning_rate(self) -> None:
        """Undoes all halvings, for when the user sets a new learning rate."""
        self.lr_factor, self.halving = 1.0, False
        self.reset_patience()

    def stop_reason(self, config: GateConfig) -> str | None:
        """Says why the run should stop, if it should."""
        if 0 < config.max_rounds <= self.round:
            return f"reached round {config.max_rounds}"
        if self.round < config.min_rounds:
            return None
        if self.converged and config.policy == "newbob":
            return f"stopped early: the relative gain fell under {config.stop_below:g}"
        if 0 < config.patience <= self.bad_rounds:
            return f"stopped early: no gain in {self.bad_rounds} rounds"
        return None


def _finite(scores: Mapping[str, float]) -> dict[str, float]:
    """Drops the scores that are not finite, since JSON cannot hold them."""
    return {name: score for name, score in scores.items() if math.isfinite(score)}
