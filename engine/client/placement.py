"""Choosing devices with the user's other runs in mind."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

from gputui.engine.config.keys import Values
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.multihost import membership, rendezvous
from gputui.engine.multihost.membership import Membership
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.spec import AnyTask


@dataclass(frozen=True)
class Offer:
    """A card that a run could be given."""

    device: Device
    free: bool


def as_set(request: Request, task: AnyTask, values: Values) -> Request:
    """Add `cpu` to a request for devices, if the task's settings ask for the CPU."""
    on_cpu = task.wants_cpu(values) and not request.gpus
    return dataclasses.replace(request, cpu=True) if on_cpu else request


def place(request: Request, current: Sequence[Device] = ()) -> list[Device]:
    """The devices to size and check a run for, which claims none. `current` is as for `choose`."""
    if request.queue:
        return choice.resolve(request, current).weakest_devices
    return choice.choose(request, current=current, taken=_unavailable())


def seat(
    request: Request, towers: Sequence[Device] = (), spec: RunSpec | None = None
) -> Membership | None:
    """This host's place as a chief, checked for what is known so far. One host is no cluster."""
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


def at_once(request: Request) -> list[Device]:
    """What a queued request would get now. Empty if it would have to wait."""
    return choice.resolve(request).allocate(_unavailable())


def offers() -> list[Offer]:
    taken = _unavailable()
    return [Offer(card, choice.is_idle(card, taken)) for card in choice.visible()]


def _unavailable() -> set[str]:
    with wrap_os_errors("cannot tell which devices are free"):
        return claims.unavailable()
