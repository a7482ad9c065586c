"""Implements `Shard` for points in host memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import cast

import numpy as np

from gputui.engine.kmeans.cpu import exact, matmul_search
from gputui.engine.kmeans.cpu.assignment import Assignment, ShardPass, all_rows
from gputui.engine.kmeans.cpu.compiler import Array, Labels, aligned, read_only
from gputui.engine.kmeans.cpu.elkan import Elkan
from gputui.engine.kmeans.cpu.half import WidenedPoints
from gputui.engine.kmeans.cpu.hamerly import Hamerly
from gputui.engine.kmeans.cpu.threads import run_in_order
from gputui.engine.kmeans.cpu.vectors import DOUBLES
from gputui.engine.kmeans.shards import (
    Matrix,
    Totals,
    Vector,
    check_centroids,
    check_rows,
    check_weights,
)

# Below these, a matrix product does not repay the copy before it and the pass after it.
_MIN_MATMUL_DIMENSIONS = 24
_MIN_MATMUL_WORK = 4096


class CpuShard:
    """Cuts the points into parts, labels the parts on several threads, and sums them in order."""

    def __init__(self, points: Matrix, weights: Vector | None, threads: int) -> None:
        check_weights(weights, len(points))
        is_half = points.dtype == np.float16
        self._points = cast(Matrix, WidenedPoints(points)) if is_half else read_only(points)
        self._weights = read_only(np.empty(0) if weights is None else np.asarray(weights, float))
        self._threads = threads

    def totals(self, centroids: Matrix) -> Totals:
        k, d = len(centroids), self._points.shape[1]
        shape = (k, d + 2 if d < DOUBLES else d + 2 + -(d + 2) % DOUBLES)

        def sum_part(shard_pass: ShardPass, part: slice) -> Array:
            assignment, table = shard_pass.nearest(part), aligned(shape, np.float64)
            table.fill(0)
            exact.accumulate(
                self._points[part], self._weights[part], shard_pass.doubles, assignment, table
            )
            return table

        table = self._sum_parts(centroids, sum_part, shape)
        sums, weights, errors = table[:, :d], table[:, d], table[:, d + 1]
        return Totals(sums.copy(), weights.copy(), errors.copy())

    def utilities(self, centroids: Matrix) -> Vector:
        check_centroids(centroids, self._points.shape[1], min_k=2)
        values = np.array(centroids, self._points.dtype, order="C")

        def sum_part(shard_pass: ShardPass, part: slice) -> Array:
            labels, squares = self._with_squares(shard_pass.nearest(part), part, values)
            second = shard_pass.second_nearest(part, labels)
            rises = self._with_squares(second, part, values).squares
            rises -= squares
            if len(self._weights):
                rises *= self._weights[part]
            return np.bincount(labels, rises, len(centroids))

        return self._sum_parts(centroids, sum_part, (len(centroids),))

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[Labels, Vector]:
        check_rows(start, stop, len(self._points))
        labels, squares = np.empty(stop - start, np.int32), np.empty(stop - start)
        values = np.array(centroids, self._points.dtype, order="C")
        with self._open_pass(centroids, update_bounds=False) as shard_pass:

            def fill(part: slice) -> None:
                out = slice(part.start - start, part.stop - start)
                assignment = shard_pass.nearest(part)
                labels[out], squares[out] = self._with_squares(assignment, part, values)

            run_in_order(_parts(start, stop, centroids), fill, lambda _: None, self._threads)
        return labels, squares

    def _with_squares(self, assignment: Assignment, part: slice, centroids: Matrix) -> Assignment:
        if not len(assignment.squares):
            points = self._points[part]
            assignment = Assignment(assignment.labels, np.empty(len(points)))
            exact.measure(points, all_rows(points), centroids, assignment)
        return assignment

    def _sum_parts(
        self,
        centroids: Matrix,
        sum_part: Callable[[ShardPass, slice], Array],
        shape: tuple[int, ...],
    ) -> Array:
        total = np.zeros(shape)

        def collect(addend: Array) -> None:
            np.add(total, addend, out=total)

        with self._open_pass(centroids, update_bounds=True) as shard_pass:
            parts = _parts(0, len(self._points), centroids)
            run_in_order(parts, lambda part: sum_part(shard_pass, part), collect, self._threads)
        return total

    def _open_pass(
        self, centroids: Matrix, update_bounds: bool
    ) -> AbstractContextManager[ShardPass]:
        check_centroids(centroids, self._points.shape[1])
        k, d = centroids.shape
        wide = (
            d >= _MIN_MATMUL_DIMENSIONS
            and k >= matmul_search.MIN_SIZE
            and k * d >= _MIN_MATMUL_WORK
        )
        method = self._elkan if wide else self._hamerly
        return method.open_pass(np.asarray(centroids, self._points.dtype), update_bounds)

    @cached_property
    def _elkan(self) -> Elkan:
        return Elkan(self._points)

    @cached_property
    def _hamerly(self) -> Hamerly:
        return Hamerly(self._points)


def _parts(start: int, stop: int, centroids: Matrix) -> list[slice]:
    """Cuts rows into parts. They fix the order of summation, so only shapes decide their size."""
    k, d = centroids.shape
    work = d * (k + 64)
    # A part is long enough to dwarf Python's overhead, yet stays in the cache between kernels.
    size = min(max(2**25 // work, 4096), 65536)
    # A small shard is still shared out, as long as each part repays waking a thread.
    size = min(size, max((stop - start) // 16, 2**23 // work, 256))
    # With this many rows, a part's own table of sums is smaller than its points.
    size = max(size, 4 * k)
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
