"""What befell a run between its steps: rejections, new rates, restarts, and others on its cards."""

import re
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Literal

from gputui.engine.events import Command, Decision, Event, Neighbour, Neighbours, Notice, Started

MilestoneKind = Literal["resize", "restart", "rejection", "lr"]

_HALVED = "rate halved"
"""How the gate's reason ends when it has lowered the rate. The figures could not tell that from
a schedule's own change."""
_RATE_KEY = re.compile(r"\b(?:optimizer\.(?:min_)?lr|schedule\.\w+) = [^,]+")
_VISITS = 1000


@dataclass(frozen=True)
class Milestone:
    kind: MilestoneKind
    step: int
    text: str
    seq: int
    time: float


@dataclass
class NeighbourSighting:
    """Another's process, from when it was first seen on one of the run's cards."""

    device: str
    process: Neighbour
    step: int
    seq: int
    time: float
    left: int | None = None
    """The step at which it was gone."""


@dataclass
class Milestones:
    entries: list[Milestone] = field(default_factory=list)
    sightings: deque[NeighbourSighting] = field(default_factory=lambda: deque(maxlen=_VISITS))
    _devices: list[str] | None = None
    _present: dict[str, dict[int, NeighbourSighting]] = field(default_factory=dict)

    def add(self, event: Event, step: int) -> None:
        """`step` is the last that was reported, for an event that names none."""

        def passed(kind: MilestoneKind, step: int, text: str) -> None:
            self.entries.append(Milestone(kind, step, text, event.seq, event.time))

        match event:
            case Started():
                self._abandon_beyond(event.step)
                before, self._devices = self._devices, event.devices
                if before and event.devices and before != event.devices:
                    passed("resize", event.step, _move(before, event.devices))
                elif before is not None:
                    passed("restart", event.step, "restarted")
            case Decision():
                if not event.accepted:
                    why = event.reason.removesuffix(f", {_HALVED}")
                    passed("rejection", event.step, f"round {event.round} rejected, {why}")
                if (change := event.reason.rpartition(", ")[2]) in (_HALVED, "halving undone"):
                    passed("lr", event.step, change + (f": lr {event.lr:.3g}" if event.lr else ""))
            case Notice() if event.text.endswith(_HALVED):
                passed("lr", step, event.text)
            case Command(ok=True) if changed := _RATE_KEY.findall(event.reason):
                passed("lr", event.step, ", ".join(changed))
            case Neighbours():
                self._meet(event)

    def _meet(self, event: Neighbours) -> None:
        before, now = self._present.get(event.device, {}), {}
        for process in event.processes:
            if (visit := before.pop(process.pid, None)) is None:
                visit = NeighbourSighting(event.device, process, event.step, event.seq, event.time)
                self.sightings.append(visit)
            now[process.pid] = visit
        for visit in before.values():
            visit.left = event.step
        self._present[event.device] = now

    def _abandon_beyond(self, step: int) -> None:
        """What the gate did there is undone. A restart has happened all the same."""
        self.entries = [
            one if one.step <= step else replace(one, step=step)
            for one in self.entries
            if one.step <= step or one.kind in ("restart", "resize")
        ]


def _move(before: list[str], after: list[str]) -> str:
    if len(before) == len(after):
        return f"moved to {', '.join(after)}"
    return f"moved from {len(before)} to {len(after)} tower{'s' * (len(after) > 1)}"
