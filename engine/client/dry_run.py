"""`check`: what a run would be like, without starting one."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client import run_request
from gputui.engine.client.placement import as_set, at_once, place
from gputui.engine.client.query_process import ask
from gputui.engine.devices import choice
from gputui.engine.errors import wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.io.report import DataReport
from gputui.engine.queries import Trial, Tried
from gputui.engine.run_spec import RunSpec


@dataclass(frozen=True)
class Report:
    task: str
    data: DataReport
    model: Tried | None
    """What one step showed, if one was taken."""


async def check(
    settings: Mapping[str, Any],
    *,
    config: str | Path | None = None,
    devices: choice.Request | None = None,
    step: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Report on the data that these keys name. The keys also select the task.

    One `step` is taken too: by default, if any `model` key is set.
    """
    wish = run_request.for_any_command(await run_request.read_settings(config, settings))
    if step is None:
        step = any(key.startswith("model.") for key in wish.values)
    if step:
        wish.task.require("trial_step")
    request = as_set(devices or choice.Request(), wish.task, wish.values)
    notices = wish.notices
    towers = await asyncio.to_thread(at_once, request) if request.queue else []
    if step and request.queue and not towers:
        step, notices = False, [*notices, "no step was taken, as the devices are not free yet"]
    try:
        towers = towers or await asyncio.to_thread(place, request)
    except choice.DevicesBusy:
        if step:
            raise
        # Busy cards can still say what the defaults would be.
        towers = choice.resolve(request).weakest_devices
    spec = await run_cancellable(partial(wish.prepare, towers), on_progress)
    found = await asyncio.to_thread(report_on_data, spec, len(towers))
    found.warnings.extend(notices)
    tried = None
    if step:
        answer = await ask(Trial(spec, towers))
        tried = answer.tried
        found.warnings.extend(answer.notices)
    return Report(wish.task.name, found, tried)


def report_on_data(spec: RunSpec, towers: int) -> DataReport:
    """Report on data that is in the cache. Large data is sampled, to bound time and memory."""
    report = DataReport()
    for stored in spec.data.stored:
        report.add_notices(stored.notices)
    with wrap_os_errors("cannot check the data"):
        spec.task.report_on_data(report, spec, towers)
    report.lines.sort(key=lambda line: line[0] == "note")
    return report
