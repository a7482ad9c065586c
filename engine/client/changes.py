"""Turning `set`, `reload`, `resume` and `move` into checked changes.

Data is prepared here, in the caller's process, so that training never waits for it.
"""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Literal

from gputui.engine.client import commands
from gputui.engine.client.commands import Patience, Reply
from gputui.engine.client.placement import as_set, offers, place, seat
from gputui.engine.config import document, keys
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import user_code
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.runs import launch
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand


def plan(
    folder: RunFolder,
    verb: Literal["set", "reload", "resume", "move"],
    values: keys.Values,
    devices: list[Device] | None,
    on_progress: OnProgress,
) -> Change:
    """A change that the worker will accept. Raises InputError if it would not."""
    spec = folder.spec()
    if verb == "reload":
        # What someone has just set is not in the file yet, and its old value there is no edit.
        coming = {key for c in folder.inbox.changes() if not c.written for key in c.values}
        edits = keys.differences(spec.config, document.read(folder.config))
        values = {key: value for key, value in edits.items() if key not in coming}
    elif values:
        document.check_syntax(folder.config)
    revised = spec.revise(values)
    if verb == "reload" or revised.config.data != spec.config.data:
        folder.restore_to_cache(spec.data)
        try:
            data = spec.data.reread(revised.config, on_progress)
        except InputError as error:
            other_way = " (`gputui set` changes keys without reading the data)"
            raise InputError(f"{error}{other_way if verb == 'reload' and values else ''}") from None
        revised = spec.revise(values, data)
    revised.check(devices or folder.devices())
    if verb == "resume" or revised.data == spec.data:
        folder.link_data(revised.data)
    # After a failure, an edit to the code is most likely its cure.
    mended = (
        verb == "resume" and folder.status().state == "failed" and user_code.edited_files(spec.code)
    )
    if verb == "reload" or mended:
        recorded = spec.task.record_code(revised.config, spec.code)
    else:
        recorded = spec.task.revise_code(spec, revised.config)
    new_data = None if revised.data == spec.data else revised.data
    return Change(verb, values, new_data, devices, None if recorded == spec.code else recorded)


async def resume(
    folder: RunFolder,
    values: keys.Values,
    request: Request,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply:
    task = folder.first_spec().task
    patience, request = Patience(folder, timeout), as_set(request, task, values)
    names_devices = replace(request, queue=False, cluster=False) != Request()
    while True:
        status, attended = folder.status(), folder.has_writer
        if status.state == "done" and not (values or folder.inbox.changes() or _rewound(folder)):
            advice = (
                "; to go on, raise train.epochs or train.steps" if task.traits.known_end else ""
            )
            return Reply(status.step, f"already done{advice}")
        if not attended or (status.state == "queued" and names_devices):
            devices = await asyncio.to_thread(place, request, folder.devices())
            order = await run_cancellable(
                partial(plan, folder, "resume", values, devices), on_progress
            )
            if attended:  # it leaves the queue, now that the new request is known to be sound
                await commands.steer(folder, ControlCommand("stop"), timeout)
            elif reply := _start_worker(folder, order, request):
                return reply
        elif status.live and request.cluster:
            raise InputError(
                f"{folder.name} is {status.state} on {status.host}: leave out --cluster to let it "
                "go on, or stop it before it takes other hosts"
            )
        elif status.live:
            moved = None
            if names_devices:
                moved = await _move(folder, "resume", values, request, timeout, on_progress)
            if values and not moved:
                order = await run_cancellable(
                    partial(plan, folder, "resume", values, None), on_progress
                )
                await commands.change(folder, order, timeout)
            values = {}
            if moved:
                return moved
            if reply := await commands.steer(folder, ControlCommand("resume"), timeout):
                return reply
        await patience.wait()


async def move(folder: RunFolder, request: Request, timeout: float | None) -> Reply:
    status = folder.status()
    if status.state == "queued":
        return await resume(folder, {}, request, timeout, None)
    if not status.live:
        raise InputError(f"{folder.name} is {status.state}: resume it on those devices")
    reply = await _move(folder, "move", {}, request, timeout, None)
    return reply or Reply(status.step, f"already on {', '.join(status.devices)}")


async def _move(
    folder: RunFolder,
    verb: Literal["resume", "move"],
    values: keys.Values,
    request: Request,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply | None:
    """None if the run is on those devices already."""
    current = folder.devices()
    if request.queue and request.gpus:  # named cards are wanted only if they are free
        named = set(place(request)) - set(current)
        if busy := [o.device.label for o in offers() if o.device in named and not o.free]:
            raise InputError(f"{', '.join(busy)} in use: stop the run to queue for that")
    with wrap_os_errors("cannot claim the devices"):
        devices, claim = claims.reserve(replace(request, queue=False), current, holds_current=True)
    with claim:  # until the worker has its own
        if devices == current:
            return None
        order = await run_cancellable(partial(plan, folder, verb, values, devices), on_progress)
        return await commands.change(folder, order, timeout)


def _rewound(folder: RunFolder) -> bool:
    """It has been given other weights, and no worker has taken them up yet."""
    saved = folder.checkpoints.latest()
    return saved is not None and saved.label.startswith(ROLLBACK_LABEL)


def _start_worker(folder: RunFolder, order: Change, request: Request) -> Reply | None:
    """None if another writer got there first."""
    lock = folder.take_lock()
    if lock is None:
        return None
    with lock:
        devices, claim = claims.reserve(request, folder.devices())
        with claim:
            member = seat(request, devices, folder.spec())
            if order.values or order.code is not None:
                folder.record_change(Change("resume", order.values, order.data, code=order.code))
            saved = folder.checkpoints.latest()
            launch.spawn(folder, lock, devices, claim, member)
            text = "resuming on " + ", ".join(device.label for device in devices)
            text += f", and on {member.size - 1} more of the cluster's hosts" if member else ""
            if claim.ticket:
                text = f"queued, and waiting for {claims.queued_for(claim)}"
    return Reply(saved.step if saved else 0, text)
