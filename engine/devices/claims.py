"""Claims devices for runs, and queues for them, as `schedule.plan` decides.

No lock orders the claims, since any user could hold it for ever. Instead a run publishes its claim,
looks again, and withdraws if the cards turn out to be crowded. Of two runs that reach for one card,
the later to publish is sure to see the other.
"""

import os
import random
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gputui.engine.devices import choice, first_release, queue_state
from gputui.engine.devices.choice import DevicesBusy, Request, Requirement, device_key
from gputui.engine.devices.device import Device
from gputui.engine.devices.device_claim import DeviceClaim, ticket_for
from gputui.engine.devices.entries import Record
from gputui.engine.devices.queue_state import CPU, QueueState, snapshot, user_name
from gputui.engine.devices.schedule import Ticket
from gputui.engine.text import format_bytes

__all__ = ["DeviceClaim", "QueueState", "snapshot", "user_name"]

_ATTEMPTS = 12
_BACK_OFF_SECONDS = 0.01
_jitter = random.SystemRandom()


@dataclass(frozen=True)
class _Choice:
    """The devices that a start gets now. With none, it must wait."""

    devices: list[Device]
    is_granted: bool = False
    """Whether it needs them to be free, rather than taking them whoever is there."""


def choose(
    request: Request, *, current: Sequence[Device] = (), holds_current: bool = False
) -> list[Device]:
    """Returns the devices that `reserve` would return, without claiming them."""
    requirement = choice.resolve(request, current)
    held = current if holds_current else ()
    return _decide(request, requirement, held).devices or requirement.weakest_devices


def available_now(request: Request) -> list[Device]:
    """Returns the devices that a start would get at once, or none if it would wait."""
    return _decide(request, choice.resolve(request), ()).devices


def reserve(
    request: Request,
    current: Sequence[Device] = (),
    *,
    holds_current: bool = False,
    seconds: float | None = None,
) -> tuple[list[Device], DeviceClaim]:
    """Chooses devices and claims them, or raises `DevicesBusy`.

    If the run must wait, the claim holds a ticket instead, and the devices returned are the weakest
    that the run may get, for sizing it. It expects to run for `seconds`. `holds_current` says that
    the run's own worker is on the `current` devices, so only the others are claimed.
    """
    requirement, claim = choice.resolve(request, current), DeviceClaim()
    held = current if holds_current else ()
    try:
        for attempt in range(_ATTEMPTS):
            chosen = _decide(request, requirement, held)
            if not chosen.devices:
                break
            new = [d for d in chosen.devices if device_key(d) not in map(device_key, held)]
            if not new or _take(claim, new, requirement, check=chosen.is_granted):
                return chosen.devices, claim
            time.sleep(_jitter.uniform(0, _BACK_OFF_SECONDS * (attempt + 1)))
        else:
            if not request.queue:
                raise DevicesBusy("other runs keep taking the idle GPUs first: try again")
        claim.wait_for(requirement, seconds=seconds)
    except BaseException:
        claim.release_except([])
        raise
    return requirement.weakest_devices, claim


def try_dequeue(
    claim: DeviceClaim, requirement: Requirement, not_yet: Collection[str] = ()
) -> tuple[list[Device], int]:
    """Exchanges the claim's ticket for devices if it is this run's turn.

    Returns the devices (none if the run must still wait) and its position in the queue, from 1.
    A ticket keeps devices set aside only while this is called every few seconds. The run lets its
    turn wait while it would get a device that is in `not_yet`.
    """
    claim.refresh()
    plan, position = _snapshot_for(requirement).plan, 1
    for ticket in plan.order:
        if ticket.id == claim.entry_id:
            break
        position += _competes(ticket, requirement)
    devices = _devices(requirement, plan.grants.get(claim.entry_id, []))
    is_ready = devices and not any(device_key(device) in not_yet for device in devices)
    return devices if is_ready and _take(claim, devices, requirement) else [], position


def queued_for(claim: DeviceClaim) -> Requirement:
    """Returns what the claim's ticket waits for."""
    assert claim.ticket
    return claim.wanted or first_release.read_ticket(claim.descriptors[claim.ticket])


def requeue(
    claim: DeviceClaim,
    requirement: Requirement,
    since: float | None = None,
    seconds: float | None = None,
) -> None:
    """Exchanges the claim's devices for a ticket, which counts as having waited `since` then."""
    claim.wait_for(requirement, since, seconds)


def reacquire(claim: DeviceClaim, devices: Sequence[Device]) -> bool:
    """Claims these devices again, unless another run or process has begun to use any card."""
    cards = [d for d in devices if d.kind == "gpu" and device_key(d) not in claim.keys]
    if cards:
        memory = claim.record.memory if claim.record else None
        wanted = Requirement(len(cards), cards, memory=memory)
        if not (_grant(snapshot(), wanted)[0] and _take(claim, cards)):
            return False
    claim.add(devices)
    return True


def recalled(claim: DeviceClaim) -> dict[str, str]:
    """Returns the devices that the run must give back, each with the name of who wants it.

    Every worker calls this now and then, since it also keeps the claim published.
    """
    claim.refresh()
    if not (claim.record and (claim.record.yields or claim.record.minimum)):
        return {}
    recalls = snapshot(gpus=claim.keys != (CPU,)).plan.recalls.get(claim.entry_id, {})
    return {key: user_name(user) for key, user in recalls.items()}


def spare(claim: DeviceClaim, requirement: Requirement) -> list[Device]:
    """Returns the idle cards that nobody waits for, as many as the run could add to its own."""
    room = (requirement.maximum or requirement.count) - len(claim.keys)
    if room <= 0 or _is_for_cpu(requirement):
        return []
    keys = snapshot().plan.spare
    return [card for card in requirement.candidates if device_key(card) in keys][:room]


def borrow(claim: DeviceClaim, devices: Sequence[Device]) -> bool:
    """Adds these cards to the claim, if all of them are still spare."""
    return set(map(device_key, devices)) <= set(snapshot().plan.spare) and _take(claim, devices)


def publish_end(claim: DeviceClaim, ends: float | None) -> None:
    """Tells those who wait when the run expects to end, in seconds since 1970."""
    if claim.record and claim.keys and claim.record.ends != ends:
        claim.announce(replace(claim.record, ends=ends))


def unavailable() -> set[str]:
    """Returns the keys of devices that runs hold, or that are set aside for queued runs."""
    state = snapshot()
    promised = [*state.plan.grants.values(), *state.plan.set_aside.values()]
    return set().union(*promised, *(holding.cards for holding in state.holdings))


def is_awaited(requirement: Requirement) -> bool:
    """Whether a run waits in the queue for any of these devices, other than one that yields."""
    tickets = _snapshot_for(requirement).tickets
    return any(_competes(t, requirement) for t in tickets if requirement.yields or not t.yields)


def _decide(request: Request, requirement: Requirement, held: Sequence[Device]) -> _Choice:
    """Raises `DevicesBusy` if the start can neither have its devices nor wait for them."""
    on_cpu = _is_for_cpu(requirement)
    can_wait = not (held or request.cluster)
    if not request.queue and (on_cpu or (request.gpus and not can_wait)):
        return _Choice(requirement.candidates)
    kept = [card for card in requirement.candidates if card.uuid in map(device_key, held)]
    most = requirement.maximum or requirement.count
    _check_room(kept[:most], held)
    if len(kept) >= requirement.count:
        return _Choice(kept[:most])
    wanted = replace(
        requirement,
        count=requirement.count - len(kept),
        candidates=[card for card in requirement.candidates if card not in kept],
        maximum=requirement.maximum and most - len(kept),
    )
    state = _snapshot_for(requirement)
    granted, is_soon = _grant(state, wanted)
    if granted:
        return _Choice(kept + granted, is_granted=True)
    if request.queue or (can_wait and (is_soon or requirement.yields)):
        return _Choice([])
    if request.gpus:
        return _Choice(requirement.candidates)
    raise DevicesBusy(_explain_refusal(state, requirement, kept, is_live=bool(held)))


def _check_room(kept: Sequence[Device], held: Sequence[Device]) -> None:
    """Raises `DevicesBusy` if a live run would raise its share into what others have declared."""
    before = {device.uuid: device.share for device in held}
    for card in kept:
        old, size = before[card.uuid], card.memory or 0
        if not old or (card.share and card.share <= old):
            continue
        holdings, _ = queue_state.published([card.uuid], time.time())
        others = sum(holding.memory or size for holding in holdings) - old
        if others > 0 and others + (card.share or size) > size:
            raise DevicesBusy(
                f"{card.label} has no room for that --memory, since other runs hold "
                f"{format_bytes(others)} of its {format_bytes(size)}. Stop the run and resume it "
                "with --queue"
            )


def _grant(state: QueueState, wanted: Requirement) -> tuple[list[Device], bool]:
    """Returns what a newcomer would be granted, and whether it would wait only for recalls."""
    ticket = ticket_for(wanted).of(os.geteuid(), time.time())
    assert isinstance(ticket, Ticket)
    plan = state.plan_with(ticket)
    return _devices(wanted, plan.grants.get(ticket.id, [])), ticket.id in plan.soon


def _take(
    claim: DeviceClaim,
    devices: Sequence[Device],
    terms: Requirement | None = None,
    *,
    check: bool = True,
) -> bool:
    """Publishes a hold on these devices too. With `check`, withdraws it if another run is there."""
    before, wanted = claim.record, claim.wanted
    holding = claim.holding([*claim.keys, *map(device_key, devices)], terms)
    claim.announce(holding)
    if not check:
        claim.lock_devices()
    elif not _confirm(claim, holding, devices):
        if before:
            claim.announce(before, wanted)
        else:
            claim.release_except([])
        return False
    return True


def _confirm(claim: DeviceClaim, holding: Record, devices: Sequence[Device]) -> bool:
    """Looks again after publishing, and completes the claim if each device has room for it."""
    sizes = {device_key(device): device.memory or 0 for device in devices}
    holdings, _ = queue_state.published(sizes.keys(), time.time(), fresh=True)
    others = [other for other in holdings if other.id != claim.entry_id]
    for key, size in sizes.items():
        shares = [other.memory for other in others if key in other.cards] + [holding.memory]
        if len(shares) > 1 and not (all(shares) and sum(filter(None, shares)) <= size):
            return False
    mine = {key for other in others if other.user == os.geteuid() for key in other.cards}
    with first_release.turn():
        if any(map(first_release.is_locked, sizes.keys() - mine)):
            return False
        claim.lock_devices()
    return True


def _explain_refusal(
    state: QueueState, requirement: Requirement, kept: list[Device], *, is_live: bool
) -> str:
    free = {*state.plan.spare, *map(device_key, kept)}
    busy = [card for card in requirement.candidates if device_key(card) not in free]
    causes: dict[str, list[Device]] = {}
    for card in busy:
        causes.setdefault(_cause(state, device_key(card)), []).append(card)
    listed = "; ".join(f"{choice.labels(cards)} {cause}" for cause, cards in causes.items())
    idle = len(requirement.candidates) - len(busy)
    wait = "Stop the run and resume it with --queue" if is_live else "Wait in line with --queue"
    return (
        f"too few idle GPUs: {requirement.count} wanted, {idle} idle ({listed}). "
        f"{wait}, share a card by naming it with --gpus, or use --cpu"
    )


def _cause(state: QueueState, key: str) -> str:
    if users := {user_name(h.user) for h in state.holdings if key in h.cards}:
        return f"in use by {' and '.join(sorted(users))}"
    promised = state.plan.grants | state.plan.set_aside
    waiting = [ticket.user for ticket in state.tickets if key in promised.get(ticket.id, ())]
    return f"kept for {user_name(waiting[0])}" if waiting else "in use outside the queue"


def _devices(requirement: Requirement, keys: Sequence[str]) -> list[Device]:
    return [device for device in requirement.candidates if device_key(device) in keys]


def _competes(ticket: Ticket, requirement: Requirement) -> bool:
    return any(device_key(device) in ticket.among for device in requirement.candidates)


def _is_for_cpu(requirement: Requirement) -> bool:
    return requirement.candidates[0].kind == "cpu"


def _snapshot_for(requirement: Requirement) -> QueueState:
    return snapshot(gpus=not _is_for_cpu(requirement))
