"""A shard in host memory: cut it into parts, label each part, and add the parts up in order."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from gputui.engine.kmeans.cpu import exact, products
from gputui.engine.kmeans.cpu.compiling import Array, Labels, aligned, read_only
from gputui.engine.kmeans.cpu.elkan import Elkan
from gputui.engine.kmeans.cpu.hamerly import Hamerly
from gputui.engine.kmeans.cpu.lanes import DOUBLES
from gputui.engine.kmeans.cpu.searches import Found, Sweep, every_row
from gputui.engine.kmeans.cpu.threads import run_in_order
from gputui.engine.kmeans.shards import Matrix, Totals, Vector

# Below these, a matrix product does not repay the copy before it and the pass after it.
_FEWEST_PRODUCT_DIMENSIONS = 24
_LEAST_PRODUCT_WORK = 4096


class CpuShard:
    def __init__(self, points: Matrix, weights: Vector | None, threads: int) -> None:
        if weights is not None and len(weights) != len(points):
            raise ValueError(f"there are {len(weights)} weights for {len(points)} points")
        self._points = read_only(points)
        self._weights = read_only(np.empty(0) if weights is None else np.asarray(weights, float))
        self._threads = threads

    def totals(self, centroids: Matrix) -> Totals:
        k, d = len(centroids), self._points.shape[1]
        shape = (k, d + 2 if d < DOUBLES else d + 2 + -(d + 2) % DOUBLES)

        def share(sweep: Sweep, part: slice) -> Array:
            found, table = sweep.nearest(part), aligned(shape, np.float64)
            table.fill(0)
            exact.accumulate(self._points[part], self._weights[part], sweep.doubles, found, table)
            return table

        table = self._add_up(centroids, share, shape)
        return Totals(table[:, :d].copy(), table[:, d].copy(), table[:, d + 1].copy())

    def utilities(self, centroids: Matrix) -> Vector:
        if len(centroids) < 2:
            raise ValueError("utilities need at least two centroids")
        native = np.array(centroids, self._points.dtype, order="C")

        def share(sweep: Sweep, part: slice) -> Array:
            labels, squares = self._measured(sweep.nearest(part), part, native)
            rises = self._measured(sweep.second_nearest(part, labels), part, native).squares
            rises -= squares
            if len(self._weights):
                rises *= self._weights[part]
            return np.bincount(labels, rises, len(centroids))

        return self._add_up(centroids, share, (len(centroids),))

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[Labels, Vector]:
        if not 0 <= start <= stop <= len(self._points):
            raise ValueError(f"rows {start} to {stop} are not among {len(self._points)}")
        labels, squares = np.empty(stop - start, np.int32), np.empty(stop - start)
        native = np.array(centroids, self._points.dtype, order="C")
        with self._sweep(centroids, remember=False) as sweep:

            def fill(part: slice) -> None:
                out = slice(part.start - start, part.stop - start)
                labels[out], squares[out] = self._measured(sweep.nearest(part), part, native)

            run_in_order(_parts(start, stop, centroids), fill, lambda _: None, self._threads)
        return labels, squares

    def _measured(self, found: Found, part: slice, centroids: Matrix) -> Found:
        if not len(found.squares):
            points, found = self._points[part], Found(found.labels, np.empty(len(found.labels)))
            exact.measure(points, every_row(points), centroids, found)
        return found

    def _add_up(
        self, centroids: Matrix, share: Callable[[Sweep, slice], Array], shape: tuple[int, ...]
    ) -> Array:
        total = np.zeros(shape)

        def collect(addend: Array) -> None:
            np.add(total, addend, out=total)

        with self._sweep(centroids, remember=True) as sweep:
            parts = _parts(0, len(self._points), centroids)
            run_in_order(parts, lambda part: share(sweep, part), collect, self._threads)
        return total

    def _sweep(self, centroids: Matrix, remember: bool) -> AbstractContextManager[Sweep]:
        # The kernels check no index, so a wrong shape must stop here.
        if centroids.shape[1:] != self._points.shape[1:] or not len(centroids):
            raise ValueError(f"centroids {centroids.shape} do not fit points {self._points.shape}")
        k, d = centroids.shape
        wide = (
            d >= _FEWEST_PRODUCT_DIMENSIONS
            and k >= products.FEWEST
            and k * d >= _LEAST_PRODUCT_WORK
        )
        method = self._elkan if wide else self._hamerly
        return method.sweep(np.asarray(centroids, self._points.dtype), remember)

    @cached_property
    def _elkan(self) -> Elkan:
        return Elkan(self._points)

    @cached_property
    def _hamerly(self) -> Hamerly:
        return Hamerly(self._points)


def _parts(start: int, stop: int, centroids: Matrix) -> list[slice]:
    """Parts fix the order of summation, so their size may depend on nothing but the shapes."""
    k, d = centroids.shape
    work = d * (k + 64)
    # Long enough to dwarf Python's share, and short enough to stay in the cache between kernels.
    size = min(max(2**25 // work, 4096), 65536)
    # A small shard is still shared out, as long as each part repays waking a thread.
    size = min(size, max((stop - start) // 16, 2**23 // work, 256))
    # With this many rows, a part's own table of sums is smaller than its points.
    size = max(size, 4 * k)
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
