"""Detects other processes that start or stop using a run's cards."""

import os
import time
from collections.abc import Callable, Sequence

from gputui.engine import events
from gputui.engine.devices import nvml, processes
from gputui.engine.devices.device import Device
from gputui.engine.devices.usage import Process

_POLL_SECONDS = 3.0

_Listing = dict[Device, tuple[Process, ...]]


class NeighbourMonitor:
    """Polls NVML for the other processes on a worker's cards.

    Create it before the worker first uses CUDA, when any process on a card must be another one.
    """

    def __init__(
        self, devices: Sequence[Device], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.present: dict[Device, list[events.Neighbour]] = {}
        """The other processes at the last poll, for each card that had any."""
        self._cards = [device for device in devices if device.kind == "gpu"]
        self._clock = clock
        self._next_poll = clock()
        self._reported: dict[Device, set[int | None]] = {}
        self._own_candidates: set[int | None] | None = None
        self._preexisting: set[int | None] = set()
        if self._cards and processes.in_container() and not processes.uses_cuda(os.getpid()):
            self._preexisting = {
                p.pid for listed in self._list_processes().values() for p in listed
            }

    def poll(self, step: int) -> list[events.Neighbours]:
        """Returns an event for each card whose other processes have changed since the last one.

        Call it after a step, when the worker is on its cards. Most calls only read the clock.
        """
        if not self._cards or self._clock() < self._next_poll:
            return []
        self._next_poll = self._clock() + _POLL_SECONDS
        listing = self._list_processes()
        own_pids, changes = self._own_pids(listing), []
        for card, listed in listing.items():
            others = [process for process in listed if process.pid not in own_pids]
            if (pids := {process.pid for process in others}) != self._reported.get(card, set()):
                self._reported[card] = pids
                neighbours = [
                    events.Neighbour(process.pid or 0, process.user, process.name, process.memory)
                    for process in map(processes.identify, others)
                ]
                self.present.pop(card, None)
                if neighbours:
                    self.present[card] = neighbours
                changes.append(
                    events.Neighbours(step=step, device=card.label, processes=neighbours)
                )
        return changes

    def _list_processes(self) -> _Listing:
        listing = {card: nvml.processes(card) for card in self._cards}
        return {card: listed for card, listed in listing.items() if listed is not None}

    def _own_pids(self, listing: _Listing) -> set[int | None]:
        """Returns the pids in NVML's listing that may belong to this process or its descendants.

        In a container, the worker may not know its pid on the host. But that pid is on all of its
        cards from the first step on. Another process that fits this pattern goes unreported, which
        is better than reporting the worker as its own neighbour.
        """
        by_card = [{process.pid for process in listed} for listed in listing.values()]
        present: set[int | None] = set().union(*by_card)
        if os.getpid() in present or not processes.in_container():
            return {os.getpid(), *processes.descendants(os.getpid())}
        if any(map(processes.uses_cuda, processes.descendants(os.getpid()))):
            return present - self._preexisting  # a script's ranks come and go at any time
        if self._own_candidates is None and present:
            new = present - self._preexisting or present
            self._own_candidates = new.intersection(*by_card) or new
        elif self._own_candidates and len(listing) == len(self._cards):
            self._own_candidates = self._own_candidates & present or self._own_candidates
        return self._own_candidates or set()
