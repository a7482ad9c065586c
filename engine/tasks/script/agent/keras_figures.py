"""Reads the figures of Keras's batches on another thread, so that training never waits for them."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from .keras_step import Execution
from .session import Figures, session

_WAITED_SECONDS = 0.001
"""A read that takes longer has waited for the device, and so shows when the device finished."""
_ESTIMATED = (
    "gputui cannot see into this model's train step, so it estimates each batch's loss from the "
    "running mean that Keras logs"
)
_NO_GRADIENT_NORM = (
    "there is no gradient norm for this model: gputui reads it only where that cannot change the "
    "results, which rules out XLA, JAX and several replicas, and with TensorFlow also loss scaling "
    "and gradient accumulation"
)

_thread = ThreadPoolExecutor(1, thread_name_prefix="gputui")
_noticed: set[str] = set()


class _Batch(NamedTuple):
    execution: Execution | None
    running_mean: Any
    before: int
    """How many of the epoch's batches came before this execution."""
    batches: int


class _FutureFigures(Figures):
    def __init__(self, future: Future[dict[str, float]]) -> None:
        self._future = future

    def read(self, *, wait: bool) -> Mapping[str, Any] | None:
        return self._future.result() if wait or self._future.done() else None


class FigureReader:
    """Gathers the batches of a step. Only the reading thread converts tensors to numbers."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._in_epoch = 0
        self._last_mean = self._last_ready = 0.0
        self._last_sample: list[float] | None = None

    def begin_epoch(self) -> None:
        self._in_epoch = 0

    def add(self, execution: Execution | None, logs: Any, count: int) -> None:
        """Take one call of the train function, which trained on `count` batches."""
        mean = logs.get("loss") if isinstance(logs, Mapping) else None
        if mean is not None and not (execution and "loss" in execution.figures):
            self.notice_once(_ESTIMATED)
        self._batches.append(_Batch(execution, mean, self._in_epoch, count))
        self._in_epoch += count

    def take_step(self, *, is_undone: bool) -> Figures:
        """Return the figures of the batches since the last step, whose loss is their mean.

        `is_undone` says that a rollback follows, which must not count as the next step's update.
        """
        batches, self._batches = self._batches, []
        last = batches[-1].execution
        if last and "loss" in last.figures and "grad_norm" not in last.figures:
            self.notice_once(_NO_GRADIENT_NORM)
        return _FutureFigures(_thread.submit(self._read, batches, is_undone))

    def notice_once(self, text: str) -> None:
        """Give a notice, unless this process has given it already."""
        if text not in _noticed:
            _noticed.add(text)
            session.notice(text)

    def _read(self, batches: list[_Batch], is_undone: bool) -> dict[str, float]:
        figures: dict[str, float] = {}
        losses, busy, sample = [], [], None
        for execution, running_mean, before, count in batches:
            figures = {}
            if execution:
                began = time.perf_counter()
                tensors = dict(execution.figures)
                sample = _to_list(tensors.pop("sample")) if "sample" in tensors else None
                figures = {name: float(value) for name, value in tensors.items()}
                now = time.perf_counter()
                ready = now if now - began > _WAITED_SECONDS else execution.returned
                busy.append(max(0.0, ready - max(execution.began, self._last_ready)))
                self._last_ready = ready
            if "loss" in figures:
                losses.append(figures["loss"])
            elif running_mean is not None:
                total_before = self._last_mean * before if before else 0.0
                self._last_mean = float(running_mean)
                losses.append((self._last_mean * (before + count) - total_before) / count)
        if losses:
            figures["loss"] = sum(losses) / len(losses)
        if busy:
            figures["busy"] = sum(busy)
        if sample and self._last_sample and len(sample) == len(self._last_sample):
            figures["update_size"] = math.dist(sample, self._last_sample)
        self._last_sample = None if is_undone else sample
        return figures


def _to_list(tensor: Any) -> list[float]:
    return list((tensor if hasattr(tensor, "tolist") else tensor.numpy()).tolist())
