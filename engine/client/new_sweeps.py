"""Turns what a user asks of a sweep into its plan, and refuses whatever could not work."""

import asyncio
import dataclasses
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import msgspec

from gputui.engine import metric_names, tasks
from gputui.engine.client import run_request
from gputui.engine.client.code_check import prepare_new_run
from gputui.engine.client.dry_run import start_notices
from gputui.engine.client.placement import preview_devices, request_for_task
from gputui.engine.client.run_request import RunRequest
from gputui.engine.config import keys
from gputui.engine.config.key import quoted
from gputui.engine.config.keys import Values
from gputui.engine.config.sweep import SweepConfig
from gputui.engine.devices import shares
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.run_spec import RunSpec
from gputui.engine.sweeps import placeholders, scheduler, space
from gputui.engine.sweeps.records import MAX_TRIALS, SweepPlan
from gputui.engine.sweeps.space import Settings, Space

DEFAULT_TRIALS = 20

_PREFIX = "sweep."
_SHARED = (_PREFIX, "valid.", "data.valid")
"""Trials could not be compared if they differed in these keys."""
_ROUND_KEYS = ("valid.every", "valid.epochs", "valid.rounds")


async def plan_sweep(
    command: str,
    over: Mapping[str, str],
    trials: int | None,
    values: Values,
    devices: Request,
    on_progress: OnProgress | None,
) -> tuple[SweepPlan, int, RunSpec]:
    """Return the plan, the number of trials, and the spec of a trial that is not run."""
    if devices.cluster:
        raise InputError("a sweep's trials run on one host: leave out --cluster")
    if devices.max_towers:
        raise InputError(
            "a sweep fills idle GPUs with trials, so they take no range: give --towers one number, "
            "and add --yield to make way for others"
        )
    own = {key.removeprefix(_PREFIX): v for key, v in values.items() if key.startswith(_PREFIX)}
    config = msgspec.convert(own, SweepConfig)
    values = {key: value for key, value in values.items() if not key.startswith(_PREFIX)}
    spaces, in_command = _read_spaces(command, over, values)
    planned = count_trials(spaces, trials)
    swept = keys.check({key: spaces[key].landmarks[0] for key in spaces if key not in in_command})
    requested = run_request.for_command(command, keys.merge(values, swept))
    task = requested.task
    keys.refuse_unused(swept, task)
    values = {key: value for key, value in values.items() if key not in requested.ignored}
    for path in (text for key in task.input_keys for text in requested.values.get(key) or ()):
        if not task.command_keys and text_to_path(path).is_fifo():
            raise InputError(
                f"every trial reads {path} again, so it cannot be a pipe: save it first"
            )
    rungs = scheduler.rungs(planned) if config.pruner == "asha" else []
    if keys.accepts(task, "valid.rounds") and values.keys().isdisjoint(_ROUND_KEYS):
        values["valid.rounds"] = scheduler.ROUNDS
    objective, maximise = _objective(config, values)
    devices = request_for_task(dataclasses.replace(devices, queue=True), task, requested.values)
    plan = SweepPlan(
        created=time.time(),
        task=task.name,
        values=values,
        space=spaces,
        placeholders=in_command,
        devices=devices,
        folder=path_to_text(Path.cwd()),
        config=config,
        objective=objective,
        maximise=maximise,
        rungs=rungs,
        seed=values.get("seed", 0),
    )
    towers = await asyncio.to_thread(preview_devices, devices)
    sound = await run_cancellable(partial(_check_values, plan, towers), on_progress)
    spec, taken = await prepare_new_run(
        trial_request(plan, sound, "trial"), towers, on_progress, queued=True
    )
    _check_objective(spec, objective)
    if devices.yields:
        taken += await asyncio.to_thread(task.check_yielding, spec.config)
    notices = [*requested.notices, *await asyncio.to_thread(start_notices, spec, towers), *taken]
    notices += shares.notices(devices.memory, towers)
    if "seed" in swept and task.split_follows_seed(spec.config):
        raise InputError(
            "seed also chooses the rows that are held out, so its trials could not be compared: "
            "give them all the same --valid"
        )
    return msgspec.structs.replace(plan, template_settings=sound, notices=notices), planned, spec


def trial_request(plan: SweepPlan, settings: Settings, name: str) -> RunRequest:
    """Return the request for the run of a trial that has these settings."""
    task = tasks.get(plan.task)
    swept = {key: value for key, value in settings.items() if key not in plan.placeholders}
    shared = {key: value for key, value in plan.values.items() if value is not None}
    values = keys.merge(keys.check(shared), keys.check(swept))
    texts = {placeholders.TRIAL: name} | {k: plan.space[k].word(v) for k, v in settings.items()}
    filled = {k: placeholders.fill(values[k], texts) for k in task.command_keys if k in values}
    return run_request.for_task(task, values | keys.check(filled))


def count_trials(spaces: Mapping[str, Space], trials: int | None) -> int:
    """Return how many trials to run. Lists alone make a grid, unless a number is given."""
    possible = space.combinations(spaces)
    if trials is None:
        is_grid = all(each.choices for each in spaces.values())
        trials = int(possible if is_grid else min(possible, DEFAULT_TRIALS))
        if trials > MAX_TRIALS:
            raise InputError(
                f"that grid has {trials:,} trials, and a sweep may have {MAX_TRIALS:,}: "
                "sample some of them with --trials"
            )
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials must be from 1 to {MAX_TRIALS:,}, not {trials}")
    if trials > possible:
        has_range = not all(each.choices for each in spaces.values())
        hint = " (0..1 means whole numbers in a command, and 0.0..1.0 any number)" * has_range
        raise InputError(f"--trials is {trials}, and there are only {possible} combinations{hint}")
    return trials


def _read_spaces(
    command: str, over: Mapping[str, str], values: Values
) -> tuple[dict[str, Space], list[str]]:
    """Return each key's space, and those keys that are only placeholders in a command."""
    if not over:
        raise InputError("say what to vary, as in --over optimizer.lr=1e-4..1e-2:log")
    candidates = [task for task in tasks.every() if task.command == command]
    if not candidates:
        known = ", ".join(dict.fromkeys(task.command for task in tasks.every()))
        raise InputError(f"a sweep's command is one of {known}, and not {quoted(command)}")
    with_command = [task for task in candidates if task.command_keys]
    for task in with_command:
        task.check_request(values)
    words = [word for t in with_command for key in t.command_keys for word in values.get(key, ())]
    in_command = [name for name in over if name in placeholders.names_in(words)]
    for name in over:
        if name in in_command:
            continue
        if with_command and not any(keys.accepts(task, name) for task in with_command):
            raise InputError(
                f"the command has no {{{name}}}, so every trial would be the same: "
                f"add a word such as --{name}={{{name}}}"
            )
        if keys.find(name).name.startswith(_SHARED):
            raise InputError(f"{name} cannot be swept: all trials are judged in the same way")
    for name in placeholders.unfilled(words, over):
        raise InputError(
            f"the command has {{{name}}}, which no --over gives a value: sweep it, or write "
            f"{{{{{name}}}}} to pass the braces on"
        )
    spaces = {
        name: space.parse(name, text, None if name in in_command else keys.find(name))
        for name, text in over.items()
    }
    return spaces, in_command


def _objective(config: SweepConfig, values: Values) -> tuple[str, bool]:
    """Return the objective's name, and whether higher is better."""
    name, maximise = metric_names.split_direction(
        config.metric or values.get("gate.metric", "loss")
    )
    if not name.strip():
        raise InputError("sweep.metric must name a figure, such as loss or max:accuracy")
    if maximise is None:
        maximise = metric_names.higher_is_better(name)
    if maximise is None:
        raise InputError(metric_names.unknown_direction(name, "sweep.metric"))
    return name, maximise


def _check_objective(spec: RunSpec, objective: str) -> None:
    """Refuse a metric that the trials cannot report. A user's code may report anything."""
    if spec.code or (reported := spec.task.reported_metrics(spec)) is None:
        return
    if not spec.task.find_metric(objective, reported):
        raise InputError(
            f"the trials would not report {quoted(objective)}: set sweep.metric to "
            f"{' or '.join(reported)}"
        )


def _check_values(plan: SweepPlan, towers: list[Device], on_progress: OnProgress) -> Settings:
    """Prepare a trial with each choice and each end of a range. Returns settings that work.

    A value is refused only if it fails beside both the first and the last values of the other keys.
    A mere clash between two keys' values is left to fail its own trials.
    """

    def problem(settings: Settings) -> InputError | None:
        try:
            trial_request(plan, settings, "trial").prepare(towers, on_progress)
        except InputError as error:
            return error
        return None

    corners = [{key: each.landmarks[end] for key, each in plan.space.items()} for end in (0, -1)]
    bases = [corner for corner in corners if not problem(corner)] or corners
    sound, errors = None, {}
    for key, each in plan.space.items():
        for value in each.landmarks[: 1 if key in plan.placeholders else None]:
            tried = [base | {key: value} for base in (*bases, *corners)]
            if found := next((settings for settings in tried if not problem(settings)), None):
                sound = sound or found
            else:
                errors[f"{key}={each.word(value)}"] = problem(tried[0])
    for setting, error in errors.items():
        raise InputError(f"with {setting}: {error}" if sound else str(error))
    assert sound
    return sound
