"""Putting a job together from its parts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Job, Setup
from gputui.engine.meter import Meter
from gputui.engine.training import initial, runtime
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop import Training
from gputui.engine.training.modes.mirrored import Mirrored
from gputui.engine.training.protocols import Objective, Task
from gputui.engine.training.tasks.frames import FramesModel, FramesTask
from gputui.engine.training.tasks.lm import LanguageModel, LanguageTask
from gputui.engine.training.tasks.translation import TranslationModel, TranslationTask

_Objective = TypeVar("_Objective", bound=Objective)

TASKS: dict[str, tuple[Callable[[Setup], Objective], Callable[[Any, Setup, Path], Task]]] = {
    "lm": (LanguageModel, LanguageTask),
    "translation": (TranslationModel, TranslationTask),
    "frames": (FramesModel, FramesTask),
}


def training_job(setup: Setup, devices: Sequence[Device], data: Path) -> Job:
    return training_job_on(runtime.open_devices(devices, setup.config.train), setup, devices, data)


def training_job_on(
    names: Sequence[str], setup: Setup, devices: Sequence[Device], data: Path
) -> Training:
    """A job on devices that TensorFlow has opened already, under these `names`."""
    make, make_task = TASKS[setup.task]
    objective, mode = mirrored(make, names, setup, devices)
    task, model = make_task(objective, setup, data), objective.model
    hooks = Hooks(setup, getattr(model, "network", model))
    return Training(
        setup, task, mode, Meter(devices), hooks, initial.start_from(model, setup, data)
    )


def mirrored(
    make: Callable[[Setup], _Objective],
    names: Sequence[str],
    setup: Setup,
    devices: Sequence[Device],
) -> tuple[_Objective, Mirrored]:
    with runtime.memory_advice(devices, setup.config):
        strategy = runtime.mirror(names)
        with strategy.scope():
            objective = make(setup)
        return objective, Mirrored(strategy, devices, objective, setup.config)
