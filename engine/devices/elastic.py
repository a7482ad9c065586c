"""Decides when an elastic run moves to more cards or to fewer.

It shrinks at once, since someone is waiting. It grows only after a wait, since a move restarts the
worker. The wait is longer if moves are slow, and doubles with each shrink or failed growth.
"""

import time
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from gputui.engine.config.schema import ElasticConfig
from gputui.engine.devices.choice import labels
from gputui.engine.devices.device import Device

_MAX_DOUBLINGS = 6
_CALM_WAITS = 10
"""Setbacks are forgotten once the wait has passed this many times without another."""
_MIN_GAIN = 2
"""More towers must save this many times what the move costs, as speed never scales in full."""


class Move(Struct, frozen=True, kw_only=True):
    """A move that a run makes by itself. Times are in seconds of the host's monotonic clock."""

    old: list[Device]
    new: list[Device]
    reason: str
    began: float

    @property
    def grows(self) -> bool:
        return not set(self.new) <= set(self.old)

    @property
    def given_back(self) -> list[Device]:
        return [card for card in self.old if card not in self.new]

    @property
    def summary(self) -> str:
        borrowed = [card for card in self.new if card not in self.old]
        parts = {"borrowing": borrowed, "giving back": self.given_back}
        actions = " and ".join(f"{verb} {labels(cards)}" for verb, cards in parts.items() if cards)
        return f"{actions}, because {self.reason}"


class Setbacks(Struct, frozen=True):
    """Counts a run's recent shrinks and failed growths."""

    count: int = 0
    last: float = 0.0
    """When the last one was."""

    def with_another(self, now: float) -> "Setbacks":
        return Setbacks(self.count + 1, now)


class ElasticPolicy:
    """Chooses the moves of one worker, whose own cards never change. It moves nothing."""

    def __init__(
        self,
        devices: Sequence[Device],
        setbacks: Setbacks,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.setbacks = setbacks
        self.move_seconds = 0.0
        """What the last move cost, or else the worker's start."""
        self._has_shrunk = False
        self._devices = list(devices)
        self._clock = clock
        self._idle_since: dict[Device, float] = {}

    def arrive(self, move: Move | None, started: float) -> None:
        """Call once the worker that `started` then is ready, with any move that brought it here."""
        self.move_seconds = self._clock() - (move.began if move else started)
        self._has_shrunk = bool(move and not move.grows)

    def wait_seconds(self, config: ElasticConfig) -> float:
        """How long a card must have been idle before the run borrows it."""
        wait = max(config.idle_seconds, config.idle_moves * self.move_seconds)
        longer: float = wait * 2 ** min(self.setbacks.count, _MAX_DOUBLINGS)
        if self._clock() - self.setbacks.last < _CALM_WAITS * longer:
            return longer
        self.setbacks = Setbacks()
        return wait

    def record_setback(self) -> None:
        self.setbacks = self.setbacks.with_another(self._clock())

    def shrink(self, wanted: Mapping[Device, str], minimum: int) -> Move | None:
        """Gives back as many cards as it may of those that are `wanted`, each with its reason."""
        leaving = list(wanted)[: max(len(self._devices) - minimum, 0)]
        if not leaving:
            return None
        if not self._has_shrunk:  # giving cards back one by one undoes only one growth
            self.record_setback()
        reasons = dict.fromkeys(wanted[card] for card in leaving)
        return self._move(
            [card for card in self._devices if card not in leaving], " and ".join(reasons)
        )

    def grow(
        self,
        spare: Sequence[Device],
        *,
        maximum: int,
        config: ElasticConfig,
        seconds_left: float | None,
        crowded: Sequence[Device] = (),
    ) -> Move | None:
        """Borrows `spare` cards once they have been idle for long enough, if that pays.

        Call it regularly, since it times the cards. They replace any `crowded` cards, which a run
        at its minimum has had to go on sharing.
        """
        now, wait = self._clock(), self.wait_seconds(config)
        self._idle_since = {card: self._idle_since.get(card, now) for card in spare}
        idle = {card: now - since for card, since in self._idle_since.items()}
        if not idle or max(idle.values()) < wait:
            return None
        # Cards that came free at about the same time are taken in one move.
        ready = sorted((card for card in idle if idle[card] >= wait / 2), key=lambda c: -idle[c])
        alone = [card for card in self._devices if card not in crowded]
        borrowed = ready[: max(maximum - len(alone), 0)]
        if not borrowed:
            return None
        saved_share = len(borrowed) / (len(alone) + len(borrowed))
        if seconds_left is not None and seconds_left * saved_share < _MIN_GAIN * self.move_seconds:
            return None
        leaving = crowded[: len(borrowed)]
        subject = "it has" if len(borrowed) == 1 else "they have"
        reason = f"{subject} been idle for {idle[borrowed[-1]]:,.0f} s"
        if leaving:
            reason = f"{labels(leaving)} is shared, and {labels(borrowed)} idle"
        return self._move([c for c in self._devices if c not in leaving] + borrowed, reason)

    def _move(self, new: list[Device], reason: str) -> Move:
        return Move(old=self._devices, new=new, reason=reason, began=self._clock())
