"""The jobs that a worker can run. Each loads its heavy libraries only when it is wanted."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gputui.engine.cluster.hosts import Hosts
from gputui.engine.devices.device import Device
from gputui.engine.jobs import Job, Phase, Setup
from gputui.engine.startup import for_good
from gputui.engine.training.loading import load_tensorflow


def build(
    setup: Setup,
    devices: Sequence[Device],
    data: Path,
    on_phase: Callable[[Phase], None],
    hosts: Hosts | None = None,
) -> Job:
    if setup.task == "kmeans":
        on_phase(Phase("loading the kernels"))
        with for_good():
            from gputui.engine.kmeans.job import Clustering

        return Clustering(setup, devices, data)

    on_phase(Phase("loading TensorFlow"))
    load_tensorflow()
    from gputui.engine.training.assembly import training_job

    on_phase(Phase("building the model"))
    return training_job(setup, devices, data, hosts)
