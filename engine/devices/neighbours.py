"""Detects other processes that start or stop using a run's cards."""

import os
import time
from collections.abc import Callable, Iterator, Sequence

from gputui.engine import events
from gputui.engine.devices import claims, nvml, processes, queue_state
from gputui.engine.devices.device import Device
from gputui.engine.devices.overuse import Overuse
from gputui.engine.devices.usage import Process

_POLL_SECONDS = 3.0

_Listing = dict[Device, tuple[Process, ...]]


class NeighbourMonitor:
    """Polls NVML for the other processes on a worker's cards.

    Create it before the worker first uses CUDA, when any process on a card must be another one.
    Runs that share a card by declaring their memory are expected there, and are not reported.
    """

    def __init__(
        self,
        devices: Sequence[Device],
        clock: Callable[[], float] = time.monotonic,
        claim: claims.DeviceClaim | None = None,
    ) -> None:
        self.present: dict[Device, list[events.Neighbour]] = {}
        """The other processes at the last poll, for each card that had any."""
        self._cards = [device for device in devices if device.kind == "gpu"]
        self._clock = clock
        self._claim = claim
        self.overuse = Overuse()
        self._sharers: set[int | None] = set()
        self._next_poll = clock()
        self._reported: dict[Device, set[int | None]] = {}
        self._own_candidates: set[int | None] | None = None
        self._preexisting: set[int | None] = set()
        if self._cards and processes.in_container() and not processes.uses_cuda(os.getpid()):
            self._preexisting = {
                p.pid for listed in self._list_processes().values() for p in listed
            }

    def poll(self, step: int) -> list[events.Neighbours | events.Notice]:
        """Returns an event for each card whose other processes have changed since the last one.

        Call it after a step, when the worker is on its cards. Most calls only read the clock.
        """
        if not self._cards or self._clock() < self._next_poll:
            return []
        self._next_poll = self._clock() + _POLL_SECONDS
        listing = self._list_processes()
        own_pids = self._own_pids(listing)
        changes: list[events.Neighbours | events.Notice] = [*self._check_use(listing)]
        for card, listed in listing.items():
            others = [process for process in listed if process.pid not in own_pids]
            others = self._without_sharers(card, others)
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

    def _check_use(self, listing: _Listing) -> Iterator[events.Notice]:
        """Counts only the pids that are surely the run's, so it is never blamed for another."""
        if not any(card.share for card in listing):
            return
        family = {os.getpid(), *processes.descendants(os.getpid())}
        is_listed = any(p.pid in family for listed in listing.values() for p in listed)
        is_hidden = (
            not is_listed and processes.in_container() and any(map(processes.uses_cuda, family))
        )
        for card, listed in listing.items():
            sizes = [None] if is_hidden else [p.memory for p in listed if p.pid in family]
            yield from (events.Notice(text=text) for text in self.overuse.observe(card, sizes))

    def _without_sharers(self, card: Device, others: list[Process]) -> list[Process]:
        """Leaves out the processes of the runs that have declared other shares of the card.

        The queue has no pids. So a sharer is a process under a worker of a user who has a share.
        Those whose owner is hidden are taken for sharers while each fits a share.
        """
        if not (card.share and self._claim):
            return others
        known = [p for p in others if p.pid in self._sharers]  # it may outlast its claim a little
        if others := [p for p in others if p not in known]:
            holdings, _ = queue_state.published([card.uuid], time.time())
            shares = [h for h in holdings if h.memory and h.id != self._claim.entry_id]
            users = [holding.user for holding in shares]
            largest = max((holding.memory or 0 for holding in shares), default=0)
            owners = {process: processes.owner(process) for process in others}
            found = [p for p in others if owners[p] in users and processes.is_of_a_worker(p)]
            hidden = [p for p in others if owners[p] is None and (p.memory or 0) <= largest]
            found += hidden if len(known + found + hidden) <= len(users) else []
            self._sharers.update(process.pid for process in found)
        return [process for process in others if process.pid not in self._sharers]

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
