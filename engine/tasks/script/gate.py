"""The gate of a script. Each of its validations is a round, judged as in built-in training.

A script does not say when it will validate, and the copy must be of the very weights that it
validated. So while the gate is on, the ranks wait before each step until their output is read.
"""

import contextlib
import math
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from gputui.engine.events import Decision, Notice
from gputui.engine.jobs import JobRecord, SaveRequest
from gputui.engine.tasks.script import gate_metric
from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.gate_rounds import ScriptRounds
from gputui.engine.tasks.script.messages import Copied, Copy, Drop, Restore
from gputui.engine.tasks.script.ranks import RankGroup
from gputui.engine.tasks.script.steps import ScriptStep
from gputui.engine.tasks.script.supervisor import Supervisor
from gputui.engine.text import format_bytes, printable
from gputui.engine.training.gate import RATE_HALVED

_SLOT = "gate"
_NAMES_SHOWN = 20


class ScriptGate(Supervisor):
    """Keeps a copy of the best weights on every rank, and goes back to it after a bad round.

    While it is off, or cannot act, it only tracks the best round and the patience.
    """

    def __init__(self, agents: Agents, config: ScriptRunConfig) -> None:
        super().__init__(agents, config)
        self._rounds = ScriptRounds(gate_metric.parse(config.gate.metric))
        self._has_copy = self._has_stepped = self._is_holding = self._had_group = False
        self._has_judged = False
        self._copy_error = ""
        self._rejected_at: int | None = None
        self._loss_sum, self._losses = 0.0, 0
        self._learning_rate: float | None = None
        self._seen_names: dict[str, None] = {}
        self._said: set[str] = set()

    @property
    def best(self) -> tuple[float | None, dict[str, float | None]]:
        """The validation loss of the best round so far, and its other figures."""
        gate = self._rounds.now.gate
        return gate.best_loss, dict(gate.best_scores)

    @property
    def lr_factor(self) -> float:
        return self._rounds.now.gate.lr_factor

    @property
    def stop_reason(self) -> str | None:
        return self._rounds.now.gate.stop_reason(self._config.gate) if self._has_judged else None

    def limit(self, group: RankGroup) -> int | None:
        # An agent has said what it can do by the time of its first step.
        if not self._is_on or (self._has_stepped and self._obstacle):
            self._is_holding = False
            return None
        if group.is_held:
            self._is_holding = True
            return group.step + 1
        return group.step if group.limit is None else group.limit

    def configure(self, config: ScriptRunConfig, touched: Collection[str]) -> Iterator[JobRecord]:
        was_on, self._config = self._is_on, config
        if "script.lr_scale" in touched:
            self._rounds.now.gate.reset_learning_rate()
        if (metric := gate_metric.parse(config.gate.metric)) != self._rounds.metric:
            self._rounds.change_metric(metric)
            self._said.discard("missing")
            if not self._is_on:
                yield Notice(text="gate.metric only picks the best round while gate.policy is off")
        if was_on and not self._is_on:
            self._drop_copy()
            self._copy_error, self._rejected_at = "", None
            self._said.clear()

    def begin_group(self, step: int) -> Iterator[JobRecord]:
        rounds, is_first = self._rounds, not self._had_group
        self._has_copy = self._has_stepped = self._is_holding = False
        self._copy_error, self._rejected_at, self._had_group = "", None, True
        if not is_first and rounds.now.figure and step >= rounds.now.step:
            rounds.start_anew()
            if self._is_on:
                yield Notice(text="the script has begun another training, so the gate starts anew")
            return
        rounds.go_back(step)
        if rounds.now.figure and self._is_on:
            yield Notice(
                text=f"the gate's copy of round {rounds.now.gate.best_round} went with the "
                "script's last process, so the next validation becomes the best"
            )

    def observe_step(self, step: ScriptStep) -> Iterator[JobRecord]:
        is_first, self._has_stepped = not self._has_stepped, True
        self._learning_rate = step.first.lr
        if (loss := step.loss) is not None and math.isfinite(loss):
            self._loss_sum, self._losses = self._loss_sum + loss, self._losses + 1
        if is_first and self._agents.group:
            yield from self._explain_obstacle()

    def observe_copy(self, rank: int, copied: Copied) -> Iterator[JobRecord]:
        if copied.slot == _SLOT and copied.error:
            self._copy_error = f"it cannot copy the weights: {printable(copied.error)}"
            self._drop_copy()
            yield from self._explain_obstacle()
        elif copied.slot == _SLOT:
            size = format_bytes(copied.size)
            yield from self._say("size", f"the gate's copy of the best takes {size} on each rank")

    def observe_validation(self, step: int, figures: Mapping[str, float]) -> Iterator[JobRecord]:
        rounds, group = self._rounds, self._agents.group
        if len(self._seen_names) < _NAMES_SHOWN:
            self._seen_names |= dict.fromkeys(figures)
        if step < rounds.now.step and not self._agents.ever_connected:
            rounds.go_back(step)
        is_repeat = self._has_judged and step == rounds.now.step
        if not (name := rounds.now.figure or rounds.metric.find(figures)):
            if self._is_asked_for:
                yield from self._say("missing", f"the gate waits for {self._describe_missing()}")
        elif name not in figures or self.stop_reason or is_repeat:
            return
        elif not self._is_on or not group or self._obstacle:
            yield from self._track(step, name, figures)
        elif group.is_held and step >= group.step:
            yield from self._act(step, name, figures, group)
        elif self._is_holding:
            text = f"{name} came after training had moved on, so the gate cannot judge it"
            yield from self._say("late", text)

    def finish(self) -> Iterator[JobRecord]:
        now = self._rounds.now
        if not self._agents.ever_connected:
            yield from self._explain_obstacle()
        if self._is_asked_for and not now.figure and not self._rounds.metric.find(self._seen_names):
            yield Notice(text=f"the gate judged nothing: it never saw {self._describe_missing()}")
        if self._rejected_at is not None:
            yield Notice(
                text=f"the last round was rejected, so whatever the script saved at step "
                f"{self._rejected_at:,} has the rejected weights. The best were those of round "
                f"{now.gate.best_round}, at step {now.best_step:,}; the gate's copy of them was "
                "only in memory"
            )

    def save(self) -> dict[str, Any]:
        return self._rounds.save()

    def restore(self, state: dict[str, Any]) -> None:
        self._rounds.restore(state)
        if self._rounds.now.gate.stop_reason(self._config.gate):  # the user wants it to go on
            self._rounds.now.gate.reset_patience()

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

    def _act(
        self, step: int, name: str, figures: Mapping[str, float], group: RankGroup
    ) -> Iterator[JobRecord]:
        """Judge the weights that the ranks now wait with, and have them copied or replaced."""
        rounds, factor = self._rounds, self.lr_factor
        reason = "" if rounds.now.figure and self._has_copy else self._describe_baseline(step)
        if not (decision := rounds.judge(self._config.gate, step, name, figures, reason)):
            return
        group.schedule(Copy(slot=_SLOT) if decision.accepted else Restore(slot=_SLOT))
        self._has_copy = self._has_judged = True
        if self.lr_factor != factor and (obstacle := self._agents.obstacle("learning_rate")):
            rounds.now.gate.lr_factor = factor
            decision.reason = decision.reason.removesuffix(RATE_HALVED)
            yield from self._say("lr", f"the gate cannot halve the learning rate: {obstacle}")
        if self._learning_rate and self.lr_factor != factor:
            self._learning_rate /= 2
        yield from self._record(decision)
        with contextlib.suppress(OSError):
            if not os.readlink(f"/proc/{group.pids[0]}/fd/1").startswith("/dev/pts/"):
                yield from self._say(
                    "pipe",
                    "the script's output goes through a pipe or to a file. If that delays a "
                    "printed validation, the gate will take later weights for the validated ones",
                )

    def _track(self, step: int, name: str, figures: Mapping[str, float]) -> Iterator[JobRecord]:
        """Judge a round on which nothing can be done. Only the last of a gated run is recorded."""
        rounds, config = self._rounds, msgspec.structs.replace(self._config.gate, policy="off")
        reason = "" if rounds.now.figure else self._describe_baseline(step)
        decision = rounds.judge(config, step, name, figures, reason)
        self._has_judged |= decision is not None
        if self._agents.group or (step and not self._agents.ever_connected):
            yield from self._explain_obstacle()
        elif decision and self._is_on and self._agents.ever_connected and self._is_holding:
            if rounds.now.best_step != step:
                decision.accepted = False
                decision.reason = "no gain: too late to roll back, as training is over"
            yield from self._record(decision)
        self._loss_sum, self._losses = 0.0, 0

    def _record(self, decision: Decision) -> Iterator[JobRecord]:
        decision.lr = self._learning_rate
        decision.train_loss = self._loss_sum / self._losses if self._losses else None
        self._loss_sum, self._losses = 0.0, 0
        self._rejected_at = None if decision.accepted else decision.step
        yield decision
        yield SaveRequest()

    def _drop_copy(self) -> None:
        if self._has_copy and self._agents.group:
            self._agents.group.schedule(Drop(slot=_SLOT))
        self._has_copy = False

    def _describe_baseline(self, step: int) -> str:
        now = self._rounds.now
        if now.step < 0:
            return "first validation" if step else "before training"
        if not now.figure:
            return "gate.metric has changed: these weights are the best"
        return f"there is no copy of round {now.gate.best_round}: these weights are the best"

    def _describe_missing(self) -> str:
        name = self._rounds.metric.name
        wanted = "a validation loss" if name == "loss" else f"a validation figure named {name}"
        if not self._seen_names:
            return f"{wanted}. Print it under a name such as val_{name.removeprefix('val_')}"
        return f"{wanted}. The script has given {', '.join(self._seen_names)}: set gate.metric"

    def _explain_obstacle(self) -> Iterator[JobRecord]:
        if self._is_on and self._obstacle:
            yield from self._say("obstacle", f"the gate cannot act: {self._obstacle}")

    def _say(self, topic: str, text: str) -> Iterator[JobRecord]:
        """Give a notice, once for each topic."""
        if topic not in self._said:
            self._said.add(topic)
            yield Notice(text=text)
