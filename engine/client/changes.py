"""Turns `set`, `reload`, `resume` and `move` into checked changes, and delivers them.

Data is prepared here, in the caller's process, so that training never waits for it.
"""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Literal

import msgspec

from gputui.engine.client import commands, tower_range
from gputui.engine.client.code_check import check_code
from gputui.engine.client.commands import Poller, Reply
from gputui.engine.client.placement import (
    cards_in_the_way,
    chief_membership,
    preview_devices,
    request_for_task,
    wait_for_recalls,
)
from gputui.engine.config import document, keys
from gputui.engine.devices import claims, shares
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.devices.request_text import describe_new_terms
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import user_code
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.run_spec import RunSpec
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
    """Build a change that the worker will accept. Raises InputError if it would refuse it."""
    spec = folder.spec()
    if verb == "reload":
        values = folder.edited_values()
    elif values:
        document.check_syntax(folder.config)
    revised = spec.revise(values)
    revised.config.check_given(values)
    if verb == "reload" or revised.config.data != spec.config.data:
        folder.restore_to_cache(spec.data)
        try:
            data = spec.data.reread(revised.config, on_progress)
        except InputError as error:
            hint = " (`gputui set` changes keys without reading the data)"
            raise InputError(f"{error}{hint if verb == 'reload' and values else ''}") from None
        revised = spec.revise(values, data)
    revised.check(devices or folder.devices())
    if devices is None:
        tower_range.check_change(folder.request(), revised, folder.devices())
    spec.task.check_new_values(revised, values)
    if verb == "resume" or revised.data == spec.data:
        folder.link_data(revised.data)
    # After a failure, an edit to the user's code is most likely the fix for it, so take it up.
    code_fixed = (
        verb == "resume" and folder.status().state == "failed" and user_code.edited_files(spec.code)
    )
    if verb == "reload" or code_fixed:
        recorded = spec.task.record_code(revised.config, spec.code)
    else:
        recorded = spec.task.revise_code(spec, revised.config)
    new_data = None if revised.data == spec.data else revised.data
    return Change(verb, values, new_data, devices, None if recorded == spec.code else recorded)


async def change_settings(
    folder: RunFolder,
    verb: Literal["set", "reload"],
    values: keys.Values,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply:
    """Check a change, and have the run's worker, or its next one, apply it."""
    change = await run_cancellable(partial(plan, folder, verb, values, None), on_progress)
    # Only a user's model can say which metrics it has.
    queued = folder.status().state == "queued"
    if "gate.metric" in change.values or (change.code and queued):
        await _check_code_after(folder, change, queued=queued)
    return await commands.send_change(folder, change, timeout)


def _spec_after(folder: RunFolder, change: Change) -> RunSpec:
    return folder.spec().revise(change.values, change.data, change.code)


async def _check_code_after(folder: RunFolder, change: Change, *, queued: bool) -> None:
    """Try the code that the run will have after this change."""
    spec = _spec_after(folder, change)
    if spec.code:
        await asyncio.to_thread(folder.restore_to_cache, spec.data)
        spec = msgspec.structs.replace(spec, initial=None)  # it may have left the cache
        await check_code(spec, queued=queued)


async def resume(
    folder: RunFolder,
    values: keys.Values,
    request: Request,
    timeout: float | None,
    on_progress: OnProgress | None,
) -> Reply:
    """Make the run go on: start a worker if it has none, or else unpause the one that it has."""
    task = folder.first_spec().task
    poller, request = Poller(folder, timeout), request_for_task(request, task, values)
    names_devices, earlier = request.names_devices, folder.request()
    request = request_for_task(request.following(earlier), task, values)
    changes_terms = bool(describe_new_terms(earlier, request))
    if request.yields:
        await asyncio.to_thread(task.check_yielding, folder.spec().revise(values).config)
    while True:
        status, has_writer = folder.status(), folder.has_writer
        if status.state == "done" and not (
            values or folder.inbox.changes() or _has_unused_rollback(folder)
        ):
            limit = "train.minutes" if status.budget else "train.epochs or train.steps"
            advice = f"; to go on, raise {limit}" if task.traits.known_end else ""
            return Reply(status.step, f"already done{advice}")
        if not has_writer or (status.state == "queued" and (names_devices or changes_terms)):
            current = folder.devices()
            devices = await asyncio.to_thread(preview_devices, request, current)
            devices = tower_range.devices_to_size_for(request, devices, current)
            change = await run_cancellable(
                partial(plan, folder, "resume", values, devices), on_progress
            )
            fitted, notices = tower_range.fit(request, _spec_after(folder, change), current)
            if request.queue or "gate.metric" in change.values:
                await _check_code_after(folder, change, queued=request.queue)
            if has_writer:  # leave the queue, now that the new request is known to be valid
                await commands.steer(folder, ControlCommand("stop"), timeout)
            elif reply := _start_worker(folder, change, fitted, notices):
                return reply
        elif status.live and request.cluster:
            raise InputError(
                f"{folder.name} is {status.state} on {status.host}: leave out --cluster to let it "
                "go on, or stop it before it takes other hosts"
            )
        elif status.live:
            moved, current = None, folder.devices()
            if names_devices or changes_terms:
                moved = await _move(folder, "resume", values, request, timeout, on_progress)
            if values and not moved:
                change = await run_cancellable(
                    partial(plan, folder, "resume", values, None), on_progress
                )
                if "gate.metric" in change.values:
                    await _check_code_after(folder, change, queued=False)
                await commands.send_change(folder, change, timeout)
            values = {}
            if moved and folder.devices() != current:  # its new worker is not paused
                return moved
            if reply := await commands.steer(folder, ControlCommand("resume"), timeout):
                return moved or reply
        await poller.wait()


async def move(folder: RunFolder, request: Request, timeout: float | None) -> Reply:
    """Move a live run to other devices, or queue a queued run for them instead."""
    status = folder.status()
    if status.state == "queued":
        return await resume(folder, {}, request, timeout, None)
    if not status.live:
        raise InputError(f"{folder.name} is {status.state}: resume it on those devices")
    request = request_for_task(request, folder.first_spec().task, {}).following(folder.request())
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
    """Claim the devices and send the change. Returns None if the run has all that it asks for."""
    current = folder.devices()
    if request.max_towers and folder.status().sweep:
        raise InputError(f"{folder.name} is a sweep's trial, which takes no range of towers")
    request, notices = tower_range.fit(request, folder.spec().revise(values), current)
    terms = describe_new_terms(folder.request(), request)
    if request.queue and request.gpus:  # a live run cannot queue, so the GPUs must be at hand
        held = {card.uuid for card in current}
        new = [card for card in preview_devices(request) if card.uuid not in held]
        if busy := [card.label for card in cards_in_the_way(new, request)]:
            raise InputError(f"{', '.join(busy)} in use: stop the run to queue for that")
    with wrap_os_errors("cannot claim the devices"):
        devices, claim = claims.reserve(replace(request, queue=False), current, holds_current=True)
    with claim:  # held until the worker has claimed the devices itself
        if devices == current and not (terms or notices):
            return None
        change = msgspec.structs.replace(
            await run_cancellable(partial(plan, folder, verb, values, devices), on_progress),
            devices=None if devices == current else devices,
            request=request,
            terms="; ".join(filter(None, [terms, *notices])),
        )
        if request.gpus and claim.keys:  # naming a borrowed card recalls it
            await wait_for_recalls(claim)
        reply = await commands.send_change(folder, change, timeout)
    if describe_new_terms(folder.request(), request) and folder.status().live:
        raise InputError(
            f"{folder.name} was started by an earlier gputui, which cannot share in this way: "
            "stop it, and resume it with these flags"
        )
    return reply


def _has_unused_rollback(folder: RunFolder) -> bool:
    """Whether the latest checkpoint came from a rollback that no worker has gone on from yet."""
    saved = folder.checkpoints.latest()
    return saved is not None and saved.label.startswith(ROLLBACK_LABEL)


def _start_worker(
    folder: RunFolder, change: Change, request: Request, notices: list[str]
) -> Reply | None:
    """Record the change and spawn a worker. Returns None if another writer took the lock first."""
    lock = folder.take_lock()
    if lock is None:
        return None
    with lock:
        devices, claim = claims.reserve(request, folder.devices())
        with claim:
            member = chief_membership(request, devices, folder.spec())
            if change.values or change.code is not None:
                folder.record_change(Change("resume", change.values, change.data, code=change.code))
            saved = folder.checkpoints.latest()
            terms = describe_new_terms(folder.request(), request)
            notices = [*notices, *claim.take_warnings()]
            if logged := [*notices, *shares.notices(request.memory, devices)]:
                folder.append_to_journal(logged)
            launch.spawn(folder, lock, devices, claim, member, request=request)
            text = "resuming on " + ", ".join(device.label for device in devices)
            if member:
                text += f", and on {member.size - 1} more of the cluster's hosts"
            if claim.ticket:
                text = f"queued, and waiting for {claims.queued_for(claim)}"
    return Reply(saved.step if saved else 0, "; ".join(filter(None, [text, terms, *notices])))
