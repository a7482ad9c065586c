"""A shard in host memory: cut it into parts, label each part, and add the parts up in order."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import numpy as np

from gputui.engine.kmeans.cpu import exact
from gputui.engine.kmeans.cpu.bounds import affordable_rows, drift_between, sift
from gputui.engine.kmeans.cpu.compiling import Array, Labels, read_only
from gputui.engine.kmeans.cpu.direct import DirectSearch
from gputui.engine.kmeans.cpu.products import ProductSearch
from gputui.engine.kmeans.cpu.searches import NO_BOUNDS, NONE_BARRED, Search
from gputui.engine.kmeans.cpu.threads import run_in_order, serial_blas
from gputui.engine.kmeans.shards import Matrix, Totals, Vector

Result = TypeVar("Result")

# Up to here in either d or k, a matrix product does not repay the copy and the second pass.
_MOST_DIRECT_DIMENSIONS = 48
_MOST_DIRECT_CLUSTERS = 8
# With fewer centroids, searching them all costs no more than checking a bound.
_FEWEST_BOUNDED_CLUSTERS = 32
_WORK_PER_PART = 2**24


class CpuShard:
    def __init__(self, points: Matrix, weights: Vector | None, threads: int) -> None:
        self._points = read_only(points)
        self._weights = read_only(np.empty(0) if weights is None else np.asarray(weights, float))
        self._threads = threads
        self._labels, self._bounds = np.empty(0, np.int32), NO_BOUNDS
        self._anchor: Array | None = None
        """The centroids that the labels and bounds hold for."""

    def totals(self, centroids: Matrix) -> Totals:
        sweep = self._sweep(centroids, remember=True)
        k, d = centroids.shape
        table = np.zeros((k, d + 2))

        def add_up(part: slice) -> Array:
            share = np.zeros_like(table)
            labels = sweep.labels(part)
            exact.accumulate(self._points[part], self._weights[part], sweep.doubles, labels, share)
            return share

        def collect(share: Array) -> None:
            np.add(table, share, out=table)

        sweep.run(0, len(self._points), add_up, collect)
        return Totals(table[:, :d].copy(), table[:, d].copy(), table[:, d + 1].copy())

    def utilities(self, centroids: Matrix) -> Vector:
        if len(centroids) < 2:
            raise ValueError("utilities need at least two centroids")
        sweep = self._sweep(centroids, remember=True)
        utilities = np.zeros(len(centroids))

        def add_up(part: slice) -> Array:
            points, labels = self._points[part], sweep.labels(part)
            seconds = np.empty_like(labels)
            sweep.search(points, sweep.every_row(part), labels, seconds, NO_BOUNDS)
            near, rise = np.empty(len(points)), np.empty(len(points))
            exact.measure(points, sweep.doubles, labels, near)
            exact.measure(points, sweep.doubles, seconds, rise)
            rise -= near
            if len(self._weights):
                rise *= self._weights[part]
            return np.bincount(labels, rise, len(centroids))

        def collect(share: Array) -> None:
            np.add(utilities, share, out=utilities)

        sweep.run(0, len(self._points), add_up, collect)
        return utilities

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[Labels, Vector]:
        if not 0 <= start <= stop <= len(self._points):
            raise ValueError(f"rows {start} to {stop} are not among {len(self._points)}")
        sweep = self._sweep(centroids, remember=False)
        labels, distances = np.empty(stop - start, np.int32), np.empty(stop - start)

        def fill(part: slice) -> None:
            out = slice(part.start - start, part.stop - start)
            labels[out] = sweep.labels(part)
            exact.measure(self._points[part], sweep.doubles, labels[out], distances[out])

        sweep.run(start, stop, fill, lambda _: None)
        return labels, distances

    def _sweep(self, centroids: Matrix, remember: bool) -> "_Sweep":
        # The kernels check no index, so a wrong shape must stop here.
        if centroids.shape[1:] != self._points.shape[1:] or not len(centroids):
            raise ValueError(f"centroids {centroids.shape} do not fit points {self._points.shape}")
        return _Sweep(self, np.asarray(centroids, self._points.dtype), remember)


class _Sweep:
    """One pass over a shard's rows, with one set of centroids."""

    def __init__(self, shard: CpuShard, centroids: Matrix, remember: bool) -> None:
        k, d = centroids.shape
        self._shard = shard
        self.doubles = np.array(centroids, np.float64, order="C")
        self._direct = d <= _MOST_DIRECT_DIMENSIONS or k <= _MOST_DIRECT_CLUSTERS
        self.search: Search = (DirectSearch if self._direct else ProductSearch)(
            centroids, self.doubles
        )
        # Parts fix the order of summation, so their size may depend on nothing but the shape.
        # At 4k rows or more, a part's own table of sums is smaller than its points.
        self._part_rows = max(_WORK_PER_PART // (d * (k + 64)), 2048, 4 * k)
        self._rows = np.arange(min(self._part_rows, len(shard._points)), dtype=np.int32)
        bounded = k >= _FEWEST_BOUNDED_CLUSTERS
        self._remember = remember and bounded
        self._drift = None
        if bounded and shard._anchor is not None:
            self._drift = drift_between(shard._anchor, self.doubles)

    def run(
        self,
        start: int,
        stop: int,
        work: Callable[[slice], Result],
        collect: Callable[[Result], None],
    ) -> None:
        shard, size = self._shard, self._part_rows
        if self._remember:
            shard._anchor = None  # a pass cut short leaves bounds that hold for neither set
            if not len(shard._labels):
                rows = affordable_rows(shard._points)
                shard._labels, shard._bounds = np.zeros(rows, np.int32), np.zeros(rows, np.float32)
        parts = [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
        with nullcontext() if self._direct else serial_blas():
            run_in_order(parts, work, collect, shard._threads)
        if self._remember:
            shard._anchor = self.doubles

    def every_row(self, part: slice) -> Labels:
        return self._rows[: part.stop - part.start]

    def labels(self, part: slice) -> Labels:
        """The labels of one part, by way of its bounds as far as it has any."""
        shard, rows = self._shard, self.every_row(part)
        points, labels = shard._points[part], np.empty_like(rows)
        kept = 0
        if self._remember or self._drift is not None:
            known, bounds = shard._labels[part], shard._bounds[part]
            if not self._remember:
                known, bounds = known.copy(), bounds.copy()
            kept = len(known)
            unsure = rows[:kept]
            if self._drift is not None:
                unsure = np.empty_like(known)
                count = sift(points[:kept], self.doubles, self._drift, known, bounds, unsure)
                unsure = unsure[:count]
            if len(unsure):
                self.search(points, unsure, NONE_BARRED, known, bounds)
            labels[:kept] = known
        if kept < len(rows):
            self.search(points, rows[kept:], NONE_BARRED, labels, NO_BOUNDS)
        return labels
