"""Runs downpour's learners, each in a thread that reports its results to the master's thread."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from gputui.engine.meter import Predictions
from gputui.engine.training.protocols import Tensor

_POLL_SECONDS = 1.0


class LearnerBackend(Protocol):
    """Runs the learners' graph, on this host's devices or on other hosts."""

    strategy: tf.distribute.Strategy
    """The strategy under which the master's variables are created."""
    remote: bool

    def trace(self, graph: Callable[..., Any], specs: Sequence[Any]) -> Any:
        """Traces `graph` into a concrete function that `run` accepts."""

    def run(self, learner: int, function: Any, inputs: Sequence[Any]) -> tuple[int, Any]:
        """Returns the tower that ran `function`, and its outputs. Calls may be concurrent."""


class LocalDevices:
    """Implements `LearnerBackend` by giving each learner one device of this process."""

    remote = False

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.strategy = tf.distribute.get_strategy()  # the default: the master is on device 0

    def trace(self, graph: Callable[..., Any], specs: Sequence[Any]) -> Any:
        return tf.function(graph, autograph=False).get_concrete_function(*specs)

    def run(self, learner: int, function: Any, inputs: Sequence[Any]) -> tuple[int, Any]:
        with tf.device(self._names[learner]):
            return learner, function(*inputs)


@dataclass(frozen=True)
class LearnerResult:
    """Holds what a learner computed for one slice of a batch."""

    tower: int
    seconds: float
    gradient_norm: float
    """This still includes the loss scale."""
    loss: float
    metrics: Sequence[float]
    """Like the loss, these are summed over the slice's real tokens."""
    state: list[Tensor]
    changes: Tensor
    """The gradients and then the running statistics' deltas, in one vector."""
    predictions: Predictions


class Learners:
    """Owns one thread for each learner, and collects their results, errors and time-outs."""

    def __init__(self, backend: LearnerBackend, count: int) -> None:
        self._backend = backend
        self._reports: queue.SimpleQueue[tuple[int, LearnerResult | Exception]] = (
            queue.SimpleQueue()
        )
        self._work_queues: list[queue.SimpleQueue[Any]] = [
            queue.SimpleQueue() for _ in range(count)
        ]
        self._deadlines: dict[int, float] = {}
        for learner in range(count):
            # The threads are daemons, since nothing can interrupt one that hangs.
            name = f"learner {learner}"
            threading.Thread(target=self._work, args=(learner,), name=name, daemon=True).start()

    def submit(self, learner: int, function: Any, inputs: Sequence[Any], timeout: float) -> None:
        self._deadlines[learner] = time.monotonic() + timeout
        self._work_queues[learner].put((function, inputs))

    def next_report(self) -> tuple[int, LearnerResult | Exception | None]:
        """Waits for any busy learner. Returns it with its result, its error, or None if overdue."""
        while True:
            earliest = min(self._deadlines, key=self._deadlines.__getitem__)
            report: LearnerResult | Exception | None
            started_at = time.monotonic()
            remaining = max(self._deadlines[earliest] - started_at, 0)
            try:
                learner, report = self._reports.get(timeout=min(remaining, _POLL_SECONDS))
            except queue.Empty:
                # While the whole process was suspended, no learner could work.
                suspended = max(time.monotonic() - started_at - _POLL_SECONDS, 0)
                self._deadlines = {
                    learner: deadline + suspended for learner, deadline in self._deadlines.items()
                }
                if remaining:
                    continue
                learner, report = earliest, None
            if self._deadlines.pop(learner, None) is not None:  # else it has already timed out
                return learner, report

    def _work(self, learner: int) -> None:
        while True:
            self._reports.put((learner, self._attempt(learner, *self._work_queues[learner].get())))

    def _attempt(
        self, learner: int, function: Any, inputs: Sequence[Any]
    ) -> LearnerResult | Exception:
        started_at = time.perf_counter()
        try:
            tower, outputs = self._backend.run(learner, function, inputs)
            numbers, state, changes, predictions = outputs
            norm, loss, *metrics = np.asarray(numbers, np.float64)  # this waits for the device
        except Exception as error:
            return error
        return LearnerResult(
            tower=tower,
            seconds=time.perf_counter() - started_at,
            gradient_norm=norm,
            loss=loss,
            metrics=metrics,
            state=state,
            changes=changes,
            predictions=[np.asarray(part) for part in predictions],
        )
