"""The gate of a script. Each of its validations is a round, judged as in built-in training.

A script does not say when it will validate, and the copy must be of the very weights that it
validated. So while the gate is on, the ranks wait before each step until their output is read.
"""

import copy
import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import JobRecord, SaveRequest
from gputui.engine.tasks.script import gate_metric
from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.messages import Copied, Copy, Drop, Restore
from gputui.engine.tasks.script.ranks import RankGroup
from gputui.engine.tasks.script.steps import ScriptStep
from gputui.engine.tasks.script.supervisor import Supervisor
from gputui.engine.text import format_bytes, printable
from gputui.engine.training.gate import RATE_HALVED, Gate, RoundOutcome

_SLOT = "gate"
_KEPT_ROUNDS = 100


class _Round(Struct):
    """The gate as it stood after a round."""

    step: int = -1
    gate: Gate = field(default_factory=Gate)
    figure: str = ""
    """The name of the figure that is judged. It is empty until there is a best to beat."""
    best_step: int = 0


class ScriptGate(Supervisor):
    """Keeps a copy of the best weights on every rank, and goes back to it after a bad round."""

    def __init__(self, agents: Agents, config: ScriptRunConfig) -> None:
        super().__init__(agents, config)
        self._metric = gate_metric.parse(config.gate.metric)
        self._now = _Round()
        self._past: list[_Round] = []
        """The last rounds, for a resume that goes back to before some of them."""
        self._has_copy = self._stepped = self._holding = self._had_group = False
        self._baseline_reason = ""
        self._copy_error = ""
        self._rejected_at: int | None = None
        self._judged_any = False
        self._loss_sum, self._losses = 0.0, 0
        self._learning_rate: float | None = None
        self._seen_names: dict[str, None] = {}
        self._said: set[str] = set()

    @property
    def best(self) -> tuple[float | None, dict[str, float | None]]:
        """The validation loss of the best round so far, and its other figures."""
        return self._now.gate.best_loss, dict(self._now.gate.best_scores)

    @property
    def lr_factor(self) -> float:
        return self._now.gate.lr_factor

    @property
    def stop_reason(self) -> str | None:
        return self._now.gate.stop_reason(self._config.gate) if self._judged_any else None

    def limit(self, group: RankGroup) -> int | None:
        # An agent has said what it can do by the time of its first step.
        if not self._is_on or (self._stepped and self._obstacle):
            self._holding = False
            return None
        self._holding |= group.is_held
        return (
            group.step + 1 if group.is_held else group.step if group.limit is None else group.limit
        )

    def configure(self, config: ScriptRunConfig, touched: Collection[str]) -> Iterator[JobRecord]:
        was_on, metric = self._is_on, gate_metric.parse(config.gate.metric)
        self._config = config
        if "script.lr_scale" in touched:
            self._now.gate.reset_learning_rate()
        if metric != self._metric:
            self._metric, self._now.figure = metric, ""
            self._baseline_reason = "gate.metric has changed: these weights are the best"
            self._said.discard("missing")
            if not self._is_on:
                yield Notice(text="gate.metric only picks the best round while gate.policy is off")
        if was_on and not self._is_on:
            self._drop_copy()
            self._copy_error, self._rejected_at = "", None
            self._said.clear()

    def begin_group(self, step: int) -> Iterator[JobRecord]:
        self._has_copy = self._stepped = self._holding = False
        self._copy_error, self._rejected_at = "", None
        if self._had_group and step >= self._now.step and self._now.figure:
            self._now, self._past = _Round(gate=Gate(round=self._now.gate.round)), []
            if self._is_on:
                yield Notice(text="the script has begun another training, so the gate starts anew")
        elif self._had_group or self._past:
            self._go_back(step)
        self._had_group = True
        if self._now.figure and self._is_on and self._now.step < step + (step > 0):
            gone = f"the copy of round {self._now.gate.best_round} went with the script's process"
            self._baseline_reason = f"{gone}: these weights take its place"
            yield Notice(text=f"{gone}, so the gate takes the next validation as its best")

    def observe_step(self, step: ScriptStep) -> Iterator[JobRecord]:
        self._stepped, self._learning_rate = True, step.first.lr
        if (loss := step.loss) is not None and math.isfinite(loss):
            self._loss_sum, self._losses = self._loss_sum + loss, self._losses + 1
        if self._is_on and self._agents.group and self._obstacle:
            yield from self._say("obstacle", f"the gate cannot act: {self._obstacle}")

    def observe_copy(self, rank: int, copied: Copied) -> Iterator[JobRecord]:
        if copied.slot == _SLOT and copied.error:
            self._copy_error = f"it cannot copy the weights: {printable(copied.error)}"
            self._drop_copy()
            yield from self._say("obstacle", f"the gate cannot act: {self._copy_error}")
        elif copied.slot == _SLOT:
            size = format_bytes(copied.size)
            yield from self._say("size", f"the gate's copy of the best takes {size} on each rank")

    def observe_validation(self, step: int, figures: Mapping[str, float]) -> Iterator[JobRecord]:
        self._seen_names |= dict.fromkeys(figures)
        if step < self._now.step and not self._agents.ever_connected:
            self._go_back(step)
        name = self._now.figure or self._metric.find(figures)
        if name is None:
            if self._is_asked_for:
                yield from self._say("missing", f"the gate waits for {self._describe_missing()}")
            return
        is_repeat = self._judged_any and step == self._now.step
        if name not in figures or is_repeat or self.stop_reason:
            return
        group = self._agents.group
        if self._is_on and group and not self._obstacle:
            if group.is_held and step >= group.step:
                yield from self._judge(step, name, figures, group, record=True)
                yield from self._check_output(group)
            elif self._holding:
                text = f"{name} came after training had moved on, so the gate cannot judge it"
                yield from self._say("late", text)
        else:
            is_last = self._is_on and self._has_copy and not group
            yield from self._judge(step, name, figures, None, record=is_last)
            if self._is_on and step and not self._agents.ever_connected:
                yield from self._say("obstacle", f"the gate cannot act: {self._obstacle}")

    def finish(self) -> Iterator[JobRecord]:
        if self._is_on and not self._agents.ever_connected:
            yield from self._say("obstacle", f"the gate cannot act: {self._obstacle}")
        if self._is_asked_for and not self._now.figure and "late" not in self._said:
            yield Notice(text=f"the gate judged nothing: it never saw {self._describe_missing()}")
        if self._rejected_at is not None:
            best = f"round {self._now.gate.best_round}, at step {self._now.best_step:,}"
            text = (
                f"the last round was rejected, and the best was {best}. Whatever the script saved "
                f"at step {self._rejected_at:,} has the rejected weights, and the gate's copy went "
                "with its process"
            )
            yield Notice(text=text)

    def save(self) -> dict[str, Any]:
        return {"rounds": msgspec.to_builtins([*self._past, self._now])}

    def restore(self, state: dict[str, Any]) -> None:
        *self._past, self._now = msgspec.convert(state.get("rounds", [{}]), list[_Round])
        if self._now.gate.stop_reason(self._config.gate):  # the user wants it to go on
            self._now.gate.reset_patience()

    @property
    def _is_on(self) -> bool:
        return self._config.gate.policy != "off"

    @property
    def _is_asked_for(self) -> bool:
        config = self._config.gate
        return self._is_on or bool(config.patience or config.max_rounds) or config.metric != "loss"

    @property
    def _obstacle(self) -> str:
        return self._copy_error or self._agents.obstacle("rollback")

    def _judge(
        self,
        step: int,
        name: str,
        figures: Mapping[str, float],
        group: RankGroup | None,
        *,
        record: bool,
    ) -> Iterator[JobRecord]:
        """Judge a round, and have the ranks of `group`, if there is one, act on the result."""
        loss_name = gate_metric.VALIDATION_LOSS.find(figures)
        metric = "loss" if name == loss_name else name
        scores = {key: value for key, value in figures.items() if key != loss_name}
        loss = figures[loss_name] if loss_name else None
        is_baseline = not self._now.figure or (group is not None and not self._has_copy)
        if is_baseline and not math.isfinite(figures[name]):
            return
        self._past = [*self._past[-_KEPT_ROUNDS:], copy.deepcopy(self._now)]
        gate, factor = self._now.gate, self.lr_factor
        if is_baseline:
            gate.round += step > 0
            gate.best_round = gate.round
            gate.set_baseline(_finite(loss), scores)
            reason = self._baseline_reason or ("first validation" if step else "before training")
            outcome, self._baseline_reason = RoundOutcome(True, True, reason), ""
        else:
            outcome = self._compare(metric, loss, scores, acting=group is not None, record=record)
        self._now.step, self._now.figure, self._judged_any = step, name, True
        if outcome.improved:
            self._now.best_step = step
        train_loss = self._loss_sum / self._losses if self._losses else None
        self._loss_sum, self._losses = 0.0, 0
        if not record:
            return
        self._rejected_at = None if outcome.accepted else step
        if group:
            group.schedule(Copy(slot=_SLOT) if outcome.improved else Restore(slot=_SLOT))
            self._has_copy = True
        yield Decision(
            step=step,
            accepted=outcome.accepted,
            valid_loss=_finite(loss),
            best_loss=gate.best_loss,
            lr=_finite(
                self._learning_rate and self._learning_rate * (gate.lr_factor / (factor or 1))
            ),
            reason=outcome.reason,
            round=gate.round,
            train_loss=train_loss,
            metric=metric,
            scores={key: _finite(value) for key, value in scores.items()},
            best_score=gate.best_scores.get(metric),
        )
        yield SaveRequest()

    def _compare(
        self,
        metric: str,
        loss: float | None,
        scores: dict[str, float],
        *,
        acting: bool,
        record: bool,
    ) -> RoundOutcome:
        gate, config = self._now.gate, self._config.gate
        sign = -1 if self._metric.higher_is_better else 1
        best, new = (gate.best_scores.get(metric), scores.get(metric))
        if metric == "loss":
            best, new = gate.best_loss, loss
        assert best is not None and new is not None
        best, new = sign * best, sign * new if math.isfinite(new) else math.inf
        tied = best == new
        if tied and gate.best_loss is not None and loss is not None:
            best, new = gate.best_loss, loss
        if not acting:
            config = msgspec.structs.replace(config, policy="off")
        factor = gate.lr_factor
        outcome = gate.decide(config, best, new, loss=_finite(loss), scores=scores, tied=tied)
        if record and not acting and not outcome.improved:
            return RoundOutcome(False, False, "no gain: too late to roll back, as training is over")
        if self._agents.obstacle("learning_rate"):
            gate.lr_factor = factor
            return RoundOutcome(
                outcome.accepted, outcome.improved, outcome.reason.removesuffix(RATE_HALVED)
            )
        return outcome

    def _go_back(self, step: int) -> None:
        """Forget the rounds that a start from `step` does again."""
        while self._past and (self._now.step > step or step == 0 <= self._now.step):
            self._now = self._past.pop()
        if step == 0:
            self._now, self._past = _Round(), []

    def _drop_copy(self) -> None:
        if self._has_copy and self._agents.group:
            self._agents.group.schedule(Drop(slot=_SLOT))
        self._has_copy = False

    def _check_output(self, group: RankGroup) -> Iterator[JobRecord]:
        with suppress(OSError):
            if not os.readlink(f"/proc/{group.pids[0]}/fd/1").startswith("/dev/pts/"):
                text = (
                    "the script's output goes through a pipe or to a file. If that delays a "
                    "printed validation, the gate will take later weights for the validated ones"
                )
                yield from self._say("pipe", text)

    def _describe_missing(self) -> str:
        name = self._metric.name
        wanted = "a validation loss" if name == "loss" else f"a validation figure named {name}"
        if not self._seen_names:
            return f"{wanted}. Print it under a name such as val_{name.removeprefix('val_')}"
        return f"{wanted}. The script has given {', '.join(self._seen_names)}: set gate.metric"

    def _say(self, topic: str, text: str) -> Iterator[JobRecord]:
        """Give a notice, once for each topic."""
        if topic not in self._said:
            self._said.add(topic)
            yield Notice(text=text)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
