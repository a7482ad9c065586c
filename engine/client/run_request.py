"""Works out which task a user's settings ask for, and prepares the run's spec."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine import tasks
from gputui.engine.config import document, keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.io.cache import OnProgress
from gputui.engine.queries import CompileInfo
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.spec import AnyTask

Paths = str | Path | Sequence[str | Path]

_DEFAULT_COMMAND = "train"


@dataclass(frozen=True)
class RunRequest:
    """A task, and the settings that the user gave for it. Nothing is prepared or sized yet."""

    task: AnyTask
    values: Values
    ignored: list[str]
    """Keys of other tasks that the same command starts. One config file may serve several."""

    @property
    def notices(self) -> list[str]:
        names = ", ".join(self.ignored)
        return [f"a {self.task.traits.title} run ignores {names}"] if names else []

    def prepare(self, devices: Sequence[Device], on_progress: OnProgress) -> RunSpec:
        """Read the data and size the defaults. Raises InputError unless it fits the devices."""
        spec = self.task.prepare(self.values, devices, on_progress)
        spec.config.check_given(self.values)
        spec.check(devices)
        return spec

    def adopt(
        self, spec: RunSpec, info: CompileInfo, devices: Sequence[Device]
    ) -> tuple[RunSpec, list[str]]:
        """Give a prepared spec the defaults that the user's model asks for, and check it again."""
        config, notices = self.task.adopt(spec.config, info, self.values)
        config.check_given(self.values)
        spec = msgspec.structs.replace(spec, config=config)
        spec.check(devices)
        return spec, notices


async def read_settings(
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    arguments: Mapping[str, Any] | None = None,
) -> Values:
    """Merge a config file, `settings` and a command's arguments. Each overrides the one before."""
    present = {
        key: value for key, value in (arguments or {}).items() if value not in (None, (), [])
    }
    return keys.merge(
        {} if config is None else await asyncio.to_thread(document.read, Path(config)),
        keys.check(settings or {}),
        keys.check(present),
    )


def for_task(task: AnyTask, values: Values) -> RunRequest:
    """Make the request for this task. Raises InputError for a key that is missing or of no use."""
    siblings = _started_by(task.command)
    ignored = [
        key
        for key, value in values.items()
        if not keys.accepts(task, key)
        and any(keys.accepts(sibling, key) for sibling in siblings)
        and not _names_input(key, value)
    ]
    values = {key: value for key, value in values.items() if key not in ignored}
    keys.refuse_unused(values, task)
    task.check_request(values)
    return RunRequest(task, values, ignored)


def for_command(command: str, values: Values) -> RunRequest:
    """Make the request for whichever of this command's tasks the settings name data for."""
    candidates = _started_by(command)
    selected = [task for task in candidates if task.is_selected_by(values)]
    for preferred in [task for task in selected if task.takes_precedence(values)]:
        selected = [t for t in selected if t is preferred or t.input_keys != preferred.input_keys]
    if len(selected) > 1:
        kinds = ", or ".join(dict.fromkeys(task.input_noun for task in candidates))
        raise InputError(f"give one kind of data: {kinds}")
    # With no data at all, the command's first task refuses the request and says what is missing.
    return for_task((selected or candidates)[0], values)


def for_any_command(values: Values) -> RunRequest:
    """Make the request that `train` would, unless the settings select another command's task."""
    commands = {task.command for task in tasks.every() if task.is_selected_by(values)}
    return for_command(min(commands - {_DEFAULT_COMMAND}, default=_DEFAULT_COMMAND), values)


def _started_by(command: str) -> list[AnyTask]:
    return [task for task in tasks.every() if task.command == command]


def _names_input(key: str, value: Any) -> bool:
    """Whether a setting lists files or columns, or names a base. These are never ignored."""
    if key == "model.base":
        return bool(value)
    return key.startswith(("data.", "points.")) and isinstance(value, tuple) and bool(value)
