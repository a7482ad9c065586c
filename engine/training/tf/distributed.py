"""Starts TensorFlow's distributed runtime on hosts that have joined a run.

No other module starts a TensorFlow server.
"""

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
"""This keeps the servers from being garbage-collected, since a server cannot be stopped."""


def mirror(welcome: Welcome, rank: int) -> tf.distribute.Strategy:
    """Builds a mirrored strategy over the towers of all hosts, and checks it with a known sum."""
    addresses = [host.member.address for host in welcome.hosts]
    # With its default time-outs, TensorFlow would abort on a lost host before the run can say why.
    cluster = welcome.spec.config.cluster
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader="/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(2000 * cluster.wait),
        heartbeat_timeout_in_ms=int(4000 * max(cluster.wait, cluster.timeout)),
    )
    resolver = _resolver(welcome, {"worker": addresses}, "worker", rank)
    implementations = tf.distribute.experimental.CommunicationImplementation
    nccl = welcome.hosts[0].devices[0].kind == "gpu" and os.environ.get(NO_NCCL) != "1"
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=implementations.NCCL if nccl else implementations.RING
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    return runtime.checked(strategy, cluster.wait)


def serve(welcome: Welcome, rank: int) -> None:
    """Starts this host's servers for downpour on several hosts. The chief has a learner too."""
    jobs, (learner, parameter_server) = _jobs(welcome), _chief_extra_addresses(welcome)
    local_addresses = (
        [learner, parameter_server] if rank == 0 else [welcome.hosts[rank].member.address]
    )
    os.environ["GRPC_FAIL_FAST"] = "use_caller"  # as the coordinator requires
    for job, addresses in jobs.items():
        for index in (
            index for index, address in enumerate(addresses) if address in local_addresses
        ):
            config = tf.compat.v1.ConfigProto(gpu_options={"allow_growth": True})
            if job == "ps":
                config.device_count["GPU"] = 0
            _servers.append(tf.distribute.Server(jobs, job, index, "grpc", config))


class ParameterServers:
    """Implements `LearnerBackend` with parameter servers. Each work item goes to an idle host."""

    remote = True

    def __init__(self, welcome: Welcome) -> None:
        serve(welcome, 0)
        resolver = _resolver(welcome, _jobs(welcome), "chief", 0)
        self.strategy = tf.distribute.ParameterServerStrategy(resolver)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)

    def trace(self, graph: Callable[..., Any], specs: Sequence[Any]) -> Any:
        def with_tower_index(*inputs: Any) -> Any:
            tower = tf.distribute.coordinator.experimental_get_current_worker_index()
            return tf.identity(tower), self.strategy.run(lambda: graph(*inputs))

        with self.strategy.scope():
            return tf.function(with_tower_index, autograph=False).get_concrete_function(*specs)

    def run(self, learner: int, function: Any, inputs: Sequence[Any]) -> tuple[int, Any]:
        tower, results = self._coordinator.schedule(function, inputs).get()
        return int(tower), results


def _jobs(welcome: Welcome) -> dict[str, list[str]]:
    chief, *others = (host.member for host in welcome.hosts)
    learner, parameter_server = _chief_extra_addresses(welcome)
    return {
        "chief": [chief.address],
        "worker": [learner, *(member.address for member in others if member.role == "tower")],
        "ps": [member.address for member in others if member.role == "ps"] or [parameter_server],
    }


def _chief_extra_addresses(welcome: Welcome) -> list[str]:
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
