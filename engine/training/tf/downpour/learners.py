"""Learners: a thread each, which runs one lesson at a time and reports to the master's thread."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.training.protocols import Tensor

_LOOK_SECONDS = 1.0


class Site(Protocol):
    """Where lessons run."""

    strategy: tf.distribute.Strategy
    """Under which the master's variables are made."""
    remote: bool

    def trace(self, lesson: Callable[..., Any], specs: Sequence[Any]) -> Any:
        """A concrete function."""

    def run(self, learner: int, function: Any, given: Sequence[Any]) -> tuple[int, Any]:
        """The tower that ran it, and what it returned. Learners call this at the same time."""


class OwnDevices:
    """A `Site`: each learner has a device of this process."""

    remote = False

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.strategy = tf.distribute.get_strategy()  # none: the master is on the first device

    def trace(self, lesson: Callable[..., Any], specs: Sequence[Any]) -> Any:
        return tf.function(lesson, autograph=False).get_concrete_function(*specs)

    def run(self, learner: int, function: Any, given: Sequence[Any]) -> tuple[int, Any]:
        with tf.device(self._names[learner]):
            return learner, function(*given)


@dataclass(frozen=True)
class Result:
    tower: int
    seconds: float
    figures: NDArray[np.float64]
    """The gradient's norm, and the summed loss and metrics."""
    state: list[Tensor]
    changes: Tensor


class Learners:
    def __init__(self, site: Site, count: int) -> None:
        self._site = site
        self._reports: queue.SimpleQueue[tuple[int, Result | Exception]] = queue.SimpleQueue()
        self._desks: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(count)]
        self._due: dict[int, float] = {}
        for learner in range(count):
            # Daemons, since nothing can interrupt one that hangs.
            name = f"learner {learner}"
            threading.Thread(target=self._work, args=(learner,), name=name, daemon=True).start()

    def give(self, learner: int, function: Any, given: Sequence[Any], timeout: float) -> None:
        self._due[learner] = time.monotonic() + timeout
        self._desks[learner].put((function, given))

    def next_report(self) -> tuple[int, Result | Exception | None]:
        """A busy learner's result or error, or None once it is overdue."""
        while True:
            late = min(self._due, key=self._due.__getitem__)
            report: Result | Exception | None
            began = time.monotonic()
            patience = max(self._due[late] - began, 0)
            try:
                learner, report = self._reports.get(timeout=min(patience, _LOOK_SECONDS))
            except queue.Empty:
                # While the whole process was suspended, no learner could work.
                asleep = max(time.monotonic() - began - _LOOK_SECONDS, 0)
                self._due = {learner: due + asleep for learner, due in self._due.items()}
                if patience:
                    continue
                learner, report = late, None
            if self._due.pop(learner, None) is not None:  # or it was given up on already
                return learner, report

    def _work(self, learner: int) -> None:
        while True:
            self._reports.put((learner, self._attempt(learner, *self._desks[learner].get())))

    def _attempt(self, learner: int, function: Any, given: Sequence[Any]) -> Result | Exception:
        began = time.perf_counter()
        try:
            tower, (figures, state, changes) = self._site.run(learner, function, given)
            figures = np.asarray(figures, np.float64)  # this waits for the device
        except Exception as error:
            return error
        return Result(tower, time.perf_counter() - began, figures, state, changes)
