"""Applies the guard to a script, whose ranks make and restore the copies themselves."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from gputui.engine.events import GUARD_WARNING, Notice, Step
from gputui.engine.jobs import JobRecord, PauseRequest, SaveRequest
from gputui.engine.tasks.script.agents import Agents
from gputui.engine.tasks.script.config import ScriptRunConfig
from gputui.engine.tasks.script.messages import Copied, Copy, Drop, Restore
from gputui.engine.tasks.script.ranks import RankGroup
from gputui.engine.tasks.script.steps import ScriptStep
from gputui.engine.tasks.script.supervisor import Supervisor
from gputui.engine.training import guard
from gputui.engine.training.guard import Guard, GuardState, WeightCopy
from gputui.engine.training.spikes import Spike, StepFigures

_LR_KEY = "script.lr_scale"


class ScriptGuard(Supervisor):
    """Judges a script's steps some way behind its ranks, and schedules copies and restores.

    The ranks may run half the distance between two copies ahead of its judgement, and at least
    eight steps. A GPU therefore always has work queued, and a rollback loses those steps too.
    """

    def __init__(self, agents: Agents, config: ScriptRunConfig) -> None:
        super().__init__(agents, config)
        self._guard = Guard(GuardState())
        self._had_group = self._had_copy = False
        self._start_afresh(0)

    def _start_afresh(self, step: int) -> None:
        self._judged_step = step
        self._refusal = ""
        """Why it cannot roll these ranks back, once it has said so."""
        self._has_slots = self._stated_cost = False
        self._awaited: WeightCopy | None = None
        self._copy_sizes: dict[int, int] = {}
        self._restores_seen = 0
        self._own_restore_step = -1
        self._hold_at: int | None = None

    @property
    def lr_factor(self) -> float:
        return self._guard.state.lr_factor

    @property
    def _rolls_back(self) -> bool:
        return self._config.guard.policy == "rollback" and not self._refusal

    def limit(self, group: RankGroup) -> int | None:
        if self._hold_at is not None:
            return self._hold_at
        if not self._rolls_back:
            return None
        if self._judged_step == group.first_step:  # so that the first copy is an early one
            return self._judged_step + 1
        return self._judged_step + guard.copy_interval(self._judged_step) // 2

    def configure(self, config: ScriptRunConfig, touched: Collection[str]) -> Iterator[JobRecord]:
        if _LR_KEY in touched:
            self._guard.state.reset_learning_rate()
        if config.guard.policy == "off":
            self._guard.reset()
        if config.guard.policy != "rollback":
            self._guard.forget_copies()
            self._awaited = None
        if "guard.policy" in touched:
            self._refusal = ""
        return super().configure(config, touched)

    def begin_group(self, step: int) -> Iterator[JobRecord]:
        yield from self._report_missed_restore()
        if self._had_group:  # it may be another model, with figures of another scale
            self._guard.state.peaks.clear()
        self._had_group = True
        self._guard.reset()
        self._start_afresh(step)

    def resume(self) -> None:
        self._hold_at = None

    def observe_step(self, step: ScriptStep) -> Iterator[JobRecord]:
        self._judged_step, group = step.step, self._agents.group
        if group and group.unsteerable and self._has_slots:  # its ranks are ending
            group = None
        if group and self._has_slots and not self._rolls_back:
            self._free_slots(group)
        if self._config.guard.policy == "off":
            return
        if group and self._rolls_back and (obstacle := self._agents.obstacle("rollback")):
            yield from self._decline(obstacle)
        if group and group.restores != self._restores_seen:  # the gate has rolled back
            self._restores_seen, self._awaited = group.restores, None
            self._guard.reset()
        restore_step = group.restore_step if group else self._own_restore_step
        if step.step <= restore_step:  # these steps are about to be undone
            return
        figures = _figures(step)
        if step.step == restore_step + 1:  # its update may be measured from the undone weights
            figures = figures._replace(update_size=None)
        if spike := self._guard.observe(figures):
            yield from self._respond(spike, figures, group)
        elif group and self._rolls_back and not self._awaited:
            self._request_copy(group)

    def observe_printed(self, event: Step) -> Iterator[JobRecord]:
        """Judge a loss that a script without an agent has printed. It can only be warned of."""
        if self._config.guard.policy == "off" or event.worst_step is None:
            return
        # An event holds None in place of a loss that is not finite.
        loss = math.nan if event.worst_loss is None else event.worst_loss
        if spike := self._guard.observe(StepFigures(event.worst_step, loss, event.lr)):
            yield from self._guard.warn(spike, rolls_back=False)

    def observe_copy(self, rank: int, copied: Copied) -> Iterator[JobRecord]:
        if copied.slot not in guard.SLOTS or not self._rolls_back:
            return
        if copied.error:
            yield from self._decline(copied.error)
            return
        group, awaited = self._agents.group, self._awaited
        self._had_copy = True
        if not group or not awaited or copied.step < awaited.step:  # it was asked for and given up
            return
        self._copy_sizes[rank] = copied.size
        if len(self._copy_sizes) == group.size:
            self._awaited = None
            self._guard.add_copy(WeightCopy(copied.slot, copied.step))
            if not self._stated_cost:
                self._stated_cost = True
                yield guard.cost_notice(max(self._copy_sizes.values()), group.size)

    def finish(self) -> Iterator[JobRecord]:
        yield from self._report_missed_restore()
        if self._config.guard.policy == "rollback" and not self._had_copy:
            reason = (
                self._refusal or self._agents.obstacle("rollback") or "the script was too short"
            )
            yield Notice(text=f"guard.policy=rollback had no effect: {reason}")

    def save(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self._guard.state))

    def restore(self, state: dict[str, Any]) -> None:
        self._guard = Guard(msgspec.convert(state, GuardState))

    def _request_copy(self, group: RankGroup) -> None:
        if slot := self._guard.slot_to_fill(group.limit or group.step):
            self._awaited = WeightCopy(slot, group.schedule(Copy(slot=slot)))
            self._copy_sizes, self._has_slots = {}, True

    def _respond(
        self, spike: Spike, figures: StepFigures, group: RankGroup | None
    ) -> Iterator[JobRecord]:
        copy = self._guard.copy_before(spike)
        if not (group and copy and spike.is_damage):
            yield from self._guard.warn(spike, rolls_back=self._rolls_back and group is not None)
            return
        action = self._guard.roll_back(
            spike, copy, step=figures.step, lr=figures.lr, lr_key=_LR_KEY
        )
        at = group.schedule(Restore(slot=copy.slot))
        self._restores_seen, self._own_restore_step = group.restores, group.restore_step
        self._awaited = None  # a copy that is still to come would be of damaged weights
        yield action.decision
        yield SaveRequest()
        if action.pause_reason and not self._agents.obstacle("pause"):
            # They wait just before the restore, so a resume or a stop goes on from sound weights.
            self._hold_at = at
            yield PauseRequest(reason=action.pause_reason)

    def _decline(self, reason: str) -> Iterator[JobRecord]:
        self._refusal = reason
        self._guard.forget_copies()
        yield guard.refusal_notice(reason)

    def _free_slots(self, group: RankGroup) -> None:
        if self._judged_step >= self._own_restore_step:  # or the restore would find its slot empty
            for slot in guard.SLOTS:
                group.schedule(Drop(slot=slot))
            self._has_slots, self._stated_cost, self._awaited = False, False, None

    def _report_missed_restore(self) -> Iterator[JobRecord]:
        if self._judged_step < self._own_restore_step:
            yield Notice(text=f"{GUARD_WARNING}training ended before the last rollback took effect")


def _figures(step: ScriptStep) -> StepFigures:
    """Join the ranks' figures. The largest update counts, as one rank alone may be damaged."""
    sizes = [report.update_size for report in step.ranks.values() if report.update_size is not None]
    largest = max(sizes, key=lambda size: math.inf if math.isnan(size) else size, default=None)
    return StepFigures(step.step, step.loss, step.first.lr, step.first.grad_norm, largest)
