"""Elkan's algorithm for many dimensions: a lower bound for each point and centroid, in a byte.

In many dimensions all centroids are about equally far, so a single bound for them all seldom holds.
A search stores `QuantisedBounds` for each point, with the version of the centroids that it saw.
Later, a centroid can be nearer than its bound by no more than its drift: its distance from where it
was in that version. The few candidates that may now beat the point's centroid are measured. If
there are many, the point is searched again.

Unlike in Elkan's paper, bounds are never updated, so no rounding builds up in them. Any change of
centroids is safe: at worst it makes them all candidates.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact
from gputui.engine.kmeans.cpu.assignment import (
    NO_EXCLUSIONS,
    Assignment,
    ShardPass,
    all_rows,
    bounds_budget,
)
from gputui.engine.kmeans.cpu.blas import serial_blas
from gputui.engine.kmeans.cpu.candidates import (
    MAX_GROUPS,
    PAIRS_CAPACITY,
    BoundsCache,
    check_bounds,
)
from gputui.engine.kmeans.cpu.centred_centroids import CentredCentroids
from gputui.engine.kmeans.cpu.compiler import Array, Labels, aligned, kernel
from gputui.engine.kmeans.cpu.matmul_search import MIN_SIZE, MatmulSearch
from gputui.engine.kmeans.cpu.quantised_bounds import QuantisedBounds
from gputui.engine.kmeans.shards import Matrix

_MAX_HISTORY = 32


class Elkan:
    """Keeps the bounds for a shard's points [n, d] from one pass to the next."""

    def __init__(self, points: Matrix) -> None:
        self._points = points
        self._cache = self._allocate(0, MIN_SIZE)
        self._history: deque[Matrix] = deque()
        """Recent sets of centroids, the newest first. The newest has the number `_version`."""
        self._version = 0

    @contextmanager
    def open_pass(self, centroids: Matrix, update_bounds: bool) -> Iterator[ShardPass]:
        search = MatmulSearch(centroids)
        if update_bounds:
            self._add_to_history(search.centroids.values)
        drifts = aligned((len(self._history), self._cache.bounds.levels.shape[1]), centroids.dtype)
        for old, row in zip(self._history, drifts, strict=True):
            _measure_drift(old, search.centroids, row)
        with serial_blas():
            yield _ElkanPass(
                self._points, search, self._cache, drifts, self._version, update_bounds
            )

    def _add_to_history(self, centroids: Matrix) -> None:
        """Makes these centroids the newest version, and resizes the cache for their number."""
        n, k, budget = len(self._points), len(centroids), bounds_budget(self._points)
        overhead = 8 + 2 * self._points.itemsize
        # Where a byte for each centroid is too much, several centroids share one.
        groups = min(k + -k % MIN_SIZE, (budget // n - overhead) // MIN_SIZE * MIN_SIZE, MAX_GROUPS)
        groups = max(groups, MIN_SIZE)
        allocated = self._cache.bounds.levels.shape[1]
        if not self._history or not groups / 2 < allocated < groups * 2:
            self._cache = self._allocate(min(n, budget // (groups + overhead)), groups)
            self._history.clear()
        if not (self._history and np.array_equal(self._history[0], centroids)):
            self._version += 1
            self._history.appendleft(centroids)
        while len(self._history) > min(max(budget // (5 * centroids.nbytes), 2), _MAX_HISTORY):
            self._history.pop()

    def _allocate(self, rows: int, groups: int) -> BoundsCache:
        bounds = QuantisedBounds(
            aligned((rows, groups), np.uint8), np.empty((rows, 2), self._points.dtype)
        )
        return BoundsCache(bounds, np.zeros(rows, np.int32), np.full(rows, -1, np.int32))


class _ElkanPass(NamedTuple):
    points: Matrix
    search: MatmulSearch
    cache: BoundsCache
    drifts: Matrix
    version: int
    update_bounds: bool

    @property
    def doubles(self) -> Array:
        return self.search.centroids.doubles

    def nearest(self, part: slice) -> Assignment:
        points, cache = self.points[part], self.cache.select(part)
        assignment, rows = Assignment.empty_for(points), all_rows(points)
        n_cached = len(cache.labels)
        if n_cached and cache.versions.max() > max(self.version - len(self.drifts), -1):
            centroids = self.search.centroids
            np.minimum(cache.labels, len(centroids.values) - 1, out=assignment.labels[:n_cached])
            to_search, pairs = np.empty(n_cached, np.int32), np.empty(PAIRS_CAPACITY, np.int32)
            count = check_bounds(
                points, centroids, cache, self.drifts, self.version,
                assignment, rows[:n_cached], to_search, pairs,
            )  # fmt: skip
            rows = np.concatenate([to_search[:count], rows[n_cached:]])
        to_search = rows[: len(rows) - (len(points) - n_cached)]
        if not (self.update_bounds and n_cached):
            if len(rows):
                self.search(points, rows, NO_EXCLUSIONS, assignment, cache.bounds.select(slice(0)))
            return assignment
        cache.versions[to_search] = -1  # invalid meanwhile, in case this is interrupted
        if len(rows):
            self.search(points, rows, NO_EXCLUSIONS, assignment, cache.bounds)
        cache.versions[to_search] = self.version
        cache.labels[:] = assignment.labels[:n_cached]
        return assignment

    def second_nearest(self, part: slice, nearest: Labels) -> Assignment:
        points = self.points[part]
        assignment, rows = Assignment.empty_for(points), all_rows(points)
        self.search(points, rows, nearest, assignment, self.cache.bounds.select(slice(0)))
        return assignment


@kernel
def _measure_drift(old: Matrix, centroids: CentredCentroids, drifts: Array) -> None:
    """Writes to `drifts` [groups] the furthest that each group's centroids are from `old`."""
    error = centroids.error
    for group in range(len(drifts)):
        largest = 0.0
        for index in range(group, len(centroids.doubles), len(drifts)):
            squared = np.inf
            if index < len(old):
                squared = exact.distance(old, index, centroids.doubles, index)
            largest = squared if squared > largest else largest
        drifts[group] = math.sqrt(largest * (1 + error.relative) + error.absolute)
