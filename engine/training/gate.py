"""The gate: what a validation result does to the weights, the rate and the end of a run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from gputui.engine.training.config import GateConfig

_CHANCE = {"bleu": 1.0, "chrf": 10.0, "ter": 95.0, "accuracy": 0.0}
"""An untrained model may do this well, and better than a half-trained one."""


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    """The weights stay. Otherwise they go back to the best."""
    gained: bool
    """The weights are the new best."""
    reason: str


class Gate(Struct):
    """The gate's memory. Its rules are passed in, since they may change during a run."""

    round: int = 0
    best_loss: float | None = None
    best_scores: dict[str, float] = {}
    best_round: int = 0
    factor: float = 1.0
    """What the halvings so far have left of the rate."""
    strikes: int = 0
    """Rounds in a row without gain."""
    faults: int = 0
    """Non-finite losses since the last gain."""
    halving: bool = False
    """newbob: every round now halves the rate."""
    converged: bool = False

    def judge(
        self,
        rules: GateConfig,
        loss: float,
        scores: Mapping[str, float] | None = None,
        *,
        short: bool = False,
    ) -> Verdict:
        """Judge a round. A last, `short` one changes neither the rate nor the patience."""
        assert self.best_loss is not None, "the untrained model is scored first"
        self.round += 1
        # The loss settles a tie in another metric, or the first rounds would all be undone.
        best, new, metric = self.best_loss, loss, rules.metric
        tied = False
        if scores and metric != "loss":
            ranks = [_rank(metric, own[metric]) for own in (self.best_scores, scores)]
            tied = ranks[0] == ranks[1] != _rank(metric, _CHANCE[metric])
            best, new = (best, new) if ranks[0] == ranks[1] else ranks
        gained = new < best
        gain = (best - new) / abs(best) if best else math.inf if gained else 0.0
        accepted = gained or rules.policy == "off"
        if gained:
            self.best_loss, self.best_round, self.faults = loss, self.round, 0
            self.best_scores = _finite(scores or {})
            reason = "new best"
        elif accepted:
            reason = "no gain: kept, as the gate is off"
        else:
            reason = f"no gain: rolled back to round {self.best_round}"
        if short:
            return Verdict(accepted, gained, reason)

        self.strikes = 0 if gained and not tied else self.strikes + 1
        newbob = rules.policy == "newbob"
        if newbob:
            self.converged = self.halving and gain < rules.stop_below
            self.halving = self.halving or gain < rules.halve_below
        if not accepted or (newbob and self.halving):
            self.factor /= 2
            reason += ", rate halved"
        return Verdict(accepted, gained, reason)

    def recover(self, rules: GateConfig) -> bool:
        """Answer a non-finite loss by halving the rate. False once that has been tried enough."""
        if self.faults >= rules.recoveries:
            return False
        self.faults += 1
        self.factor /= 2
        return True

    def rebase(self, loss: float | None, scores: Mapping[str, float]) -> None:
        """Start comparing afresh: `loss` is the best weights' on new validation data, if any."""
        self.best_loss, self.best_scores = loss, _finite(scores)
        self.reset_patience()

    def reset_patience(self) -> None:
        """Let a run that was ending go on."""
        self.strikes, self.faults, self.converged = 0, 0, False

    def reset_rate(self) -> None:
        self.factor, self.halving = 1.0, False
        self.reset_patience()

    def stop_reason(self, rules: GateConfig) -> str | None:
        if 0 < rules.max_rounds <= self.round:
            return f"reached round {rules.max_rounds}"
        if self.round < rules.min_rounds:
            return None
        if self.converged and rules.policy == "newbob":
            return f"stopped early: the relative gain fell under {rules.stop_below:g}"
        if 0 < rules.patience <= self.strikes:
            return f"stopped early: no gain in {self.strikes} rounds"
        return None


def _rank(metric: str, score: float) -> float:
    """Lower is better."""
    return min(score, _CHANCE[metric]) if metric == "ter" else -max(score, _CHANCE[metric])


def _finite(scores: Mapping[str, float]) -> dict[str, float]:
    """JSON could not hold the others."""
    return {name: score for name, score in scores.items() if math.isfinite(score)}
