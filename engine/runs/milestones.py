"""Tracks a run's rejections, spikes, rate changes, restarts, and other processes on its GPUs."""

import re
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Literal

from gputui.engine.events import (
    GUARD_WARNING,
    Command,
    Decision,
    Event,
    Neighbour,
    Neighbours,
    Notice,
    Started,
)
from gputui.engine.text import format_rate

MilestoneKind = Literal["resize", "restart", "rejection", "guard", "warning", "lr"]
"""`guard` is a rollback by the guard, and `warning` is a warning of the guard's."""

_HALVED = "rate halved"
"""The gate's reason ends with this when it has lowered the learning rate.

The numbers alone could not tell that from a change by the schedule.
"""
_LR_ASSIGNMENT = re.compile(r"\b(?:optimizer\.(?:min_)?lr|schedule\.\w+|\w+\.lr_scale) = [^,]+")
_MAX_SIGHTINGS = 1000


@dataclass(frozen=True)
class Milestone:
    """Something that happened between two steps, which charts mark."""

    kind: MilestoneKind
    step: int
    text: str
    seq: int
    time: float


@dataclass
class NeighbourSighting:
    """Another process on one of the run's GPUs, and when it was first seen there."""

    device: str
    process: Neighbour
    step: int
    seq: int
    time: float
    gone_at_step: int | None = None
    """The step by which it had gone, or None if it is still there."""


@dataclass
class Milestones:
    """Collects a run's rejections, learning rate changes, restarts, moves and GPU neighbours."""

    entries: list[Milestone] = field(default_factory=list)
    sightings: deque[NeighbourSighting] = field(
        default_factory=lambda: deque(maxlen=_MAX_SIGHTINGS)
    )
    _devices: list[str] | None = None
    _present: dict[str, dict[int, NeighbourSighting]] = field(default_factory=dict)

    def add(self, event: Event, step: int) -> None:
        """Take note of an event. `step` is the last one reported, for an event that has none."""

        def record(kind: MilestoneKind, step: int, text: str) -> None:
            self.entries.append(Milestone(kind, step, text, event.seq, event.time))

        match event:
            case Started():
                self._abandon_beyond(event.step)
                before, self._devices = self._devices, event.devices
                if before and event.devices and before != event.devices:
                    record("resize", event.step, _describe_move(before, event.devices))
                elif before is not None and not event.rewind:
                    record("restart", event.step, "restarted")
            case Decision():
                reason = event.reason.removesuffix(f", {_HALVED}")
                if event.by_guard:
                    record("guard", event.step, reason)
                elif not event.accepted:
                    record("rejection", event.step, f"round {event.round} rejected, {reason}")
                if (change := event.reason.rpartition(", ")[2]) in (_HALVED, "halving undone"):
                    record(
                        "lr",
                        event.step,
                        change + (f": lr {format_rate(event.lr, 3)}" if event.lr else ""),
                    )
            case Notice() if event.text.startswith(GUARD_WARNING):
                record("warning", step, event.text.removeprefix(GUARD_WARNING))
            case Notice() if event.text.endswith(_HALVED):
                record("lr", step, event.text)
            case Command(ok=True) if changed := _LR_ASSIGNMENT.findall(event.reason):
                record("lr", event.step, ", ".join(changed))
            case Neighbours():
                self._update_sightings(event)

    def _update_sightings(self, event: Neighbours) -> None:
        before, present = self._present.get(event.device, {}), {}
        for process in event.processes:
            if (sighting := before.pop(process.pid, None)) is None:
                sighting = NeighbourSighting(
                    event.device, process, event.step, event.seq, event.time
                )
                self.sightings.append(sighting)
            present[process.pid] = sighting
        for sighting in before.values():
            sighting.gone_at_step = event.step
        self._present[event.device] = present

    def _abandon_beyond(self, step: int) -> None:
        """Drop the milestones after `step`, except restarts and resizes, which move back to it."""
        self.entries = [
            entry if entry.step <= step else replace(entry, step=step)
            for entry in self.entries
            if entry.step <= step or entry.kind in ("restart", "resize")
        ]


def _describe_move(before: list[str], after: list[str]) -> str:
    if len(before) == len(after):
        return f"moved to {', '.join(after)}"
    noun = "towers" if len(after) > 1 else "tower"
    return f"moved from {len(before)} to {len(after)} {noun}"
