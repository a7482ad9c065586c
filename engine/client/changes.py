"""Turning `set`, `reload` and `resume` into checked changes.

Data is prepared here, in the caller's process, so that training never waits for it.
"""

import asyncio
from functools import partial
from typing import Literal

from gputui.engine.client import orders
from gputui.engine.client.orders import Patience, Reply
from gputui.engine.client.placing import as_set, place, turn
from gputui.engine.client.preparing import prepare
from gputui.engine.config import document, keys
from gputui.engine.data import code
from gputui.engine.data.cache import OnProgress
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.jobs import ROLLED_BACK_TO
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, Flow


def plan(
    folder: RunFolder,
    verb: Literal["set", "reload", "resume"],
    values: keys.Values,
    devices: list[Device] | None,
    on_progress: OnProgress,
) -> Change:
    """A change that the worker will accept. Raises InputError if it would not."""
    setup = folder.setup()
    if verb == "reload":
        values = keys.differences(setup.config, document.read(folder.config))
    elif values:
        document.check_syntax(folder.config)
    revised = setup.revise(values)
    if verb == "reload" or revised.config.data != setup.config.data:
        folder.offer_data(setup.data)
        try:
            data = setup.data.reread(revised.config, on_progress)
        except InputError as error:
            other_way = " (`gputui set` changes keys without reading the data)"
            raise InputError(f"{error}{other_way if verb == 'reload' and values else ''}") from None
        revised = setup.revise(values, data)
    revised.check(devices or folder.devices())
    if verb == "resume" or revised.data == setup.data:
        folder.link_data(revised.data)
    # After a failure, an edit to the code is most likely its cure.
    mended = verb == "resume" and folder.status().state == "failed" and code.edited(setup.code)
    recorded = setup.code
    if verb == "reload" or mended:
        recorded = code.record(revised.config, setup.code)
    elif revised.config.train.hooks != setup.config.train.hooks:
        recorded = code.record(revised.config, setup.code, same_model=True)
    new_data = None if revised.data == setup.data else revised.data
    return Change(verb, values, new_data, devices, None if recorded == setup.code else recorded)


async def resume(
    folder: RunFolder,
    values: keys.Values,
    request: Request,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply:
    patience, request = Patience(folder, timeout), as_set(request, values)
    while True:
        status, attended = folder.status(), folder.has_writer
        if status.state == "done" and not (values or folder.inbox.changes() or _rewound(folder)):
            advice = "; to go on, raise train.epochs or train.steps" * (status.task != "kmeans")
            return Reply(status.step, f"already done{advice}")
        if not attended:
            devices = await asyncio.to_thread(place, request, folder)
            order = await prepare(partial(plan, folder, "resume", values, devices), on_progress)
            if reply := _start_worker(folder, order, request):
                return reply
        elif status.live:
            moved = await asyncio.to_thread(_new_devices, folder, request)
            if values or moved:
                order = await prepare(partial(plan, folder, "resume", values, moved), on_progress)
                await orders.change(folder, order, timeout)
                values = {}
            if reply := await orders.steer(folder, Flow("resume"), timeout):
                return reply
        await patience.wait()


def _rewound(folder: RunFolder) -> bool:
    """It has been rolled back, and no worker has scored the weights yet."""
    latest = folder.checkpoints.resumable()[:1]
    return any(found.manifest.state.get(ROLLED_BACK_TO) is not None for found in latest)


def _new_devices(folder: RunFolder, request: Request) -> list[Device] | None:
    if request == Request():
        return None
    devices = place(request, folder, held=True)
    return None if devices == folder.devices() else devices


def _start_worker(folder: RunFolder, order: Change, request: Request) -> Reply | None:
    """None if another writer got there first."""
    lock = folder.take_lock()
    if lock is None:
        return None
    with lock, turn():
        devices = place(request, folder)
        if order.values or order.code is not None:
            folder.record(Change("resume", order.values, order.data, code=order.code))
        saved = folder.checkpoints.resumable()
        launch.spawn(folder, lock, devices)
    labels = ", ".join(device.label for device in devices)
    return Reply(saved[0].step if saved else 0, f"resuming on {labels}")
