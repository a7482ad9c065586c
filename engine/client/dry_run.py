"""`check`: reports what a run would be like, without starting one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gputui.engine.client import run_request, tower_range
from gputui.engine.client.code_check import prepare_new_run
from gputui.engine.client.placement import available_now, request_for_task
from gputui.engine.client.query_process import ask
from gputui.engine.devices import choice, shares
from gputui.engine.devices.device import Device
from gputui.engine.errors import wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.report import FIRST_RECORD, DataReport
from gputui.engine.queries import Trial, Tried
from gputui.engine.run_spec import RunSpec


@dataclass(frozen=True)
class Report:
    """What `check` found out about the data and the model of a run of `task`."""

    task: str
    data: DataReport
    model: Tried | None
    """The results of the trial step, or None if no step was taken."""


async def check(
    settings: Mapping[str, Any],
    *,
    config: str | Path | None = None,
    devices: choice.Request | None = None,
    step: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    """Report on the data that `settings` and the `config` file name. They also select the task.

    With `step`, one training step is taken too. By default it is taken if any `model` key is set.
    Raises InputError on bad input, or if a step needs devices that are busy or cannot work.
    """
    requested = run_request.for_any_command(await run_request.read_settings(config, settings))
    if step is None:
        step = any(key.startswith("model.") for key in requested.values)
    if step:
        requested.task.require("trial_step")
    request = request_for_task(devices or choice.Request(), requested.task, requested.values)
    notices = requested.notices
    try:
        await asyncio.to_thread(choice.resolve, request)
    except choice.DevicesUnusable as error:
        if step:
            raise
        request, notices = replace(request, library=None), [*notices, str(error)]
    towers = []
    try:
        towers = await asyncio.to_thread(available_now, request)
    except choice.DevicesBusy:
        if step:
            raise
    if step and not towers:
        step, notices = False, [*notices, "no step was taken, as the devices are not free yet"]
    # Busy GPUs are good enough for sizing the defaults.
    towers = towers or choice.resolve(request).weakest_devices
    idle, towers = towers, await asyncio.to_thread(tower_range.devices_to_size_for, request, towers)
    spec, taken = await prepare_new_run(requested, towers, on_progress)
    _, warnings = await asyncio.to_thread(tower_range.fit, request, spec)
    if request.yields:
        warnings += await asyncio.to_thread(spec.task.check_yielding, spec.config)
    notices = [*notices, *(text.removeprefix("warning: ") for text in warnings)]
    data_report = await asyncio.to_thread(report_on_data, spec, len(towers))
    spec.task.report_on_memory(data_report, spec, towers)
    data_report.warnings.extend([*notices, *shares.notices(request.memory, towers)])
    for notice in taken:
        data_report.add_line("note", notice)
    tried = None
    if step:
        answer = await ask(Trial(spec, idle[: len(towers)]))
        tried = answer.tried
        data_report.warnings.extend(answer.notices)
    return Report(requested.task.name, data_report, tried)


def start_notices(spec: RunSpec, towers: Sequence[Device]) -> list[str]:
    """Return the first record as it was read, and those warnings of `check` that cost little."""
    report = report_on_data(spec, len(towers), quick=True)
    spec.task.report_on_memory(report, spec, towers)
    journalled = {notice for stored in spec.data.stored for notice in stored.notices}
    first = [f"{label}: {text}" for label, text in report.lines if label == FIRST_RECORD]
    return [*first, *(f"warning: {text}" for text in report.warnings if text not in journalled)]


def report_on_data(spec: RunSpec, towers: int, *, quick: bool = False) -> DataReport:
    """Report on data that is in the cache. Large data is sampled, to bound time and memory."""
    report = DataReport(quick=quick)
    for stored in spec.data.stored:
        report.add_notices(stored.notices)
    with wrap_os_errors("cannot check the data"):
        spec.task.report_on_data(report, spec, towers)
    report.lines.sort(key=lambda line: line[0] == "note")
    return report
