"""`resume_all`: puts back the runs and sweeps that were cut off when this machine went down."""

import asyncio
import contextlib
import fcntl
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from gputui.engine import files
from gputui.engine.client import interrupted
from gputui.engine.client.commands import POLL_SECONDS
from gputui.engine.client.interrupted import Interrupted
from gputui.engine.client.placement import request_for_task
from gputui.engine.client.sweep import Sweep
from gputui.engine.devices import claims
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, describe_os_error
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.status import State
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.text import listing, printable

_SWEEP_SECONDS = 30.0
"""The longest that those behind a sweep wait for it to put its trials back."""


@dataclass(frozen=True)
class PutBack:
    """What became of one run or sweep. `text` says what was done, or why it could not be."""

    name: str
    was: State
    ok: bool
    text: str

    def __str__(self) -> str:
        return f"{self.name} (was {self.was}): {self.text}"


async def resume_all(*, dry_run: bool = False) -> AsyncIterator[PutBack]:
    """Put back what was running, paused or queued on this host when it went down, in order.

    It yields a result for each, and goes on past one that cannot resume. With `dry_run`, it only
    says what it would do.
    """
    async with _one_at_a_time():
        for one in await asyncio.to_thread(interrupted.find):
            try:
                if isinstance(one.folder, SweepFolder):
                    ok, text = True, await _resume_sweep(one, one.folder, dry_run)
                else:
                    ok, text = True, _resume_run(one, one.folder, dry_run)
            except GputuiError as error:
                ok, text = False, str(error)
            except OSError as error:
                ok, text = False, describe_os_error(error)
            yield PutBack(printable(one.folder.name), one.was, ok, text)


@contextlib.asynccontextmanager
async def _one_at_a_time() -> AsyncIterator[None]:
    with (files.make_private_folder(files.home()) / ".resume-all").open("ab") as file:
        while not files.try_lock(file.fileno(), fcntl.LOCK_EX):
            await asyncio.sleep(POLL_SECONDS)
        yield


def _resume_run(one: Interrupted, folder: RunFolder, dry_run: bool) -> str:
    request, devices, status = folder.request(), folder.devices(), folder.status()
    resume = ["gputui", "resume", folder.name]
    if request.cluster or len(status.devices) > len(devices):
        raise InputError(f"it ran on several hosts: `{shlex.join(resume)} --cluster` on each")
    if _starts_again(folder) and status.controls.get("resume") != "":
        raise InputError(
            f"it cannot resume: `{shlex.join(resume)}` would run it again from its beginning"
        )
    notes = "; it comes back paused" * (one.was == "paused")
    notes += "; it had saved nothing yet, and starts from its beginning" * _starts_again(folder)
    if dry_run:
        return f"would be put back{notes}"
    return _start_worker(folder, request, one.was) + notes


def _start_worker(folder: RunFolder, request: Request, was: State) -> str:
    current = folder.devices()
    request = request_for_task(request, folder.first_spec().task, {})
    if not request.max_towers:  # it may have been moved since it asked
        request = replace(request, towers=None)
    # Runs that shared the CPU would wait for each other in the queue.
    shared_cpu = was != "queued" and bool(current) and current[0].kind == "cpu"
    asked = replace(request, queue=bool(request.yields) or not shared_cpu)
    if request.max_towers and was != "queued":  # it must leave the next runs their cards
        asked = replace(asked, max_towers=max(len(current), request.towers or 1))
    if (lock := folder.take_lock()) is None:
        return "it has been resumed meanwhile"
    with lock:
        devices, claim = claims.reserve(asked, current)
        with claim:
            launch.spawn(folder, lock, devices, claim, request=request, paused=was == "paused")
            if claim.ticket:
                return f"queued, and waiting for {claims.queued_for(claim)}"
    return "resuming on " + ", ".join(device.label for device in devices)


def _starts_again(folder: RunFolder) -> bool:
    """Whether the run has begun, and a resume would do all its work again."""
    saved, spec = folder.checkpoints.latest(), folder.spec()
    return saved is not None and not spec.task.can_resume_from(spec.config, saved.manifest.state)


async def _resume_sweep(one: Interrupted, folder: SweepFolder, dry_run: bool) -> str:
    again = [printable(trial.name) for trial in one.trials if _starts_again(trial)]
    notes = "; it comes back paused" * (one.was == "paused")
    if again:
        notes += f"; these trials start from their beginning: {listing(again)}"
    if dry_run:
        return f"would be put back{notes}"
    sweep = Sweep(folder)
    if one.was == "paused":
        await sweep.resume(paused=True)
        return f"put back{notes}"
    text = await sweep.resume()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SWEEP_SECONDS):
            while not await _has_its_places(sweep, max(len(one.trials), 1)):
                await asyncio.sleep(POLL_SECONDS)
    if (status := await sweep.status()).state == "failed":
        raise GputuiError(status.reason)
    return f"{text}{notes}"


async def _has_its_places(sweep: Sweep, count: int) -> bool:
    """Whether the sweep has that many trials going again, or one that waits in the queue."""
    status = await sweep.status()
    live = [trial for trial in status.trials if trial.live]
    return not status.live or len(live) >= count or any(t.state == "queued" for t in live)
