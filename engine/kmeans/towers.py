"""Splits the points among towers, which work in parallel. Their totals are merged in order."""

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
from gputui.engine.kmeans.cpu.half import widen
from gputui.engine.kmeans.shards import Matrix, Shard, Totals, Vector
from gputui.engine.sharding import split_rows

Result = TypeVar("Result")
Array = Any
"""A NumPy or a CuPy array."""

_MIN_PIECE_ROWS, _MAX_PIECE_ROWS = 2**16, 2**22


@dataclass(frozen=True)
class Backend:
    """Opens each tower's shard, on its CUDA device or on its share of the CPU's cores."""

    towers: int
    open: Callable[[Array, Vector | None, int], Shard]
    """Takes a tower's points, their weights and the tower's number."""

    @classmethod
    def on_cpu(cls, towers: int = 1) -> Self:
        threads = max(len(os.sched_getaffinity(0)) // towers, 1)
        return cls(
            towers, lambda points, weights, _: cpu.open_shard(on_host(points), weights, threads)
        )

    @classmethod
    def on_gpus(cls, devices: Sequence[int], max_clusters: int, share: int | None = None) -> Self:
        if reason := cuda.unavailable():
            raise GputuiError(reason)

        def open_shard(points: Array, weights: Vector | None, tower: int) -> Shard:
            return cuda.open_shard(points, weights, devices[tower], max_clusters, share)

        return cls(len(devices), open_shard)

    @classmethod
    def for_devices(cls, devices: Sequence[Device], max_clusters: int) -> Self:
        """Returns the backend for a run's towers."""
        if devices[0].kind == "cpu":
            return cls.on_cpu(len(devices))
        # The worker's environment shows CUDA only these cards, in the towers' order.
        return cls.on_gpus(range(len(devices)), max_clusters, devices[0].share)


def on_host(array: Array) -> NDArray[Any]:
    """Returns a NumPy array, copying from the GPU if need be."""
    return np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)


@dataclass(frozen=True)
class PassResult:
    """The totals of one pass over the points, and each tower's part in it."""

    totals: Totals
    errors: Vector
    """[towers]: each tower's share of the inertia. `weights` and `seconds` are by tower too."""
    weights: Vector
    seconds: Vector

    @property
    def inertia(self) -> float:
        return float(self.errors.sum())


class ShardedPoints:
    """The points [n, d] and their weights [n], split into one shard for each tower."""

    def __init__(self, points: Array, weights: Vector | None, backend: Backend) -> None:
        self.n_points, self.n_dims = points.shape
        self.dtype = np.promote_types(points.dtype, np.float32)
        """The type of the centroids, and of what `take` returns. The points may be float16."""
        self.weights = weights
        self._points = points
        self._backend = backend
        self.rows = split_rows(self.n_points, min(backend.towers, self.n_points))
        self._threads = ThreadPoolExecutor(backend.towers, "tower")

    @cached_property
    def shards(self) -> list[Shard]:
        def open_shard(tower: int) -> Shard:
            rows = slice(self.rows[tower].start, self.rows[tower].stop)
            weights = None if self.weights is None else self.weights[rows]
            return self._backend.open(self._points[rows], weights, tower)

        return self._map_towers(open_shard, range(len(self.rows)))

    @property
    def notices(self) -> list[str]:
        """Messages from the backend for the user, such as that it has to stream the points."""
        texts = (getattr(shard, "notice", None) for shard in self.shards)
        return [f"tower {tower}: {text}" for tower, text in enumerate(texts) if text]

    def take(self, indices: NDArray[np.intp]) -> Matrix:
        """Copies the rows at `indices` to the host, as `dtype`."""
        rows = np.ascontiguousarray(on_host(self._points[indices]))
        return widen(rows) if rows.dtype == np.float16 else rows

    def weights_of(self, indices: NDArray[np.intp] | slice, count: int) -> Vector:
        """Returns the weights of these `count` rows, which are all 1 if there are no weights."""
        return np.ones(count) if self.weights is None else self.weights[indices]

    def subset(self, indices: NDArray[np.intp]) -> "ShardedPoints":
        """Returns a mini-batch of these rows, sharded on the same backend."""
        weights = None if self.weights is None else self.weights[indices]
        batch = ShardedPoints(self.take(indices), weights, self._backend)
        batch._threads = self._threads
        return batch

    def run_pass(self, centroids: Matrix) -> PassResult:
        """Assigns each point to the nearest of `centroids` [k, d], and sums each cluster."""

        def timed(shard: Shard) -> tuple[Totals, float]:
            start = time.perf_counter()
            return shard.totals(centroids), time.perf_counter() - start

        parts, seconds = zip(*self._map_towers(timed, self.shards), strict=True)
        merged = Totals(
            sums=sum((part.sums for part in parts[1:]), parts[0].sums),
            weights=np.sum([part.weights for part in parts], axis=0),
            errors=np.sum([part.errors for part in parts], axis=0),
        )
        errors, weights = np.array([(p.errors.sum(), p.weights.sum()) for p in parts]).T
        return PassResult(merged, errors, weights, np.array(seconds))

    def utilities(self, centroids: Matrix) -> Vector:
        """Returns [k]: how much the inertia would rise without each centroid."""
        parts = self._map_towers(lambda shard: shard.utilities(centroids), self.shards)
        return np.asarray(np.sum(parts, axis=0))

    def nearest(self, centroids: Matrix) -> Iterator[tuple[slice, NDArray[np.int32], Vector]]:
        """Yields (rows, labels, squared distances) for all rows, in pieces of bounded size."""
        size = min(max(self.n_points // 16, _MIN_PIECE_ROWS), _MAX_PIECE_ROWS)
        for shard, rows in zip(self.shards, self.rows, strict=True):
            for start in range(0, len(rows), size):
                stop = min(start + size, len(rows))
                yield (
                    slice(rows.start + start, rows.start + stop),
                    *shard.nearest(centroids, start, stop),
                )

    @cached_property
    def variance(self) -> float:
        """The mean variance of a column. The towers compute it as the inertia about the mean."""
        totals = self.run_pass(self.take(np.zeros(1, np.intp))).totals
        mean = (totals.sums / totals.weights).astype(self.dtype)
        return float(self.run_pass(mean).inertia / (totals.weights[0] * self.n_dims))

    def _map_towers(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return [work(items[0])] if len(items) == 1 else list(self._threads.map(work, items))
