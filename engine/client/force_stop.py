"""`stop --force`: kills a worker that no longer answers."""

import asyncio
import contextlib
import socket

import psutil

from gputui.engine.client.commands import POLL_SECONDS, Reply
from gputui.engine.errors import InputError, NoAnswer
from gputui.engine.events import Ended
from gputui.engine.runs import launch, status
from gputui.engine.runs.folder import RunFolder

_KILL_TIMEOUT_SECONDS = 30


async def kill(folder: RunFolder, timeout: float | None) -> Reply:
    """Kill the run's worker, wait for its lock, and record the run as stopped."""
    current = folder.status()
    if not current.live:
        return Reply(current.step, f"already {current.state}")
    if current.host != socket.gethostname() and folder.has_writer:
        raise InputError(f"{current.name} is {current.state} on {current.host}: kill it from there")
    # The heartbeat's pid may have been reused, so find the worker by its command line.
    for process in psutil.process_iter(["cmdline"]):
        if launch.is_worker_of(process.info["cmdline"] or [], folder):
            with contextlib.suppress(psutil.Error):
                process.kill()
    try:
        async with asyncio.timeout(_KILL_TIMEOUT_SECONDS if timeout is None else timeout):
            while not (lock := folder.take_lock()):
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise NoAnswer(
            f"{current.name}'s worker does not die, so it is stuck in the kernel: "
            "look at `dmesg` for a fault of the GPU or of the file system"
        ) from None
    with lock:
        saved = folder.checkpoints.latest()
        step = saved.step if saved else 0
        reason = "killed on request"
        if not folder.first_spec().task.traits.own_checkpoints:
            reason += f"; a resume goes on from step {step}"
        folder.append_to_journal([], Ended(state="stopped", reason=reason, step=current.step))
        status.update(folder.heartbeat, state="stopped", reason=reason)
    return Reply(current.step, reason)
