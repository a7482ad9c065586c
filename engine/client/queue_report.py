"""Reports who holds and who waits for each device of this host, for people and for scripts."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from gputui.engine.client.run import list_runs
from gputui.engine.devices import claims, forecast
from gputui.engine.devices.queue_state import CPU, QueueState, user_name
from gputui.engine.devices.schedule import Holding, Ticket
from gputui.engine.runs.status import Status

FORECAST_TICKETS = 200
"""Only so many of the first tickets get an expected start."""


class Entry(Struct, frozen=True, kw_only=True):
    """A run that holds devices or waits for them. Times are in seconds since 1970."""

    user: str
    own: bool
    run: str | None
    """Its name, if it is one of the reader's own runs."""
    since: float
    memory: int | None
    """The bytes that it has declared on each card, or None if it takes them whole."""
    yields: bool


class Holder(Entry, frozen=True, kw_only=True):
    """A run that holds devices, which are named by their labels."""

    devices: tuple[str, ...]
    borrowed: tuple[str, ...]
    """The cards that an elastic run has beyond its minimum."""
    recalled: dict[str, str]
    """The cards that it must give back, each with the user who wants it."""
    ends_at: float | None


class Waiter(Entry, frozen=True, kw_only=True):
    """A run that waits for `count` of the devices in `among`."""

    place: int
    """Its number in the queue, from 1, among the runs that could use any of its devices."""
    count: int
    maximum: int | None
    among: tuple[str, ...]
    kept: tuple[str, ...]
    """The devices that are set aside for it."""
    soon: bool
    """Whether it is starting, or waits only for cards that are being given back."""
    starts_at: float | None
    or_sooner: bool
    """Whether a run with no known end could let it start before `starts_at`."""


class Card(Struct, frozen=True, kw_only=True):
    """A GPU or a MIG slice. It is `outside` while it is in use and no run has claimed it."""

    label: str
    uuid: str
    state: Literal["free", "held", "kept", "outside"]


class QueueReport(Struct, frozen=True, kw_only=True):
    """The host's queue at one moment. Of those on the CPU, it has only the user's own runs."""

    time: float = 0.0
    problem: str = ""
    """Why the host's queue cannot be used, if it cannot."""
    cards: tuple[Card, ...] = ()
    holders: tuple[Holder, ...] = ()
    """In the order of their first cards."""
    waiting: tuple[Waiter, ...] = ()
    """In the order of their turns."""

    def holders_of(self, label: str) -> list[Holder]:
        return [holder for holder in self.holders if label in holder.devices]

    def waiting_for(self, label: str) -> list[Waiter]:
        return [waiter for waiter in self.waiting if label in waiter.among]

    def kept_for(self, label: str) -> Waiter | None:
        return next((waiter for waiter in self.waiting if label in waiter.kept), None)


async def queue() -> QueueReport:
    """Return who holds and who waits for each device of this host."""
    return await asyncio.to_thread(read_queue, await list_runs())


def read_queue(runs: Sequence[Status]) -> QueueReport:
    """Read the queue, and name those of its entries that are among the user's `runs`."""
    state, host = claims.snapshot(), socket.gethostname()
    names = {run.queue_entry: run.name for run in runs if run.live and run.host == host}
    places = {key: place for place, key in enumerate(state.cards)}
    holdings = sorted(state.holdings, key=lambda h: min(places[key] for key in h.cards))
    return QueueReport(
        time=state.now,
        problem=state.problem,
        cards=tuple(_card(state, key) for key in state.cards if key != CPU),
        holders=tuple(_holder(state, holding, names) for holding in holdings),
        waiting=_waiters(state, names),
    )


def _card(state: QueueState, key: str) -> Card:
    use: Literal["free", "held", "kept", "outside"] = "kept"
    if any(key in holding.cards for holding in state.holdings):
        use = "held"
    elif state.cards[key].in_use:
        use = "outside"
    elif key in state.plan.spare:
        use = "free"
    return Card(label=_label(state, key), uuid=key, state=use)


def _holder(state: QueueState, holding: Holding, names: Mapping[str, str]) -> Holder:
    recalls = state.plan.recalls.get(holding.id, {})
    return Holder(
        user=user_name(holding.user),
        own=holding.user == os.geteuid(),
        run=names.get(holding.id),
        since=holding.since,
        memory=holding.memory,
        yields=holding.yields,
        devices=_labels(state, holding.cards),
        borrowed=_labels(state, holding.cards[holding.minimum :] if holding.minimum else ()),
        recalled={_label(state, k): user_name(recalls[k]) for k in state.cards if k in recalls},
        ends_at=forecast.credible_end(holding.ends, state.now),
    )


def _waiters(state: QueueState, names: Mapping[str, str]) -> tuple[Waiter, ...]:
    plan = state.plan
    first = [ticket.id for ticket in plan.order[:FORECAST_TICKETS]]
    starts = forecast.expected_starts(first, state.cards, state.holdings, state.tickets, state.now)
    earlier: Counter[frozenset[str]] = Counter()

    def waiter(ticket: Ticket) -> Waiter:
        among, start = frozenset(ticket.among), starts.get(ticket.id)
        earlier[among] += 1
        return Waiter(
            user=user_name(ticket.user),
            own=ticket.user == os.geteuid(),
            run=names.get(ticket.id),
            since=ticket.since,
            memory=ticket.memory,
            yields=ticket.yields,
            place=sum(count for keys, count in earlier.items() if not keys.isdisjoint(among)),
            count=ticket.count,
            maximum=ticket.maximum,
            among=_labels(state, ticket.among),
            kept=_labels(state, plan.grants.get(ticket.id) or plan.set_aside.get(ticket.id, ())),
            soon=ticket.id in plan.grants or ticket.id in plan.soon,
            starts_at=start.time if start else None,
            or_sooner=bool(start and start.or_sooner),
        )

    return tuple(map(waiter, plan.order))


def _labels(state: QueueState, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(_label(state, key) for key in state.cards if key in keys)


def _label(state: QueueState, key: str) -> str:
    return "CPU" if key == CPU else state.devices[key].label
