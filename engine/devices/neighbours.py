"""The other processes on a run's cards, as its worker sees them come and go."""

import os
import time
from collections.abc import Callable, Sequence

from gputui.engine import events
from gputui.engine.devices import nvml, processes
from gputui.engine.devices.device import Device
from gputui.engine.devices.usage import Process

_SECONDS = 3.0

_Listing = dict[Device, tuple[Process, ...]]


class Neighbours:
    """Best made before the worker first uses CUDA: whatever is on a card then is another's."""

    def __init__(
        self, devices: Sequence[Device], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._cards = [device for device in devices if device.kind == "gpu"]
        self._clock = clock
        self._due = clock()
        self._told: dict[Device, set[int | None]] = {}
        self._maybe_own: set[int | None] | None = None
        self._earlier: set[int | None] = set()
        if self._cards and processes.contained() and not processes.uses_cuda(os.getpid()):
            self._earlier = {p.pid for listed in self._list().values() for p in listed}

    def changes(self, step: int) -> list[events.Neighbours]:
        """An event for each card whose other processes are not those last told.

        Call it after a step, when the worker is on its cards. Most calls only read the clock.
        """
        if not self._cards or self._clock() < self._due:
            return []
        self._due = self._clock() + _SECONDS
        listing = self._list()
        own, found = self._own(listing), []
        for card, listed in listing.items():
            others = [process for process in listed if process.pid not in own]
            if (pids := {process.pid for process in others}) != self._told.get(card, set()):
                self._told[card] = pids
                named = [
                    events.Neighbour(process.pid or 0, process.user, process.name, process.memory)
                    for process in map(processes.identify, others)
                ]
                found.append(events.Neighbours(step=step, device=card.label, processes=named))
        return found

    def _list(self) -> _Listing:
        asked = {card: nvml.processes(card) for card in self._cards}
        return {card: listed for card, listed in asked.items() if listed is not None}

    def _own(self, listing: _Listing) -> set[int | None]:
        """The pids that may be this process's.

        A container may not tell it its pid on the host. But that one is on all of its cards from
        the first step on. Another's that looks the same goes unreported, which is the lesser fault.
        """
        by_card = [{process.pid for process in listed} for listed in listing.values()]
        present: set[int | None] = set().union(*by_card)
        if os.getpid() in present or not processes.contained():
            return {os.getpid()}
        if self._maybe_own is None and present:
            new = present - self._earlier or present
            self._maybe_own = new.intersection(*by_card) or new
        elif self._maybe_own and len(listing) == len(self._cards):
            self._maybe_own = self._maybe_own & present or self._maybe_own
        return self._maybe_own or set()
