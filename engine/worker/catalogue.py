"""The jobs that a worker can run. Each loads its heavy libraries only when it is wanted."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Job, Phase, RunSpec
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.startup import gc_frozen
from gputui.engine.training.tf.loader import load_tensorflow


def build(
    spec: RunSpec,
    devices: Sequence[Device],
    data: Path,
    on_phase: Callable[[Phase], None],
    hosts: Hosts | None = None,
) -> Job:
    if spec.task == "kmeans":
        on_phase(Phase("loading the kernels"))
        with gc_frozen():
            from gputui.engine.tasks.kmeans.job import Clustering

        return Clustering(spec, devices, data)

    on_phase(Phase("loading TensorFlow"))
    load_tensorflow()
    from gputui.engine.training.tf.assembly import training_job

    on_phase(Phase("building the model"))
    return training_job(spec, devices, data, hosts)
