"""Works out when a ticket will start, by replaying the plan over the ends that runs expect.

It assumes that nobody else joins the queue, and that a run with no known end keeps its cards.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputui.engine.devices import schedule
from gputui.engine.devices.schedule import CardState, Holding, Plan, Ticket

OVERDUE_SECONDS = 120.0
"""A run that is this far past its expected end is stuck, and its end is no longer known."""
HORIZON_SECONDS = 365 * 86400.0
MAX_PLANS = 2000
"""The most steps of a replay, which is about one for each run that goes first."""


class Start(NamedTuple):
    time: float
    """In seconds since 1970."""
    or_sooner: bool
    """Whether a run with no known end has a card that the ticket could use."""


def expected_start(
    ticket_id: str,
    cards: Mapping[str, CardState],
    holdings: Sequence[Holding],
    tickets: Iterable[Ticket],
    now: float,
) -> Start | None:
    """Returns when the ticket starts, or None if the ends that are known do not let it start."""
    return expected_starts([ticket_id], cards, holdings, tickets, now).get(ticket_id)


def expected_starts(
    ticket_ids: Collection[str],
    cards: Mapping[str, CardState],
    holdings: Sequence[Holding],
    tickets: Iterable[Ticket],
    now: float,
) -> dict[str, Start]:
    """Returns what `expected_start` would for each of these tickets, from one replay."""
    tickets = list(tickets)
    waiting = {ticket.id: ticket for ticket in tickets if ticket.id in ticket_ids}
    replay, starts = _Replay(cards, holdings, tickets, now), {}
    for _ in range(MAX_PLANS):
        plan = replay.plan()
        for name in waiting.keys() & plan.grants.keys():
            endless = (key for h in replay.holdings if h.ends is None for key in h.cards)
            starts[name] = Start(replay.now, not set(waiting.pop(name).among).isdisjoint(endless))
        if not waiting:
            break
        replay.start_granted(plan)
        if plan.recalls:
            replay.give_back(plan)
        elif not replay.end_next_run():
            break
    return starts


def credible_end(ends: float | None, now: float) -> float | None:
    """Returns a run's expected end, unless that is long past or too far off to mean anything."""
    if ends is None or not now - OVERDUE_SECONDS <= ends <= now + HORIZON_SECONDS:
        return None
    return max(ends, now)


class _Replay:
    def __init__(
        self,
        cards: Mapping[str, CardState],
        holdings: Sequence[Holding],
        tickets: Iterable[Ticket],
        now: float,
    ) -> None:
        self.now, self._horizon = now, now + HORIZON_SECONDS
        self.holdings = [replace(h, ends=self._credible(h.ends)) for h in holdings]
        self._cards = dict(cards)
        self._alike: dict[Ticket, list[Ticket]] = defaultdict(list)
        """The waiting tickets, oldest first, grouped by their user and what they ask for."""
        for ticket in sorted(tickets, key=_arrival):
            self._alike[_kind(ticket)].append(ticket)

    def plan(self) -> Plan:
        """Plans for only the first of each group: after one that gets nothing, so do the rest."""
        count = 2
        while True:
            groups = self._alike.values()
            tickets = [ticket for group in groups for ticket in group[:count]]
            plan = schedule.plan(self._cards, self.holdings, tickets, self.now)
            last = [group[count - 1].id for group in groups if len(group) > count]
            if not any(name in plan.grants or plan.set_aside.get(name) for name in last):
                return plan
            count *= 2

    def start_granted(self, plan: Plan) -> None:
        for ticket in plan.order:
            if keys := plan.grants.get(ticket.id):
                self._alike[_kind(ticket)].remove(ticket)
                holding = Holding(
                    id=ticket.id,
                    user=ticket.user,
                    since=self.now,
                    cards=tuple(keys[: ticket.count]),  # nobody waits for what it may borrow
                    memory=ticket.memory,
                    yields=ticket.yields,
                    ends=self._credible(self.now + (ticket.seconds or math.inf)),
                )
                self.holdings.append(holding)

    def give_back(self, plan: Plan) -> None:
        """An elastic run goes on more slowly, and a run that yields waits to do what is left."""
        for holding in [h for h in self.holdings if h.id in plan.recalls]:
            self._release(holding)
            kept = tuple(key for key in holding.cards if key not in plan.recalls[holding.id])
            left = math.inf if holding.ends is None else holding.ends - self.now
            fewest = holding.minimum or len(holding.cards)
            if len(kept) >= fewest:
                ends = self._credible(self.now + left * len(holding.cards) / len(kept))
                self.holdings.append(replace(holding, cards=kept, ends=ends))
                continue
            ticket = Ticket(
                id=holding.id,
                user=holding.user,
                since=holding.since,
                among=tuple(self._cards),
                count=fewest,
                memory=holding.memory,
                yields=True,
                seconds=left * len(holding.cards) / fewest,
            )
            self._alike[_kind(ticket)] = sorted([*self._alike[_kind(ticket)], ticket], key=_arrival)

    def end_next_run(self) -> bool:
        """Moves on to the next end. Returns False if none is known."""
        ends = min((h.ends for h in self.holdings if h.ends is not None), default=None)
        if ends is None:
            return False
        self.now = ends
        for holding in [h for h in self.holdings if h.ends == ends]:
            self._release(holding)
        return True

    def _release(self, holding: Holding) -> None:
        """What the driver says of its cards was true only while it was on them."""
        self.holdings.remove(holding)
        for key in self._cards.keys() & holding.cards:
            self._cards[key] = CardState(memory=self._cards[key].memory)

    def _credible(self, ends: float | None) -> float | None:
        return credible_end(ends, self.now) if ends is not None and ends <= self._horizon else None


def _kind(ticket: Ticket) -> Ticket:
    return replace(ticket, id="", since=0.0, seconds=None)


def _arrival(ticket: Ticket) -> tuple[float, str]:
    return ticket.since, ticket.id
