"""Chooses a run's devices, taking into account those that other runs hold or wait for."""

import asyncio
import dataclasses
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from gputui.engine.config.keys import Values
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.devices.schedule import Plan, Ticket
from gputui.engine.errors import InputError
from gputui.engine.multihost import membership, rendezvous
from gputui.engine.multihost.membership import Membership
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.spec import AnyTask

_TICKET_ID = "offer"
_RECALL_SECONDS, _RECALL_POLL_SECONDS = 120.0, 0.25


@dataclass(frozen=True)
class Offer:
    """A GPU that a run could be given, and whether it is `free` now."""

    device: Device
    free: bool
    recallable: bool = False
    """Whether its holders would give it back, because they yield or have only borrowed it."""
    holders: tuple[str, ...] = ()
    """The users whose runs hold it."""
    kept_for: str = ""
    """The user whose queued run it is set aside for."""
    room: int | None = None
    """The bytes that nobody has declared, if all its holders have declared theirs."""


def request_for_task(request: Request, task: AnyTask, values: Values) -> Request:
    """Add the task's library to a request for devices, and `cpu` if its settings ask for that.

    A run that yields always queues.
    """
    queue = request.queue or bool(request.yields and not request.cluster)
    on_cpu = request.cpu or (task.wants_cpu(values) and not request.gpus)
    return dataclasses.replace(request, cpu=on_cpu, queue=queue, library=task.gpu_library)


def preview_devices(request: Request, current: Sequence[Device] = ()) -> list[Device]:
    """Return the devices to size and check a run for, without claiming them.

    `current` has the run's present devices, as for `choice.resolve`.
    """
    if request.queue:
        return choice.resolve(request, current).weakest_devices
    return claims.choose(request, current=current)


def chief_membership(
    request: Request, towers: Sequence[Device] = (), spec: RunSpec | None = None
) -> Membership | None:
    """Return this host's membership as the chief of a multi-host run, or None for one host.

    Raises InputError if this host cannot be the chief. With a `spec`, the run and its towers are
    checked too.
    """
    if not request.cluster:
        return None
    member = membership.find(os.environ)
    if member.rank or request.queue:
        raise InputError(
            membership.NO_QUEUE if request.queue else "only the chief starts a run: use join"
        )
    if member.size == 1:
        return None
    if spec:
        rendezvous.check_alone(member, towers, spec)
    return member


def available_now(request: Request) -> list[Device]:
    """Return the devices that a queued request would get now, or none if it would have to wait."""
    return claims.available_now(request)


def list_offers() -> list[Offer]:
    """Return every visible GPU, and whether a new run could have it."""
    cards = choice.visible()
    state = claims.snapshot(gpus=bool(cards))
    promised = state.plan.grants | state.plan.set_aside

    def offer(card: Device) -> Offer:
        plan = _plan_for(state, [card], Request())
        holdings = [holding for holding in state.holdings if card.uuid in holding.cards]
        shares = [holding.memory or 0 for holding in holdings]
        waiting = (t.user for t in state.tickets if card.uuid in promised.get(t.id, ()))
        return Offer(
            card,
            free=_TICKET_ID in plan.grants,
            recallable=_TICKET_ID in plan.soon,
            holders=tuple(sorted({claims.user_name(holding.user) for holding in holdings})),
            kept_for=next(map(claims.user_name, waiting), ""),
            room=max((card.memory or 0) - sum(shares), 0) if shares and all(shares) else None,
        )

    return list(map(offer, cards))


def cards_in_the_way(cards: Sequence[Device], request: Request) -> list[Device]:
    """Return those of these cards that are not free, or none if all can be had back together."""
    if not cards:
        return []
    state = claims.snapshot()
    if _TICKET_ID in _plan_for(state, cards, request).soon:
        return []
    return [card for card in cards if _TICKET_ID not in _plan_for(state, [card], request).grants]


def _plan_for(state: claims.QueueState, cards: Sequence[Device], request: Request) -> Plan:
    """Return the plan as it would be if a run on the request's terms asked for these cards."""
    ticket = Ticket(
        id=_TICKET_ID,
        user=os.geteuid(),
        since=state.now,
        among=tuple(card.uuid for card in cards),
        count=len(cards),
        memory=request.memory or None,
        yields=bool(request.yields),
    )
    return state.plan_with(ticket)


async def wait_for_recalls(claim: claims.DeviceClaim) -> None:
    """Wait until the runs that must give back any of the claim's cards have left them."""
    deadline = time.monotonic() + _RECALL_SECONDS
    while True:
        state = await asyncio.to_thread(claims.snapshot)
        recalled = {
            key
            for holder, cards in state.plan.recalls.items()
            if holder != claim.entry_id
            for key in cards
        }
        if not (late := [state.devices[key] for key in recalled & set(claim.keys)]):
            return
        if time.monotonic() > deadline:
            raise InputError(
                f"{choice.labels(late)} was not given back within {_RECALL_SECONDS:g} s, "
                "so the run stays where it is"
            )
        await asyncio.sleep(_RECALL_POLL_SECONDS)
