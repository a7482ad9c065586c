"""The registry of tasks. A task is a kind of run, and each has a package here.

General code never imports a task's package. It asks the registry for the task's `TaskSpec`
(see `spec.py`), so a new task is one new package, and its name in `_BUILT_IN`.
"""

import importlib
import os
from functools import cache
from typing import TYPE_CHECKING

from gputui.engine.errors import InputError
from gputui.engine.text import excerpt

if TYPE_CHECKING:
    from gputui.engine.tasks.spec import AnyTask
    from gputui.engine.tasks.traits import TaskTraits

_BUILT_IN = ("lm", "tokens", "translation", "frames", "kmeans", "script")
"""Each names a package here, with `spec.TASK` and `traits.TRAITS`. Lists keep this order."""

EXTRA_TASKS = "GPUTUI_TASKS"
"""This environment variable may list further modules that have a `TASK`, between commas."""


def every() -> tuple["AnyTask", ...]:
    """All tasks. Their modules are imported on the first call, and load no framework."""
    return _load(os.environ.get(EXTRA_TASKS, ""))


def get(name: str) -> "AnyTask":
    """Return the task with this name, or raise InputError."""
    for task in every():
        if task.name == name:
            return task
    known = ", ".join(task.name for task in every())
    raise InputError(
        f"unknown task {excerpt(name)!r}: this gputui knows {known}. "
        "If a later release made the run, upgrade gputui"
    )


def traits_of(name: str) -> "TaskTraits":
    """Return `get(name).traits`, without the slow import of the specs if the task is built in."""
    if name in _BUILT_IN:
        traits: TaskTraits = importlib.import_module(f"{__name__}.{name}.traits").TRAITS
        return traits
    return get(name).traits


@cache
def _load(extra: str) -> tuple["AnyTask", ...]:
    loaded = [importlib.import_module(f"{__name__}.{name}.spec").TASK for name in _BUILT_IN]
    for module in filter(None, extra.split(",")):
        try:
            loaded.append(importlib.import_module(module.strip()).TASK)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"{EXTRA_TASKS}: cannot load a task from {module}: {error}") from error
    return tuple(loaded)
