"""Decides who gets which card next. It is a pure function, so every process finds the same plan.

Tickets are served in turn. The turn goes to the user who holds the fewest cards, and then to the
earliest ticket. A ticket that cannot start yet sets aside the cards that it will need, so small
runs cannot starve a large one. Runs that yield come after all others, and elastic runs borrow only
what is then left.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

PATIENCE_SECONDS = 6 * 3600.0
"""A user who has waited this long without starting anything goes first, whatever they hold."""


class Holding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The cards that one run holds. A card is named by its `device_key`."""

    id: str
    user: int
    since: float
    cards: tuple[str, ...]
    memory: int | None = None
    """The bytes that it has declared on each card, or None if it takes them whole."""
    minimum: int | None = None
    """An elastic run's fewest cards. It has only borrowed the others."""
    yields: bool = False
    ends: float | None = None
    """When it expects to end, in seconds since 1970."""


class Ticket(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run's wait for `count` of the cards in `among`, which are in order of preference."""

    id: str
    user: int
    since: float
    among: tuple[str, ...]
    count: int = 1
    maximum: int | None = None
    """The most cards that an elastic run can use."""
    memory: int | None = None
    yields: bool = False
    seconds: float | None = None
    """How long it expects to run."""


@dataclass(frozen=True)
class CardState:
    """What the driver says of a card."""

    in_use: bool = False
    """Whether any process uses it. With no holding on it, that is someone outside the queue."""
    memory: int | None = None
    free_memory: int | None = None


@dataclass
class Plan:
    """What should happen now. Tickets and holdings are named by their ids."""

    order: list[Ticket] = field(default_factory=list)
    """All tickets, in the order of their turns."""
    grants: dict[str, list[str]] = field(default_factory=dict)
    """The cards of the tickets that may start."""
    set_aside: dict[str, list[str]] = field(default_factory=dict)
    """The cards that are kept for tickets that must wait."""
    recalls: dict[str, dict[str, int]] = field(default_factory=dict)
    """For a holding, the cards to give back, each with the user who wants it."""
    soon: set[str] = field(default_factory=set)
    """The tickets that wait only for recalled cards."""
    spare: list[str] = field(default_factory=list)
    """The idle cards that nobody waits for, which an elastic run may borrow."""


def plan(
    cards: Mapping[str, CardState],
    holdings: Sequence[Holding],
    tickets: Iterable[Ticket],
    now: float,
) -> Plan:
    """Plans for these cards. Any other card that a holding or a ticket names is ignored."""
    planner = _Planner(cards, holdings, now)
    planner.recall_taken_cards()
    waiting: dict[tuple[bool, int], list[Ticket]] = defaultdict(list)
    for ticket in sorted(tickets, key=lambda t: (t.since, t.id), reverse=True):
        waiting[ticket.yields, ticket.user].append(ticket)
    while waiting:
        line = min(waiting, key=lambda key: planner.turn(waiting[key][-1]))
        planner.serve(waiting[line].pop())
        if not waiting[line]:
            del waiting[line]
    planner.lend_the_rest()
    return planner.plan


class _Planner:
    """Follows what the cards will hold as the plan is carried out."""

    def __init__(self, cards: Mapping[str, CardState], holdings: Sequence[Holding], now: float):
        self.plan = Plan()
        self._cards, self._now = cards, now
        self._on_card = {key: [h for h in holdings if key in h.cards] for key in cards}
        self._open = {key for key in cards if self._on_card[key] or not cards[key].in_use}
        """The cards that are not set aside, nor in use outside the queue."""
        self._granted_bytes: dict[str, int] = defaultdict(int)
        self._held: dict[int, float] = defaultdict(float)
        self._last_start: dict[int, float] = defaultdict(float)
        for holding in holdings:
            self._count(holding, [key for key in holding.cards if key in cards], holding.since)

    def turn(self, ticket: Ticket) -> tuple[bool, float, float, str]:
        waited = self._now - max(ticket.since, self._last_start[ticket.user])
        held = -1 if waited > PATIENCE_SECONDS else round(self._held[ticket.user], 6)
        return ticket.yields, held, ticket.since, ticket.id

    def recall_taken_cards(self) -> None:
        """Recalls a card that another run has taken by naming it, if its holder can let it go."""
        for key, holders in self._on_card.items():
            if self._has_room(key, [h.memory for h in holders]):
                continue
            for taker in [h for h in holders if not h.yields]:
                for holder in holders:
                    is_owed = holder.yields or holder.since < taker.since
                    if is_owed and self._can_give(holder, taker, 1):
                        self.plan.recalls.setdefault(holder.id, {})[key] = taker.user

    def serve(self, ticket: Ticket) -> None:
        """Grants the ticket its cards, or recalls them, or else sets aside what there is."""
        self.plan.order.append(ticket)
        among = [key for key in dict.fromkeys(ticket.among) if key in self._cards]
        if len(among) < ticket.count:  # it can never start, and must not hold up others
            return
        among = [key for key in among if key in self._open]
        # A share goes to the fullest card that has room, which keeps whole cards free.
        free = sorted(
            (key for key in among if self._fits(key, ticket, self._on_card[key])),
            key=lambda key: -sum(h.memory or 0 for h in self._on_card[key]),
        )[: ticket.count]
        if len(free) == ticket.count:
            self._grant(ticket, free)
            return
        others = [key for key in among if key not in free]
        missing = ticket.count - len(free)
        kept = self._recall(ticket, others, missing)
        if kept:
            self.plan.soon.add(ticket.id)
        else:  # a shared card would never empty if new shares kept joining it
            shared = [key for key in others if all(h.memory for h in self._on_card[key])]
            kept = sorted(shared, key=lambda key: len(self._on_card[key]))[:missing]
        self.plan.set_aside[ticket.id] = free + kept
        self._open -= {*free, *kept}
        if ticket.id in self.plan.soon or free:
            self._count(ticket, free + kept, self._now)

    def lend_the_rest(self) -> None:
        """Shares the idle cards among the elastic runs that start, one card at a time."""
        self.plan.spare = [k for k in self._cards if k in self._open and not self._on_card[k]]
        growing = [t for t in self.plan.order if t.maximum and t.id in self.plan.grants]
        while growing:
            ticket = growing.pop(0)
            granted = self.plan.grants[ticket.id]
            key = next((key for key in ticket.among if key in self.plan.spare), None)
            if key is not None and len(granted) < (ticket.maximum or 0):
                self.plan.spare.remove(key)
                granted.append(key)
                growing.append(ticket)

    def _grant(self, ticket: Ticket, keys: list[str]) -> None:
        self.plan.grants[ticket.id] = keys
        holding = Holding(
            id=ticket.id, user=ticket.user, since=self._now, cards=tuple(keys), memory=ticket.memory
        )
        for key in keys:
            self._on_card[key] = [*self._on_card[key], holding]
            self._granted_bytes[key] += ticket.memory or 0
        self._count(ticket, keys, self._now)

    def _recall(self, ticket: Ticket, among: list[str], count: int) -> list[str]:
        """Recalls `count` of these cards, or none if too few could be had to let the ticket start.

        It takes first the cards whose holders are leaving anyway, then those of runs that yield,
        and an elastic run's last cards before its first.
        """
        asked: dict[str, dict[str, int]] = defaultdict(dict)
        found: list[str] = []

        def cost(key: str) -> tuple[bool, bool, int]:
            staying = [h for h in self._on_card[key] if not self._is_leaving(h, key)]
            place = max((h.cards.index(key) for h in staying), default=0)
            return bool(staying), not all(h.yields for h in staying), -place

        for key in sorted(among, key=cost):
            staying = [h for h in self._on_card[key] if not self._is_leaving(h, key)]
            movable = [h for h in staying if self._can_give(h, ticket, len(asked[h.id]) + 1)]
            leaving = []
            while movable and not self._fits(key, ticket, staying):
                leaving.append(movable.pop())
                staying.remove(leaving[-1])
            if self._fits(key, ticket, staying):
                found.append(key)
                for holder in leaving:
                    asked[holder.id][key] = ticket.user
            if len(found) == count:
                for name, keys in asked.items():
                    if keys:
                        self.plan.recalls.setdefault(name, {}).update(keys)
                return found
        return []

    def _is_leaving(self, holder: Holding, key: str) -> bool:
        """Whether the holder is to leave this card. A run that yields may leave all its others."""
        recalled = self.plan.recalls.get(holder.id, {})
        return key in recalled or (holder.yields and not holder.minimum and bool(recalled))

    def _can_give(self, holder: Holding, taker: Holding | Ticket, count: int) -> bool:
        """Whether the holder owes the taker `count` cards, besides those already recalled."""
        if taker.yields or holder.yields:
            return not taker.yields
        borrowed = len(holder.cards) - (holder.minimum or len(holder.cards))
        given = len(self.plan.recalls.get(holder.id, {}))
        return holder.user != taker.user and given + count <= borrowed

    def _fits(self, key: str, ticket: Ticket, holders: list[Holding]) -> bool:
        """Whether the ticket can join these holders, once the card's others have left."""
        if not holders:
            return True
        if not self._has_room(key, [ticket.memory, *(h.memory for h in holders)]):
            return False
        # A holder may use more than it has declared, and an outsider may have joined it.
        free = self._cards[key].free_memory
        freed = sum(h.memory or 0 for h in self._on_card[key] if h not in holders)
        return free is None or (ticket.memory or 0) <= free + freed - self._granted_bytes[key]

    def _has_room(self, key: str, shares: list[int | None]) -> bool:
        return all(shares) and sum(filter(None, shares)) <= (self._cards[key].memory or 0)

    def _count(self, run: Holding | Ticket, keys: list[str], since: float) -> None:
        """Adds to what the run's user holds. A share counts as its part of a card."""
        if run.yields:
            return
        for key in keys:
            total = self._cards[key].memory
            self._held[run.user] += min(run.memory / total, 1) if run.memory and total else 1
        self._last_start[run.user] = max(self._last_start[run.user], since)
