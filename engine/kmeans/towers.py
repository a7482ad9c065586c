"""The points, shared among towers. Towers work at once, and their totals are merged in order."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError
from gputui.engine.kmeans import cpu, cuda
from gputui.engine.kmeans.shards import Matrix, Shard, Totals, Vector
from gputui.engine.sharding import split_rows

Result = TypeVar("Result")
Array = Any
"""A NumPy or a CuPy array."""

_FEWEST_LABELS, _MOST_LABELS = 2**16, 2**22


@dataclass(frozen=True)
class Backend:
    """Where shards are opened: on these CUDA devices, or on so many shares of the CPU's cores."""

    towers: int
    open: Callable[[Array, Vector | None, int], Shard]

    @classmethod
    def on_cpu(cls, towers: int = 1) -> Self:
        threads = max(len(os.sched_getaffinity(0)) // towers, 1)
        return cls(
            towers, lambda points, weights, _: cpu.open_shard(on_host(points), weights, threads)
        )

    @classmethod
    def on_gpus(cls, devices: Sequence[int], most_clusters: int) -> Self:
        if reason := cuda.unavailable():
            raise GputuiError(reason)

        def open_shard(points: Array, weights: Vector | None, tower: int) -> Shard:
            return cuda.open_shard(points, weights, devices[tower], most_clusters)

        return cls(len(devices), open_shard)

    @classmethod
    def for_devices(cls, devices: Sequence[Device], most_clusters: int) -> Self:
        """Returns the backend for a run's towers."""
        if devices[0].kind == "cpu":
            return cls.on_cpu(len(devices))
        # The worker's environment shows CUDA only these cards, in the towers' order.
        return cls.on_gpus(range(len(devices)), most_clusters)


def on_host(array: Array) -> NDArray[Any]:
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


@dataclass(frozen=True)
class Sweep:
    """One pass over the points."""

    totals: Totals
    errors: Vector
    """By tower, as `weights` and `seconds` are."""
    weights: Vector
    seconds: Vector

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())


class ShardedPoints:
    def __init__(self, points: Array, weights: Vector | None, backend: Backend) -> None:
        self.count, self.width = points.shape
        self.dtype = points.dtype
        self.weights = weights
        self._points = points
        self._backend = backend
        self.rows = split_rows(self.count, min(backend.towers, self.count))
        self._threads = ThreadPoolExecutor(backend.towers, "tower")

    @cached_property
    def shards(self) -> list[Shard]:
        def open_shard(tower: int) -> Shard:
            own = slice(self.rows[tower].start, self.rows[tower].stop)
            weights = None if self.weights is None else self.weights[own]
            return self._backend.open(self._points[own], weights, tower)

        return self._each(open_shard, range(len(self.rows)))

    @property
    def notices(self) -> list[str]:
        """What the back end has to say of how it holds the points."""
        said = (getattr(shard, "notice", None) for shard in self.shards)
        return [f"tower {tower}: {text}" for tower, text in enumerate(said) if text]

    def take(self, indices: NDArray[np.intp]) -> Matrix:
        """These rows, on the host."""
        return np.ascontiguousarray(on_host(self._points[indices]))

    def weights_of(self, indices: NDArray[np.intp] | slice, count: int) -> Vector:
        return np.ones(count) if self.weights is None else self.weights[indices]

    def subset(self, indices: NDArray[np.intp]) -> "ShardedPoints":
        weights = None if self.weights is None else self.weights[indices]
        part = ShardedPoints(self.take(indices), weights, self._backend)
        part._threads = self._threads
        return part

    def sweep(self, centroids: Matrix) -> Sweep:
        def timed(shard: Shard) -> tuple[Totals, float]:
            began = time.perf_counter()
            return shard.totals(centroids), time.perf_counter() - began

        parts, seconds = zip(*self._each(timed, self.shards), strict=True)
        merged = Totals(
            sums=sum((part.sums for part in parts[1:]), parts[0].sums),
            weights=np.sum([part.weights for part in parts], axis=0),
            errors=np.sum([part.errors for part in parts], axis=0),
        )
        errors, weights = np.array([(p.errors.sum(), p.weights.sum()) for p in parts]).T
        return Sweep(merged, errors, weights, np.array(seconds))

    def utilities(self, centroids: Matrix) -> Vector:
        parts = self._each(lambda shard: shard.utilities(centroids), self.shards)
        return np.asarray(np.sum(parts, axis=0))

    def nearest(self, centroids: Matrix) -> Iterator[tuple[slice, NDArray[np.int32], Vector]]:
        """Every row's label and squared distance, in order, a bounded piece at a time."""
        size = min(max(self.count // 16, _FEWEST_LABELS), _MOST_LABELS)
        for shard, rows in zip(self.shards, self.rows, strict=True):
            for start in range(0, len(rows), size):
                stop = min(start + size, len(rows))
                yield (
                    slice(rows.start + start, rows.start + stop),
                    *shard.nearest(centroids, start, stop),
                )

    @cached_property
    def variance(self) -> float:
        """Of a column, on average. It is the inertia about the mean, so the towers can find it."""
        totals = self.sweep(self.take(np.zeros(1, np.intp))).totals
        mean = (totals.sums / totals.weights).astype(self.dtype)
        return float(self.sweep(mean).inertia / (totals.weights[0] * self.width))

    def _each(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return [work(items[0])] if len(items) == 1 else list(self._threads.map(work, items))
