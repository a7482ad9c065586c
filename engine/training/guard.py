"""The guard decides what a loss spike leads to: a warning, a rollback, a lower rate or a pause.

It holds no weights itself. Built-in training and script runs each have an adapter, which makes the
copies that the guard asks for and restores the one that it names.
"""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from gputui.engine.events import GUARD, GUARD_WARNING, Decision, Notice
from gputui.engine.text import format_bytes, printable
from gputui.engine.training.spikes import Spike, SpikeDetector, StepFigures

SLOTS = ("guard-a", "guard-b")
"""One holds a copy that is known to be sound, while the other takes a newer one."""

_TRUST_STEPS = 8
"""A copy is trusted once this many healthy steps have followed it."""
_MIN_COPY_STEPS, _MAX_COPY_STEPS, _COPY_SHARE = 16, 200, 0.04
"""Copies are this share of the steps so far apart, so a rollback loses little of any run."""
_MAX_TRIES = 3
_MIN_RECURRENCE_STEPS, _RECURRENCE_SHARE = 200, 0.05
"""Damage recurs if it comes this soon after a rollback: in steps, or as a share of the run."""
_MIN_QUIET_STEPS = 100
"""No warning follows another within this many steps. That doubles with each one, up to a limit."""
_MAX_QUIET_STEPS = 6400


class GuardState(msgspec.Struct):
    """The guard's counters, which are saved in checkpoints. Its copies and its window are not."""

    lr_factor: float = 1.0
    """The multiplier of the learning rate, after the guard's halvings."""
    tries: int = 0
    """The number of rollbacks in a row after which the damage has not stayed away for long."""
    rolled_back_at: int = 0
    peaks: dict[str, float] = {}
    """The highest level that the loss, the learning rate and so on have held."""

    def reset_learning_rate(self) -> None:
        """Undo the halvings, for when the user sets a learning rate."""
        self.lr_factor, self.tries = 1.0, 0


class WeightCopy(NamedTuple):
    """Says which slot holds the weights and the optimiser's state as they were after `step`."""

    slot: str
    step: int


@dataclass(frozen=True)
class GuardAction:
    """Tells an adapter to restore a copy, to journal the decision, and perhaps to pause."""

    copy: WeightCopy
    decision: Decision
    pause_reason: str = ""


class Guard:
    """Watches the steps, keeps track of two copies of the weights, and words what it does."""

    def __init__(self, state: GuardState) -> None:
        self.state = state
        self._warned: Spike | None = None
        self._quiet_steps = 0
        self.reset()

    def reset(self) -> None:
        """Forget the copies and the recent steps, because the weights or the data have changed."""
        self._detector = SpikeDetector(self.state.peaks)
        self.forget_copies()

    def forget_copies(self) -> None:
        self._trusted: WeightCopy | None = None
        self._newest: WeightCopy | None = None
        self._healthy_steps = 0

    def observe(self, figures: StepFigures) -> Spike | None:
        """Judge a step. The caller passes any spike to `roll_back` or to `warn`."""
        spike = self._detector.observe(figures)
        self._healthy_steps = self._healthy_steps + 1 if self._detector.is_calm else 0
        newest = self._newest
        if newest and min(figures.step - newest.step, self._healthy_steps) >= _TRUST_STEPS:
            self._trusted, self._newest = newest, None
        return spike

    def slot_to_fill(self, step: int) -> str | None:
        """Return the slot for a copy of the weights after `step`, if one is due by then."""
        if self._newest or not self._detector.is_calm:
            return None
        if not self._trusted:
            return SLOTS[0]
        if step - self._trusted.step < copy_interval(step):
            return None
        return SLOTS[self._trusted.slot == SLOTS[0]]

    def add_copy(self, copy: WeightCopy) -> None:
        self._newest = copy

    def copy_before(self, spike: Spike) -> WeightCopy | None:
        """Return the newest copy from before the spike, if there is one."""
        # The step after a copy must have been healthy, since its loss is the test of those weights.
        # If a rollback has not helped, the trouble may have begun before the loss showed it.
        copies = [self._newest, self._trusted][:: -1 if self._recurs(spike) else 1]
        return next((copy for copy in copies if copy and copy.step + 1 < spike.step), None)

    def roll_back(
        self, spike: Spike, copy: WeightCopy, *, step: int, lr: float | None, lr_key: str
    ) -> GuardAction:
        """Decide at `step` how to go back to `copy`. The user's key for the rate is `lr_key`."""
        state = self.state
        state.tries = state.tries + 1 if self._recurs(spike) else 1
        state.rolled_back_at = step
        self._detector.rewind(copy.step)
        self._trusted, self._newest, self._healthy_steps = copy, None, 0

        reason, pause_reason = f"{spike}: rolled back to step {copy.step:,}", ""
        if state.tries > _MAX_TRIES:
            state.tries = 0
            advice = f"{_MAX_TRIES} rollbacks did not help. Lower {lr_key} or check the data"
            reason += f" and paused, since {advice}"
            pause_reason = f"{GUARD_WARNING}{spike}, and {advice}"
        elif state.tries > 1:
            state.lr_factor /= 2
            lr = lr and lr / 2
            reason += ", rate halved"
        decision = Decision(
            step=step,
            accepted=False,
            valid_loss=None,
            best_loss=None,
            lr=lr,
            reason=printable(reason),
            metric=GUARD,
        )
        return GuardAction(copy, decision, printable(pause_reason))

    def warn(self, spike: Spike, *, rolls_back: bool) -> list[Notice]:
        """Return a warning, or none if there was one lately that was at least as grave."""
        if last := self._warned:
            gap = spike.step - last.step
            if 0 <= gap < self._quiet_steps and spike.is_damage <= last.is_damage:
                return []
            if gap > 4 * self._quiet_steps:
                self._quiet_steps = 0
        self._warned = spike
        self._quiet_steps = min(max(2 * self._quiet_steps, _MIN_QUIET_STEPS), _MAX_QUIET_STEPS)
        text = f"{GUARD_WARNING}{spike}"
        if rolls_back:
            why = "it has no earlier copy" if spike.is_damage else "the weights seem sound"
            text += f": not rolled back, since {why}"
        return [Notice(text=printable(text))]

    def _recurs(self, spike: Spike) -> bool:
        soon = max(_MIN_RECURRENCE_STEPS, _RECURRENCE_SHARE * spike.step)
        return self.state.tries > 0 and spike.step - self.state.rolled_back_at <= soon


def copy_interval(step: int) -> int:
    """Return how many steps apart the copies are, at this point of a run."""
    return min(max(int(_COPY_SHARE * step), _MIN_COPY_STEPS), _MAX_COPY_STEPS)


def cost_notice(copy_bytes: int, ranks: int = 1) -> Notice:
    """State how much memory the copies take."""
    where = f" on each of {ranks} ranks" if ranks > 1 else ""
    return Notice(
        text=f"the guard keeps {len(SLOTS)} copies of the weights and the optimiser's state, "
        f"in {format_bytes(len(SLOTS) * copy_bytes)} of memory{where}"
    )


def refusal_notice(reason: str) -> Notice:
    """Say why `rollback` has fallen back to `warn`."""
    return Notice(text=printable(f"{GUARD_WARNING}cannot roll back, and will only warn: {reason}"))
