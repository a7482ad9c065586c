"""Turning `set`, `reload` and `resume` into checked changes.

Data is prepared here, in the caller's process, so that training never waits for it.
"""

import asyncio
from typing import Literal

from gputui.engine.client import orders
from gputui.engine.client.orders import Patience, Reply
from gputui.engine.client.placing import place
from gputui.engine.config import document, keys
from gputui.engine.data.corpus import OnProgress
from gputui.engine.data.texts import Texts
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, Flow


def plan(
    folder: RunFolder,
    verb: Literal["set", "reload", "resume"],
    values: keys.Values,
    on_progress: OnProgress | None,
    devices: list[Device] | None = None,
) -> Change:
    """A change that the worker will accept. Raises InputError if it would not."""
    setup = folder.setup()
    if verb == "reload":
        values = keys.differences(setup.config, document.read(folder.config))
    elif values:
        document.check_syntax(folder.config)
    revised = setup.revise(values)
    if verb == "reload" or revised.config.data != setup.config.data:
        data = Texts.prepare(revised.config.data, on_progress, before=setup.data)
        revised = setup.revise(values, data)
    revised.check(len(devices or folder.devices()))
    if verb == "resume" or revised.data == setup.data:
        folder.link_data(revised.data)
    return Change(verb, values, None if revised.data == setup.data else revised.data, devices)


async def resume(
    folder: RunFolder,
    values: keys.Values,
    request: Request,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply:
    patience = Patience(folder, timeout)
    while True:
        if not folder.has_writer:
            reply = await asyncio.to_thread(_restart, folder, values, request, on_progress)
            if reply:
                await orders.worker_arrival(folder)
                return reply
        elif folder.status().live:
            moved = await asyncio.to_thread(_new_devices, folder, request)
            if values or moved:
                order = await asyncio.to_thread(plan, folder, "resume", values, on_progress, moved)
                await orders.change(folder, order, timeout)
                values = {}
            if reply := await orders.steer(folder, Flow("resume"), timeout):
                return reply
        await patience.wait()


def _new_devices(folder: RunFolder, request: Request) -> list[Device] | None:
    if request == Request():
        return None
    devices = place(request, folder, held=True)
    return None if devices == folder.devices() else devices


def _restart(
    folder: RunFolder, values: keys.Values, request: Request, on_progress: OnProgress | None
) -> Reply | None:
    """Start a worker. None if another writer got there first."""
    status = folder.status()
    if status.state == "done" and not (values or folder.inbox.changes()):
        hint = "to go on, set a higher train.epochs or train.steps"
        return Reply(status.step, f"already done ({status.reason}); {hint}")
    devices = place(request, folder)
    order = plan(folder, "resume", values, on_progress, devices)
    lock = folder.take_lock()
    if lock is None:
        return None
    with lock:
        if values:
            folder.inbox.put(Change("resume", values, order.data))
            folder.write_settings(values)
        launch.spawn(folder, lock, devices)
    saved = folder.checkpoints.resumable()
    labels = ", ".join(device.label for device in devices)
    return Reply(saved[0].step if saved else 0, f"resuming on {labels}")
