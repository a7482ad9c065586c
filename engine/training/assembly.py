"""Putting a job together from its parts."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gputui.engine.cluster.hosts import Hosts
from gputui.engine.cluster.messages import Welcome, Work
from gputui.engine.devices.device import Device, cpus
from gputui.engine.jobs import Arrays, Job, Setup
from gputui.engine.meter import Meter
from gputui.engine.training import initial, joining, runtime
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop import Training
from gputui.engine.training.modes import lockstep
from gputui.engine.training.modes.downpour import Downpour
from gputui.engine.training.modes.learners import OwnDevices
from gputui.engine.training.modes.mirrored import Mirrored
from gputui.engine.training.modes.replicas import Replicas
from gputui.engine.training.protocols import Mode, Objective, Task
from gputui.engine.training.tasks.frames import FramesModel, FramesTask
from gputui.engine.training.tasks.lm import LanguageModel, LanguageTask
from gputui.engine.training.tasks.translation import TranslationModel, TranslationTask

_Objective = TypeVar("_Objective", bound=Objective)

TASKS: dict[str, tuple[Callable[[Setup], Objective], Callable[[Any, Setup, Path], Task]]] = {
    "lm": (LanguageModel, LanguageTask),
    "translation": (TranslationModel, TranslationTask),
    "frames": (FramesModel, FramesTask),
}


def training_job(
    setup: Setup, devices: Sequence[Device], data: Path, hosts: Hosts | None = None
) -> Job:
    """`devices` are this host's."""
    names = runtime.open_devices(devices, setup.config)
    job = training_job_on(names, setup, hosts.devices if hosts else devices, data, hosts)
    if hosts:
        hosts.ready()
    return job


def training_job_on(
    names: Sequence[str],
    setup: Setup,
    devices: Sequence[Device],
    data: Path,
    hosts: Hosts | None = None,
) -> Training:
    """A job on devices that TensorFlow has opened already, under these `names`."""
    make, make_task = TASKS[setup.task]
    assemble = _downpour if setup.config.train.mode == "downpour" else mirrored
    objective, mode = assemble(make, names, setup, devices, hosts)
    task, model = make_task(objective, setup, data), objective.model
    hooks = Hooks(setup, getattr(model, "network", model))
    meter = Meter(devices, read=hosts.read) if hosts else Meter(devices)
    return Training(setup, task, mode, meter, hooks, initial.start_from(model, setup, data))


def mirrored(
    make: Callable[[Setup], _Objective],
    names: Sequence[str],
    setup: Setup,
    devices: Sequence[Device],
    hosts: Hosts | None = None,
) -> tuple[_Objective, Mirrored]:
    with runtime.memory_advice(devices, setup.config):
        strategy = joining.mirror(hosts.welcome, 0) if hosts else runtime.mirror(names)
        with strategy.scope():
            objective = make(setup)
        return objective, Mirrored(strategy, devices, objective, setup.config, hosts)


def _downpour(
    make: Callable[[Setup], _Objective],
    names: Sequence[str],
    setup: Setup,
    devices: Sequence[Device],
    hosts: Hosts | None,
) -> tuple[_Objective, Mode]:
    with runtime.memory_advice(devices, setup.config):
        site = joining.ParameterServers(hosts.welcome) if hosts else OwnDevices(names)
        objective = make(setup)
        return objective, Downpour(site, devices, objective, setup.config)


def follow(welcome: Welcome, rank: int) -> Callable[[Work, Arrays], Arrays] | None:
    """Take a follower's part. Returns what does the chief's work, unless TensorFlow does that."""
    setup, seats = welcome.setup, welcome.seats
    runtime.open_devices(seats[rank].devices or cpus(1), setup.config)
    if setup.config.train.mode == "downpour":
        joining.serve(welcome, rank)
        return None
    everyone = [device for seat in seats for device in seat.devices]
    advised = partial(runtime.memory_advice, everyone, setup.config)
    with advised():
        strategy = joining.mirror(welcome, rank)
        with strategy.scope():
            objective = TASKS[setup.task][0](setup)
        replicas = Replicas(strategy, objective, setup.config, rank * len(seats[0].devices))

    def obey(work: Work, arrays: Arrays) -> Arrays:
        with advised():
            return lockstep.obey(replicas, work, arrays)

    return obey
