"""Builds a training job from a task's objective, its batches and a training mode."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, cpus
from gputui.engine.events import Notice
from gputui.engine.io import cache
from gputui.engine.jobs import Arrays, Job
from gputui.engine.meter import Meter
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.messages import Welcome, WorkRequest
from gputui.engine.training.config import TrainingRun
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop import TrainingJob
from gputui.engine.training.protocols import Objective
from gputui.engine.training.tf import distributed, followers, initial_weights, runtime, weights
from gputui.engine.training.tf.compiled_optimizer import describe_overrides
from gputui.engine.training.tf.downpour.learners import LocalDevices
from gputui.engine.training.tf.downpour.mode import Downpour
from gputui.engine.training.tf.host_towers import HostTowers
from gputui.engine.training.tf.mirrored import Mirrored
from gputui.engine.training.tf.task_spec import keras_task_of

_Objective = TypeVar("_Objective", bound=Objective)


def build_job(
    spec: TrainingRun, devices: Sequence[Device], data_folder: Path, hosts: Hosts | None = None
) -> Job:
    """Open this host's `devices`, and build a job on them and on those of any other `hosts`."""
    device_names = runtime.open_devices_for_run(devices, spec.config)
    job = build_job_on(device_names, spec, hosts.devices if hosts else devices, data_folder, hosts)
    if hosts:
        hosts.ready()
    return job


def build_job_on(
    device_names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    data_folder: Path,
    hosts: Hosts | None = None,
) -> TrainingJob:
    """Build a job on devices that TensorFlow has already opened under `device_names`."""
    task = keras_task_of(spec)
    assemble = _build_downpour if spec.config.train.mode == "downpour" else build_mirrored
    build = partial(task.build_objective, data_folder=data_folder)
    objective, mode = assemble(build, device_names, spec, devices, hosts)
    batches, model = task.open_batches(objective, spec, data_folder), objective.model
    hooks = Hooks(spec, getattr(model, "network", model))
    score = mode.scorer.score_training if mode.scorer else None
    meter = Meter(devices, read=hosts.read if hosts else readings.read, score=score)
    optimizer, frozen = mode.users_optimizer, weights.frozen_names(model)

    def start() -> Iterator[Notice]:
        yield from initial_weights.start_from(model, spec, data_folder)
        if optimizer and spec.initial:
            optimizer.follow_weights()

    schedule = optimizer.rate.share if optimizer else None
    notices = describe_overrides(model, optimizer, spec.config)
    size = weights.count_parameters(model)
    return TrainingJob(spec, batches, mode, meter, hooks, start(), frozen, schedule, notices, size)


def build_mirrored(
    build_objective: Callable[[Any], _Objective],
    device_names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    hosts: Hosts | None = None,
) -> tuple[_Objective, Mirrored]:
    """Build the objective under a mirrored strategy, and the mode that trains it."""
    with runtime.memory_advice(devices, spec.config):
        strategy = distributed.mirror(hosts.welcome, 0) if hosts else runtime.mirror(device_names)
        with strategy.scope():
            objective = build_objective(spec)
        return objective, Mirrored(strategy, devices, objective, spec.config, hosts)


def _build_downpour(
    build_objective: Callable[[Any], _Objective],
    device_names: Sequence[str],
    spec: TrainingRun,
    devices: Sequence[Device],
    hosts: Hosts | None,
) -> tuple[_Objective, Downpour]:
    with runtime.memory_advice(devices, spec.config):
        backend = (
            distributed.ParameterServers(hosts.welcome) if hosts else LocalDevices(device_names)
        )
        objective = build_objective(spec)
        return objective, Downpour(backend, devices, objective, spec.config)


def set_up_follower(welcome: Welcome, rank: int) -> Callable[[WorkRequest, Arrays], Arrays] | None:
    """Set up a host other than the chief, and return its handler of the chief's work requests.

    In downpour mode it returns None, since TensorFlow's own server does the work.
    """
    spec, hosts = welcome.spec, welcome.hosts
    runtime.open_devices_for_run(hosts[rank].devices or cpus(1), spec.config)
    if spec.config.train.mode == "downpour":
        distributed.serve(welcome, rank)
        return None
    all_devices = [device for host in hosts for device in host.devices]
    memory_advice = partial(runtime.memory_advice, all_devices, spec.config)
    with memory_advice():
        strategy = distributed.mirror(welcome, rank)
        with strategy.scope():
            objective = keras_task_of(spec).build_objective(spec, cache.folder())
        towers = HostTowers(strategy, objective, spec.config, rank * len(hosts[0].devices))

    def handle_request(work: WorkRequest, arrays: Arrays) -> Arrays:
        with memory_advice():
            return followers.do_work(towers, work, arrays)

    return handle_request
