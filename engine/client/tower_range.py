"""Checks that a run with a range of towers is the same experiment on any number in it."""

from collections.abc import Sequence
from dataclasses import replace

from gputui.engine.devices import choice
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.run_spec import RunSpec
from gputui.engine.text import pluralize


def devices_to_size_for(
    request: Request, available: list[Device], current: Sequence[Device] = ()
) -> list[Device]:
    """Return the weakest towers that an elastic run may come to, whatever is `available` now."""
    return choice.resolve(request, current).weakest_devices if request.max_towers else available


def fit(
    request: Request, spec: RunSpec, current: Sequence[Device] = ()
) -> tuple[Request, list[str]]:
    """Return the request with as much of its range as the run can use, and notices of the rest.

    Raises InputError if the run cannot be elastic, or cannot work at its minimum.
    """
    if not request.max_towers:
        return request, []
    spec.task.check_elastic(spec.config)
    requirement = choice.resolve(request, current)
    fewest, weakest = requirement.count, requirement.weakest_devices
    spec.check(weakest)
    given = f"--towers {fewest}..{request.max_towers}"
    if not requirement.maximum:
        stays = f"so the run stays on {pluralize(fewest, 'CPU tower')}"
        notice = f"warning: {given} borrows only GPUs, {stays}"
        return replace(request, towers=fewest, max_towers=None), [notice]

    most, obstacle = request.max_towers, None
    while most > fewest and (error := _obstacle(spec, weakest[0], most)):
        most, obstacle = most - 1, error
    notices = []
    if requirement.maximum < request.max_towers and requirement.maximum <= most:
        usable = pluralize(requirement.maximum, "GPU")
        notices = [f"warning: {given} stops at {requirement.maximum}: it can use {usable} here"]
    elif obstacle:
        notices = [f"warning: {given} stops at {most}: {obstacle}"]
    return replace(request, towers=fewest, max_towers=most if most > fewest else None), notices


def check_change(request: Request, spec: RunSpec, devices: Sequence[Device]) -> None:
    """Raise InputError unless an elastic run's new `spec` works at both ends of its range."""
    if not (request.max_towers and devices):
        return
    fewest = request.towers or 1
    weakest = min(devices, key=lambda card: card.memory or 0)
    try:
        spec.task.check_elastic(spec.config)
        for count in (fewest, request.max_towers):
            spec.check([weakest] * count)
    except InputError as error:
        raise InputError(
            f"the run has --towers {fewest}..{request.max_towers}, which `gputui resume --towers` "
            f"changes: {error}"
        ) from None


def _obstacle(spec: RunSpec, card: Device, count: int) -> InputError | None:
    try:
        spec.check([card] * count)
    except InputError as error:
        return error
    return None
