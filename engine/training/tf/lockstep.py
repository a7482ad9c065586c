"""Mirrored towers on several hosts: the chief says what to do next, and the others do it.

Only the chief has a loop, a gate or an inbox. So no two hosts can disagree on a step.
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
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.multihost.messages import WorkRequest
from gputui.engine.training.protocols import Batch
from gputui.engine.training.tf.replicas import Replicas, Table

Completion = Callable[[Table], Table]
"""Waits for the other hosts' rows of a table, and puts them under the chief's."""


class Followers:
    """The chief's side. With no `hosts`, there is nobody to tell."""

    def __init__(self, hosts: Hosts | None, towers_each: int) -> None:
        self._hosts = hosts
        self._each = towers_each

    def learn(self, parts: Sequence[Batch], controls: NDArray[np.float32], step: int) -> Completion:
        return self._share(
            WorkRequest("learn", step, parts[0]._fields), parts, {"controls": controls}
        )

    def score(self, parts: Sequence[Batch], *, first: bool) -> Completion:
        return self._share(
            WorkRequest("score", fields=parts[0]._fields, reset_state=first), parts, {}
        )

    def carried(self, own: Arrays) -> Arrays:
        if not (self._hosts and own):
            return own
        theirs = self._hosts.submit(WorkRequest("carried"), lambda _: {})()
        return {name: np.concatenate([each[name] for each in (own, *theirs)]) for name in own}

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        if self._hosts:
            self._hosts.submit(WorkRequest("load", reset_state=not carried), lambda _: arrays)()

    def _share(self, work: WorkRequest, parts: Sequence[Batch], more: Arrays) -> Completion:
        if not self._hosts:
            return lambda own: own

        def rows_of(rank: int) -> Arrays:
            own = parts[rank * self._each :][: self._each]
            return more | {
                f"{tower}/{field}": array
                for tower, part in enumerate(own)
                for field, array in part._asdict().items()
            }

        answers = cache(self._hosts.submit(work, rows_of))
        return lambda own: np.concatenate([own, *(answer["table"] for answer in answers())])


def obey(replicas: Replicas, work: WorkRequest, arrays: Arrays) -> Arrays:
    """A follower's side."""
    began = time.perf_counter()
    if work.verb == "carried":
        return replicas.carried()
    if work.verb == "load":
        replicas.load(arrays, carried=not work.reset_state)
        return {}
    parts = []
    for tower, name in enumerate(replicas.names):
        with tf.device(name):
            tensors = [tf.constant(arrays[f"{tower}/{field}"]) for field in work.fields]
        parts.append(_batch_type(work.fields)(*tensors))
    if work.verb == "score":
        return {"table": replicas.score(parts, first=work.reset_state)}
    return {"table": replicas.learn(parts, arrays["controls"], work.step, began)}


@cache
def _batch_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Batch", fields)
