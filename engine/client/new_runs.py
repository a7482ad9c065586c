"""Starts new runs. Everything that can be refused is checked before a run's folder exists."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gputui.engine import tasks
from gputui.engine.client import run_request, tower_range
from gputui.engine.client.code_check import prepare_new_run
from gputui.engine.client.dry_run import start_notices
from gputui.engine.client.placement import (
    Offer,
    chief_membership,
    list_offers,
    preview_devices,
    request_for_task,
)
from gputui.engine.client.run import Run
from gputui.engine.devices import claims, shares
from gputui.engine.devices.choice import Request
from gputui.engine.devices.compatibility import GpuLibrary
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.names import check_name


async def start(
    task: str,
    *,
    name: str | None = None,
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> Run:
    """Start a run of the named task, on the data that its keys name. The rest is as for `train`."""
    values = await run_request.read_settings(config, settings)
    return await start_request(
        run_request.for_task(tasks.get(task), values), name, devices, on_progress
    )


async def start_request(
    requested: run_request.RunRequest,
    name: str | None,
    devices: Request | None,
    on_progress: OnProgress | None,
) -> Run:
    """Prepare the data, claim devices, make the run's folder and spawn its worker."""
    if name is not None:
        check_name(name)
    request = request_for_task(devices or Request(), requested.task, requested.values)
    chief_membership(request)  # refuse now, not after a long preparation
    towers = await asyncio.to_thread(preview_devices, request)
    towers = await asyncio.to_thread(tower_range.devices_to_size_for, request, towers)
    spec, taken = await prepare_new_run(requested, towers, on_progress, queued=request.queue)
    request, of_range = await asyncio.to_thread(tower_range.fit, request, spec)
    taken += of_range
    if request.yields:
        taken += await asyncio.to_thread(spec.task.check_yielding, spec.config)
    notices = [*requested.notices, *await asyncio.to_thread(start_notices, spec, towers), *taken]
    notices += shares.notices(request.memory, towers)
    member = chief_membership(request, towers, spec)
    base_name = name or spec.task.default_name(spec.config)
    # Nothing is awaited from here on, so a caller that is cancelled never leaves a run behind.
    with wrap_os_errors("cannot make the run"):
        towers, claim = claims.reserve(request)
        creation = RunFolder.create(base_name, spec, exact=name is not None, notices=notices)
        with claim, creation as (folder, lock):
            launch.spawn(folder, lock, towers, claim, member, request=request)
    return Run(folder)


async def cards() -> list[Offer]:
    """Return the GPUs that a run could be given, and whether each is free."""
    return await asyncio.to_thread(list_offers)


async def gpus_ready(count: int, library: GpuLibrary = "TensorFlow") -> bool:
    """Whether this many GPUs are idle, and can work with the library as it is installed."""
    try:
        devices = await asyncio.to_thread(preview_devices, Request(towers=count, library=library))
    except InputError:
        return False
    return devices[0].kind == "gpu"
