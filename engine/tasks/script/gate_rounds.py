"""Puts a script's validations to the `Gate`, and keeps its past states for a resume."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from gputui.engine.events import Decision
from gputui.engine.tasks.script.gate_metric import VALIDATION_LOSS, GateMetric
from gputui.engine.training.config import GateConfig
from gputui.engine.training.gate import Gate, RoundOutcome

_KEPT_ROUNDS = 100


class Standing(Struct):
    """The gate as it stood after the round at `step`."""

    step: int = -1
    gate: Gate = field(default_factory=Gate)
    figure: str = ""
    """The name of the figure that is judged. It is empty until there is a best to beat."""
    best_step: int = 0


class ScriptRounds:
    """Judges rounds. It knows nothing of the script's weights."""

    def __init__(self, metric: GateMetric) -> None:
        self.metric = metric
        self.now = Standing()
        self._past: list[Standing] = []

    def judge(
        self,
        config: GateConfig,
        step: int,
        name: str,
        figures: Mapping[str, float],
        baseline_reason: str,
    ) -> Decision | None:
        """Judge a round by the figure `name`, or with a `baseline_reason` take it as the best.

        Returns None for a baseline that is not finite, which no later round could beat.
        """
        if baseline_reason and not math.isfinite(figures[name]):
            return None
        self._past = [*self._past[-_KEPT_ROUNDS:], copy.deepcopy(self.now)]
        loss_name, gate = VALIDATION_LOSS.find(figures), self.now.gate
        metric = "loss" if name == loss_name else name
        loss = _finite(figures[loss_name]) if loss_name else None
        scores = {key: value for key, value in figures.items() if key != loss_name}
        if baseline_reason:
            gate.round += step > 0
            gate.best_round = gate.round
            gate.set_baseline(loss, scores)
            outcome = RoundOutcome(accepted=True, improved=True, reason=baseline_reason)
        else:
            best = self._rank(gate.best_loss if metric == "loss" else gate.best_scores[name])
            new = self._rank(figures[name])
            tied = best == new
            if tied and gate.best_loss is not None and loss is not None:
                best, new = gate.best_loss, loss
            outcome = gate.decide(config, best, new, loss=loss, scores=scores, tied=tied)
        self.now.step, self.now.figure = step, name
        if outcome.improved:
            self.now.best_step = step
        return Decision(
            step=step,
            accepted=outcome.accepted,
            valid_loss=loss,
            best_loss=gate.best_loss,
            lr=None,
            reason=outcome.reason,
            round=gate.round,
            metric=metric,
            scores={key: _finite(value) for key, value in scores.items()},
            best_score=gate.best_scores.get(metric),
        )

    def go_back(self, step: int) -> None:
        """Forget the rounds, and their halvings, that a start from `step` does again."""
        while self._past and self.now.step > step:
            self.now = self._past.pop()
        if step == 0 or self.now.step > step:
            self.now, self._past = Standing(), []

    def start_anew(self) -> None:
        """Forget all but the number of rounds, for another model."""
        self.now, self._past = Standing(gate=Gate(round=self.now.gate.round)), []

    def change_metric(self, metric: GateMetric) -> None:
        self.metric = metric
        for standing in (*self._past, self.now):
            standing.figure = ""

    def save(self) -> dict[str, Any]:
        return {"metric": list(self.metric), "rounds": msgspec.to_builtins([*self._past, self.now])}

    def restore(self, state: dict[str, Any]) -> None:
        if state:
            *self._past, self.now = msgspec.convert(state["rounds"], list[Standing])
            if GateMetric(*state["metric"]) != self.metric:
                self.change_metric(self.metric)

    def _rank(self, score: float | None) -> float:
        """Map a score to a number for which lower is better."""
        if score is None or not math.isfinite(score):
            return math.inf
        return -score if self.metric.higher_is_better else score


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
