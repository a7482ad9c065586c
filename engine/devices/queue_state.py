"""Reads who holds and who waits for each device, and what the plan makes of that."""

import contextlib
import functools
import os
import pwd
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from gputui.engine.devices import (
    choice,
    entries,
    first_release,
    first_release_workers,
    nvml,
    queue_folder,
    schedule,
)
from gputui.engine.devices.device import Device
from gputui.engine.devices.schedule import CardState, Holding, Plan, Ticket
from gputui.engine.errors import InputError
from gputui.engine.text import printable

CPU = "cpu"
MAX_TICKETS = 1000
"""Only this many of a user's tickets are planned for. The later ones move up in their turn."""
MAX_SHARES = 32
"""A user's run beyond this many on a card fills it. Both limits bound the cost of a plan."""


@functools.cache
def user_name(uid: int) -> str:
    try:
        return printable(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError):
        return f"user {uid}"


@dataclass(frozen=True)
class QueueState:
    """The queue at one moment. Devices are named by their `device_key`."""

    cards: dict[str, CardState]
    """Every card of the host, whatever `CUDA_VISIBLE_DEVICES` says, and the CPU."""
    devices: dict[str, Device]
    holdings: list[Holding]
    tickets: list[Ticket]
    now: float
    problem: str = ""
    """Why the host's queue is not used, if only the user's own is."""

    @functools.cached_property
    def plan(self) -> Plan:
        return schedule.plan(self.cards, self.holdings, self.tickets, self.now)

    def plan_with(self, ticket: Ticket) -> Plan:
        """Returns the plan as it would be if this ticket joined the queue."""
        return schedule.plan(self.cards, self.holdings, [*self.tickets, ticket], self.now)

    def user_name(self, uid: int) -> str:
        return user_name(uid)


def snapshot(*, gpus: bool = True) -> QueueState:
    """Reads the queue. Without `gpus` it reads only the CPU's, and leaves the driver alone."""
    devices = {choice.device_key(card): card for card in (_host_cards() if gpus else ())}
    # The runs are read first, so a card whose holder has just gone is not taken for idle too soon.
    now = time.time()
    holdings, tickets = published([*devices, CPU], now)
    cards = {key: choice.card_state(card) for key, card in devices.items()} | {CPU: CardState()}
    mine = {key for holding in holdings if holding.user == os.geteuid() for key in holding.cards}
    for run in first_release.own_runs(cards.keys() - mine, now):
        if isinstance(run, Holding):
            holdings.append(run)
        elif not cards.keys().isdisjoint(run.among):
            tickets.append(run)
    problem = queue_folder.problem() if devices else ""
    return QueueState(cards, devices | {CPU: Device("cpu", 0)}, holdings, tickets, now, problem)


def published(
    keys: Collection[str], now: float, *, fresh: bool = False
) -> tuple[list[Holding], list[Ticket]]:
    """Returns the runs that are known to hold or to wait for these devices, oldest first."""
    gpus = set(keys) - {CPU}
    runs: dict[str, Holding | Ticket] = {}
    sources = [(queue_folder.shared(), gpus)] if gpus else []
    for folder, known in [*sources, (queue_folder.own_entries(), set(keys))]:
        with contextlib.suppress(OSError):
            runs |= {run.id: run for run in _limit_to(known, entries.read_all(folder, now))}
    oldest_first = sorted(runs.values(), key=lambda run: (run.since, run.id))
    holdings = [run for run in oldest_first if isinstance(run, Holding)]
    # A worker that has restarted into this version has an entry as well as its old command line.
    covered = {(holding.user, key) for holding in holdings for key in holding.cards}
    for worker in first_release_workers.find(fresh=fresh).holdings if gpus else ():
        if cards := tuple(k for k in worker.cards if k in gpus and (worker.user, k) not in covered):
            holdings.append(replace(worker, cards=cards))
    tickets = [run for run in oldest_first if isinstance(run, Ticket)]
    return _cap_holdings(holdings), _cap_tickets(tickets)


def _limit_to(keys: set[str], runs: Iterable[Holding | Ticket]) -> Iterable[Holding | Ticket]:
    for run in runs:
        if isinstance(run, Holding):
            if cards := tuple(key for key in run.cards if key in keys):
                yield replace(run, cards=cards)
        elif len(among := tuple(key for key in run.among if key in keys)) >= run.count:
            yield replace(run, among=among)


def _cap_holdings(holdings: list[Holding]) -> list[Holding]:
    counts: Counter[tuple[int, str]] = Counter()
    kept = []
    for holding in holdings:
        counts.update((holding.user, key) for key in holding.cards if key != CPU)
        places = [counts[holding.user, key] for key in holding.cards]
        if min(places) <= MAX_SHARES + 1:
            kept.append(replace(holding, memory=None) if max(places) > MAX_SHARES else holding)
    return kept


def _cap_tickets(tickets: list[Ticket]) -> list[Ticket]:
    counts: Counter[tuple[int, bool]] = Counter()
    kept = []
    for ticket in tickets:
        counts[ticket.user, ticket.yields] += 1
        if counts[ticket.user, ticket.yields] <= MAX_TICKETS:
            kept.append(ticket)
    return kept


def _host_cards() -> list[Device]:
    try:
        return [part for card in nvml.cards() for part in nvml.slices(card) or [card]]
    except InputError:  # the driver does not answer, which a start on a card reports
        return []
