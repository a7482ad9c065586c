"""Bounds for many dimensions: one for each point and centroid (C. Elkan), in a byte.

With many dimensions all centroids are about equally far, so one bound for them all seldom holds.
A search leaves a `Sketch` of a point's distances, stamped with the set of centroids it saw. Later,
a centroid can be nearer than sketched by no more than it lies from its place in that set. The few
that may have passed the point's own are measured; if they are many, the point is searched again.
Sketches are never updated, so no rounding builds up in them, and any change of centroids is safe:
at worst it makes rivals of them all.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact
from gputui.engine.kmeans.cpu.blas import serial_blas
from gputui.engine.kmeans.cpu.centring import Centroids
from gputui.engine.kmeans.cpu.compiling import Array, Labels, aligned, kernel
from gputui.engine.kmeans.cpu.products import FEWEST, ProductSearch
from gputui.engine.kmeans.cpu.rivals import MOST_COLUMNS, ROOM_FOR_PAIRS, Memory, sift
from gputui.engine.kmeans.cpu.searches import NONE_BARRED, Found, Sweep, bounds_budget, every_row
from gputui.engine.kmeans.cpu.sketches import Sketch
from gputui.engine.kmeans.shards import Matrix

_MOST_SETS = 32


class Elkan:
    def __init__(self, points: Matrix) -> None:
        self._points = points
        self._memory = self._allocate(0, FEWEST)
        self._sets: deque[Matrix] = deque()
        """Recent sets of centroids, the newest first."""
        self._stamp = 0

    @contextmanager
    def sweep(self, centroids: Matrix, remember: bool) -> Iterator[Sweep]:
        search = ProductSearch(centroids)
        if remember:
            self._admit(search.centroids.native)
        drifts = aligned((len(self._sets), self._memory.sketch.levels.shape[1]), centroids.dtype)
        for old, row in zip(self._sets, drifts, strict=True):
            _measure_drift(old, search.centroids, row)
        with serial_blas():
            yield _Sweep(self._points, search, self._memory, drifts, self._stamp, remember)

    def _admit(self, centroids: Matrix) -> None:
        """Make these the newest set, and fit the memory to their number."""
        n, k, budget = len(self._points), len(centroids), bounds_budget(self._points)
        overhead = 8 + 2 * self._points.itemsize
        # Where a byte for each centroid is too much, several centroids share one.
        columns = min(k + -k % FEWEST, (budget // n - overhead) // FEWEST * FEWEST, MOST_COLUMNS)
        columns = max(columns, FEWEST)
        present = self._memory.sketch.levels.shape[1]
        if not self._sets or not columns / 2 < present < columns * 2:
            self._memory = self._allocate(min(n, budget // (columns + overhead)), columns)
            self._sets.clear()
        if not (self._sets and np.array_equal(self._sets[0], centroids)):
            self._stamp += 1
            self._sets.appendleft(centroids)
        while len(self._sets) > min(max(budget // (5 * centroids.nbytes), 2), _MOST_SETS):
            self._sets.pop()

    def _allocate(self, rows: int, columns: int) -> Memory:
        sketch = Sketch(aligned((rows, columns), np.uint8), np.empty((rows, 2), self._points.dtype))
        return Memory(sketch, np.zeros(rows, np.int32), np.full(rows, -1, np.int32))


class _Sweep(NamedTuple):
    points: Matrix
    search: ProductSearch
    memory: Memory
    drifts: Matrix
    stamp: int
    remember: bool

    @property
    def doubles(self) -> Array:
        return self.search.centroids.doubles

    def nearest(self, part: slice) -> Found:
        points, memory = self.points[part], self.memory.of(part)
        found, rows = Found.room_for(points), every_row(points)
        kept = len(memory.labels)
        if kept and memory.stamps.max() > max(self.stamp - len(self.drifts), -1):
            centroids = self.search.centroids
            np.minimum(memory.labels, len(centroids.native) - 1, out=found.labels[:kept])
            unsure, pairs = np.empty(kept, np.int32), np.empty(ROOM_FOR_PAIRS, np.int32)
            given = (points, centroids, memory, self.drifts, self.stamp)
            count = sift(*given, found, rows[:kept], unsure, pairs)
            rows = np.concatenate([unsure[:count], rows[kept:]])
        unsure = rows[: len(rows) - (len(points) - kept)]
        if not (self.remember and kept):
            if len(rows):
                self.search(points, rows, NONE_BARRED, found, memory.sketch.of(slice(0)))
            return found
        memory.stamps[unsure] = -1  # until their sketches are whole, should this be cut short
        if len(rows):
            self.search(points, rows, NONE_BARRED, found, memory.sketch)
        memory.stamps[unsure] = self.stamp
        memory.labels[:] = found.labels[:kept]
        return found

    def second_nearest(self, part: slice, nearest: Labels) -> Found:
        points = self.points[part]
        found, rows = Found.room_for(points), every_row(points)
        self.search(points, rows, nearest, found, self.memory.sketch.of(slice(0)))
        return found


@kernel
def _measure_drift(old: Matrix, centroids: Centroids, drifts: Array) -> None:
    """For each column of a sketch, how far its centroids can be from their places in `old`."""
    error = centroids.error
    for column in range(len(drifts)):
        most = 0.0
        for index in range(column, len(centroids.doubles), len(drifts)):
            squared = np.inf
            if index < len(old):
                squared = exact.distance(old, index, centroids.doubles, index)
            most = squared if squared > most else most
        drifts[column] = math.sqrt(most * (1 + error.relative) + error.absolute)
