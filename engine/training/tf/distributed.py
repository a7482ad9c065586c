"""TensorFlow's distributed runtime, on hosts that have met. Only this starts its servers."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from gputui.engine.devices.environment import NO_NCCL
from gputui.engine.multihost import membership
from gputui.engine.multihost.messages import Welcome
from gputui.engine.training.tf import runtime

_servers: list[Any] = []
"""A server cannot be stopped, and must not be collected."""


def mirror(welcome: Welcome, rank: int) -> tf.distribute.Strategy:
    """The towers of all hosts, once a known sum has come out right."""
    addresses = [seat.member.address for seat in welcome.hosts]
    # Its own watch for lost hosts would abort the process, before the run could say why.
    cluster = welcome.spec.config.cluster
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader="/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(2000 * cluster.wait),
        heartbeat_timeout_in_ms=int(4000 * max(cluster.wait, cluster.timeout)),
    )
    resolver = _resolver(welcome, {"worker": addresses}, "worker", rank)
    ways = tf.distribute.experimental.CommunicationImplementation
    nccl = welcome.hosts[0].devices[0].kind == "gpu" and os.environ.get(NO_NCCL) != "1"
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=ways.NCCL if nccl else ways.RING
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    return runtime.checked(strategy, cluster.wait)


def serve(welcome: Welcome, rank: int) -> None:
    """Start a host's part of a parameter-server cluster. The chief has a learner too."""
    jobs, (learner, keeper) = _jobs(welcome), _chiefs_extras(welcome)
    own = [learner, keeper] if rank == 0 else [welcome.hosts[rank].member.address]
    os.environ["GRPC_FAIL_FAST"] = "use_caller"  # as the coordinator requires
    for job, addresses in jobs.items():
        for index in (index for index, address in enumerate(addresses) if address in own):
            config = tf.compat.v1.ConfigProto(gpu_options={"allow_growth": True})
            if job == "ps":
                config.device_count["GPU"] = 0
            _servers.append(tf.distribute.Server(jobs, job, index, "grpc", config))


class ParameterServers:
    """A `Site`: the weights are on parameter servers, and each lesson goes to an idle host."""

    remote = True

    def __init__(self, welcome: Welcome) -> None:
        serve(welcome, 0)
        resolver = _resolver(welcome, _jobs(welcome), "chief", 0)
        self.strategy = tf.distribute.ParameterServerStrategy(resolver)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)

    def trace(self, lesson: Callable[..., Any], specs: Sequence[Any]) -> Any:
        def signed(*given: Any) -> Any:
            tower = tf.distribute.coordinator.experimental_get_current_worker_index()
            return tf.identity(tower), self.strategy.run(lambda: lesson(*given))

        with self.strategy.scope():
            return tf.function(signed, autograph=False).get_concrete_function(*specs)

    def run(self, learner: int, function: Any, given: Sequence[Any]) -> tuple[int, Any]:
        tower, results = self._coordinator.schedule(function, given).get()
        return int(tower), results


def _jobs(welcome: Welcome) -> dict[str, list[str]]:
    chief, *others = (seat.member for seat in welcome.hosts)
    learner, keeper = _chiefs_extras(welcome)
    return {
        "chief": [chief.address],
        "worker": [learner, *(member.address for member in others if member.role == "tower")],
        "ps": [member.address for member in others if member.role == "ps"] or [keeper],
    }


def _chiefs_extras(welcome: Welcome) -> list[str]:
    return [
        membership.with_port(welcome.hosts[0].member.address, port) for port in welcome.extra_ports
    ]


def _resolver(welcome: Welcome, jobs: dict[str, list[str]], job: str, index: int) -> Any:
    cards = sum(device.kind == "gpu" for device in welcome.hosts[0].devices)
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(jobs),
        task_type=job,
        task_id=index,
        num_accelerators={"GPU": cards},
        rpc_layer="grpc",
    )
