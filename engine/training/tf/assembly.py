"""Putting a job together from its parts."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gputui.engine.devices.device import Device, cpus
from gputui.engine.jobs import Arrays, Job
from gputui.engine.meter import Meter
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.messages import Welcome, WorkRequest
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop import TrainingJob
from gputui.engine.training.protocols import Mode, Objective
from gputui.engine.training.tf import distributed, followers, initial_weights, runtime
from gputui.engine.training.tf.downpour.learners import LocalDevices
from gputui.engine.training.tf.downpour.mode import Downpour
from gputui.engine.training.tf.host_towers import HostTowers
from gputui.engine.training.tf.mirrored import Mirrored
from gputui.engine.training.tf.task_spec import keras_task_of

_Objective = TypeVar("_Objective", bound=Objective)


def build_job(
    spec: TrainingRun, devices: Sequence[Device], data: Path, hosts: Hosts | None = None
) -> Job:
    """`devices` are this host's."""
    names = runtime.open_devices(devices, spec.config)
    job = build_job_on(names, spec, hosts.devices if hosts else devices, data, hosts)
    if hosts:
        hosts.ready()
    return job


def build_job_on(
    names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    data: Path,
    hosts: Hosts | None = None,
) -> TrainingJob:
    """A job on devices that TensorFlow has opened already, under these `names`."""
    task = keras_task_of(spec)
    assemble = _downpour if spec.config.train.mode == "downpour" else build_mirrored
    objective, mode = assemble(task.build_objective, names, spec, devices, hosts)
    batches, model = task.open_batches(objective, spec, data), objective.model
    hooks = Hooks(spec, getattr(model, "network", model))
    meter = Meter(devices, read=hosts.read) if hosts else Meter(devices)
    return TrainingJob(
        spec, batches, mode, meter, hooks, initial_weights.start_from(model, spec, data)
    )


def build_mirrored(
    make: Callable[[Any], _Objective],
    names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    hosts: Hosts | None = None,
) -> tuple[_Objective, Mirrored]:
    with runtime.memory_advice(devices, spec.config):
        strategy = distributed.mirror(hosts.welcome, 0) if hosts else runtime.mirror(names)
        with strategy.scope():
            objective = make(spec)
        return objective, Mirrored(strategy, devices, objective, spec.config, hosts)


def _downpour(
    make: Callable[[Any], _Objective],
    names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    hosts: Hosts | None,
) -> tuple[_Objective, Mode]:
    with runtime.memory_advice(devices, spec.config):
        backend = distributed.ParameterServers(hosts.welcome) if hosts else LocalDevices(names)
        objective = make(spec)
        return objective, Downpour(backend, devices, objective, spec.config)


def set_up_follower(welcome: Welcome, rank: int) -> Callable[[WorkRequest, Arrays], Arrays] | None:
    """Take a follower's part. Returns what does the chief's work, unless TensorFlow does that."""
    spec, seats = welcome.spec, welcome.hosts
    runtime.open_devices(seats[rank].devices or cpus(1), spec.config)
    if spec.config.train.mode == "downpour":
        distributed.serve(welcome, rank)
        return None
    everyone = [device for seat in seats for device in seat.devices]
    advised = partial(runtime.memory_advice, everyone, spec.config)
    with advised():
        strategy = distributed.mirror(welcome, rank)
        with strategy.scope():
            objective = keras_task_of(spec).build_objective(spec)
        towers = HostTowers(strategy, objective, spec.config, rank * len(seats[0].devices))

    def obey(work: WorkRequest, arrays: Arrays) -> Arrays:
        with advised():
            return followers.do_work(towers, work, arrays)

    return obey
