"""Tries the user's code before a run exists or joins the queue, so that it does not fail later."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gputui.engine.client.query_process import ask
from gputui.engine.client.run_request import RunRequest
from gputui.engine.devices.device import Device, cpus
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.queries import CodeCheck, CompileInfo
from gputui.engine.run_spec import RunSpec


async def check_code(
    spec: RunSpec, *, queued: bool = True, overridden: bool | None = None
) -> CompileInfo | None:
    """Load the hooks and build the model on the CPU. Raises InputError if that fails.

    The spec's data must be in the cache. `overridden` is as for `CodeCheck`.
    """
    if not (spec.code or spec.initial):
        return None  # a built-in model has been checked without building it
    try:
        return (await ask(CodeCheck(spec, cpus(1), overridden))).compiled
    except GputuiError as error:
        when = "the run would fail when its turn came: " if queued else ""
        raise InputError(f"{when}{error}") from None


async def prepare_new_run(
    requested: RunRequest,
    devices: Sequence[Device],
    on_progress: OnProgress | None,
    *,
    queued: bool = False,
) -> tuple[RunSpec, list[str]]:
    """Prepare a spec, with any defaults that only the user's model can tell, and their notices."""
    spec = await run_cancellable(partial(requested.prepare, devices), on_progress)
    if not (queued or spec.task.has_own_model(spec.config)):
        return spec, []
    overridden = spec.task.overrides_optimizer(requested.values)
    info = await check_code(spec, queued=queued, overridden=overridden)
    if info is None:
        return spec, []
    if info.refusal:
        raise InputError(info.refusal)
    if settings := spec.task.data_settings(spec.config, info):
        for key, value in settings.items():
            if (given := requested.values.get(key)) not in (None, "auto"):
                raise InputError(f"{key}={given} does not suit the model, whose loss needs {value}")
        again = replace(requested, values=requested.values | settings)
        spec, notices = await prepare_new_run(again, devices, on_progress, queued=queued)
        taken = [f"{key}={value}, from the model's loss" for key, value in settings.items()]
        return spec, notices + taken
    return requested.adopt(spec, info, devices)
