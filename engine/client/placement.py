"""Chooses a run's devices, taking into account those that other runs hold or wait for."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

from gputui.engine.config.keys import Values
from gputui.engine.devices import choice, claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.multihost import membership, rendezvous
from gputui.engine.multihost.membership import Membership
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.spec import AnyTask


@dataclass(frozen=True)
class Offer:
    """A GPU that a run could be given, and whether it is `free` now."""

    device: Device
    free: bool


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
    """Return every visible GPU, and whether it is free."""
    taken = claims.unavailable()
    return [Offer(card, choice.is_idle(card, taken)) for card in choice.visible()]
