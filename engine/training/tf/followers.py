"""Keeps the mirrored towers of several hosts in step: the chief sends work, and followers do it.

Only the chief has a loop, a gate or an inbox, so no two hosts can disagree on a step.
"""

import time
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.jobs import Arrays
from gputui.engine.meter import join_predictions
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.messages import WorkRequest
from gputui.engine.training.nested import flatten_batch, map_arrays, unflatten_field
from gputui.engine.training.protocols import Batch
from gputui.engine.training.tf.host_towers import HostOutput, HostTowers

AddFollowers = Callable[[HostOutput], HostOutput]
"""Waits for the followers' output, and appends it to the chief's."""


class Followers:
    """Sends the chief's work to the other hosts. With no `hosts`, it does nothing."""

    def __init__(self, hosts: Hosts | None, towers_per_host: int) -> None:
        self._hosts = hosts
        self._towers_per_host = towers_per_host

    def train(
        self, shards: Sequence[Batch], controls: NDArray[np.float32], step: int
    ) -> AddFollowers:
        """Starts a training step on the followers, without waiting for it."""
        return self._send(
            WorkRequest("learn", step, shards[0]._fields), shards, {"controls": controls}
        )

    def score(self, shards: Sequence[Batch], *, first: bool) -> AddFollowers:
        """Starts scoring a batch on the followers, without waiting for it."""
        return self._send(
            WorkRequest("score", fields=shards[0]._fields, reset_state=first), shards, {}
        )

    def add_carried_state(self, local: Arrays) -> Arrays:
        """Appends the followers' rows of the carried state to the chief's."""
        if not (self._hosts and local):
            return local
        remote = self._hosts.submit(WorkRequest("carried"), lambda _: {})()
        return {name: np.concatenate([host[name] for host in (local, *remote)]) for name in local}

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        if self._hosts:
            self._hosts.submit(WorkRequest("load", reset_state=not carried), lambda _: arrays)()

    def _send(self, work: WorkRequest, shards: Sequence[Batch], common: Arrays) -> AddFollowers:
        if not self._hosts:
            return lambda local: local

        def arrays_for(rank: int) -> Arrays:
            host_shards = shards[rank * self._towers_per_host :][: self._towers_per_host]
            return common | {
                f"{tower}/{field}": array
                for tower, shard in enumerate(host_shards)
                for field, array in flatten_batch(shard).items()
            }

        replies = cache(self._hosts.submit(work, arrays_for))

        def add_followers(local: HostOutput) -> HostOutput:
            hosts = [local, *map(_from_reply, replies())]
            return HostOutput(
                np.concatenate([host.table for host in hosts]),
                join_predictions([host.predictions for host in hosts]),
            )

        return add_followers


def do_work(towers: HostTowers, work: WorkRequest, arrays: Arrays) -> Arrays:
    """Does one piece of the chief's work on a follower, and returns the arrays of the reply."""
    started_at = time.perf_counter()
    if work.verb == "carried":
        return towers.carried_state()
    if work.verb == "load":
        towers.load(arrays, carried=not work.reset_state)
        return {}
    shards = []
    for tower, name in enumerate(towers.device_names):
        fields = [unflatten_field(arrays, f"{tower}/{field}") for field in work.fields]
        with tf.device(name):
            tensors = map_arrays(tf.constant, fields)
        shards.append(_batch_type(work.fields)(*tensors))
    if work.verb == "score":
        return _to_reply(towers.score(shards, first=work.reset_state)())
    return _to_reply(
        towers.train(shards, arrays["controls"], step=work.step, started_at=started_at)
    )


def _to_reply(output: HostOutput) -> Arrays:
    predictions = {f"predictions/{i}": array for i, array in enumerate(output.predictions)}
    return {"table": output.table, **predictions}


def _from_reply(reply: Arrays) -> HostOutput:
    return HostOutput(reply["table"], [reply[f"predictions/{i}"] for i in range(len(reply) - 1)])


@cache
def _batch_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Batch", fields)
