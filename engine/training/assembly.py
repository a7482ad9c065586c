"""Putting a job together from its parts."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from gputui.engine.config.schema import Config
from gputui.engine.data.bitext import Bitext
from gputui.engine.devices.device import Device
from gputui.engine.jobs import Job, Setup
from gputui.engine.meter import Meter
from gputui.engine.training import runtime
from gputui.engine.training.loop import Training
from gputui.engine.training.modes.mirrored import Mirrored
from gputui.engine.training.protocols import Objective, Task
from gputui.engine.training.tasks.lm import LanguageModel, LanguageTask
from gputui.engine.training.tasks.translation import TranslationModel, TranslationTask

_Objective = TypeVar("_Objective", bound=Objective)


def training_job(setup: Setup, devices: Sequence[Device], data: Path) -> Job:
    return training_job_on(runtime.open_devices(devices, setup.config.train), setup, devices, data)


def training_job_on(
    names: Sequence[str], setup: Setup, devices: Sequence[Device], data: Path
) -> Training:
    """A job on devices that TensorFlow has opened already, under these `names`."""
    task: Task
    if isinstance(setup.data, Bitext):
        translator, mode = mirrored(translation_model(setup.data), names, setup.config, devices)
        task = TranslationTask(translator, setup, data)
    else:
        language, mode = mirrored(LanguageModel, names, setup.config, devices)
        task = LanguageTask(language, setup, data)
    return Training(setup, task, mode, Meter(devices))


def translation_model(bitext: Bitext) -> Callable[[Config], TranslationModel]:
    return partial(TranslationModel, sizes=(bitext.source_size, bitext.target_size))


def mirrored(
    make: Callable[[Config], _Objective],
    names: Sequence[str],
    config: Config,
    devices: Sequence[Device],
) -> tuple[_Objective, Mirrored]:
    with runtime.memory_advice(devices, config.train, padded=make is not LanguageModel):
        strategy = runtime.mirror(names)
        with strategy.scope():
            objective = make(config)
        return objective, Mirrored(strategy, devices, objective, config)
