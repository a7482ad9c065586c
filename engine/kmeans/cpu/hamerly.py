"""Hamerly's algorithm for few dimensions: one lower bound for each point, to skip searches.

A point keeps its label and a lower bound on its distance to every other centroid. The bound shrinks
by the furthest that any centroid moves, so a single centroid that jumps would spoil every bound. So
the "movers" (new centroids, and the few that moved most) are also bounded by the triangle
inequality: a mover at a distance g from a point's centroid is at least g − ‖x − c‖ from the point.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, int16_dot
from gputui.engine.kmeans.cpu.assignment import (
    NO_EXCLUSIONS,
    UNMEASURED,
    Assignment,
    ShardPass,
    all_rows,
    bounds_budget,
)
from gputui.engine.kmeans.cpu.compiler import Array, Labels, kernel, no_unroll, nonnegative
from gputui.engine.kmeans.cpu.direct_search import NO_BOUNDS, DirectSearch, rounded_down
from gputui.engine.kmeans.cpu.int16_search import Int16Search
from gputui.engine.kmeans.shards import Matrix, Vector

# Checking a point's bound costs about as much as searching this many centroids.
_CENTROIDS_PER_CHECK = 32
_TRIAL_ROWS = 256
# Below these, quantising the points takes longer than it saves.
_MIN_INT16_DIMENSIONS = 12
_MIN_INT16_CLUSTERS = 24
_BYTES_PER_ROW = 8
_MAX_MOVERS = 16
# These margins far exceed the error of a float64 distance, from rounding and from underflow.
_SLACK = 1e-9
_FLOOR = 1e-150


class Drift(NamedTuple):
    """How the centroids differ from those that the bounds were computed for."""

    new_labels: Labels
    """[old k]: the new index of each old centroid, or −1 where it has gone."""
    mover_distances: Vector
    """[k]: the distance to the nearest mover, other than the centroid itself."""
    max_shift: float
    """The furthest any centroid moved, which is infinite if one is new."""
    max_other_shift: float
    """The furthest that any centroid but the movers moved."""


class Hamerly:
    """Keeps the labels and bounds for a shard's points [n, d] from one pass to the next."""

    def __init__(self, points: Matrix) -> None:
        self._points = points
        self._labels, self._bounds = np.empty(0, np.int32), NO_BOUNDS
        self._reference: Array | None = None
        """The centroids that the labels and bounds hold for."""

    @contextmanager
    def open_pass(self, centroids: Matrix, update_bounds: bool) -> Iterator[ShardPass]:
        """With `update_bounds`, the caller must call `nearest` for every row."""
        k, d = centroids.shape
        is_fast = int16_dot.AVAILABLE and int16_dot.HAS_VNNI
        use_int16 = is_fast and d >= _MIN_INT16_DIMENSIONS and k >= _MIN_INT16_CLUSTERS
        search, drift = (Int16Search if use_int16 else DirectSearch)(centroids), None
        bounded = k > _CENTROIDS_PER_CHECK
        update_bounds = update_bounds and bounded
        if bounded and self._reference is not None:
            drift = _drift_between(self._reference, search.doubles)
        if update_bounds:
            self._reference = None  # an interrupted pass leaves bounds valid for neither set
            if not len(self._labels):
                rows = min(len(self._points), bounds_budget(self._points) // _BYTES_PER_ROW)
                self._labels, self._bounds = np.empty(rows, np.int32), np.empty(rows, np.float32)
        cached = slice(None if update_bounds or drift else 0)
        yield _HamerlyPass(
            self._points, search, drift, self._labels[cached], self._bounds[cached], update_bounds
        )
        if update_bounds:
            self._reference = search.doubles


class _HamerlyPass(NamedTuple):
    points: Matrix
    search: DirectSearch
    drift: Drift | None
    labels: Labels
    bounds: Array
    update_bounds: bool

    @property
    def doubles(self) -> Array:
        return self.search.doubles

    def nearest(self, part: slice) -> Assignment:
        points, old_labels, bounds = self.points[part], self.labels[part], self.bounds[part]
        rows = all_rows(points)
        labels = np.empty_like(rows)
        count = n_cached = len(old_labels)
        if not self.update_bounds:
            bounds = bounds.copy()
        if self.drift and n_cached:
            rows = rows.copy()
            count = _check_bounds(
                points, self.doubles, self.drift, old_labels, bounds, labels, rows
            )
        if count:
            self.search(points, rows[:count], NO_EXCLUSIONS, labels, bounds)
        if n_cached < len(points):
            self.search(points, rows[n_cached:], NO_EXCLUSIONS, labels, NO_BOUNDS)
        if self.update_bounds:
            old_labels[:] = labels[:n_cached]
        return Assignment(labels, UNMEASURED)

    def second_nearest(self, part: slice, nearest: Labels) -> Assignment:
        points, labels = self.points[part], np.empty_like(nearest)
        self.search(points, all_rows(points), nearest, labels, NO_BOUNDS)
        return Assignment(labels, UNMEASURED)


def _drift_between(old: Array, new: Array) -> Drift:
    new_labels = _match_centroids(old, new)
    shifts, mover_distances = np.full(len(new), np.inf), np.full(len(new), np.inf)
    _measure_shifts(old, new, new_labels, shifts)
    order = np.argsort(-shifts)
    _measure_mover_distances(new, order[:_MAX_MOVERS], mover_distances)
    return Drift(
        new_labels, mover_distances, float(shifts[order[0]]), float(shifts[order[_MAX_MOVERS]])
    )


def _match_centroids(old: Array, new: Array) -> Labels:
    """Pairs old centroids with new ones. Any one-to-one pairing is safe; a good one saves work."""
    if len(new) >= len(old):
        return np.arange(len(old), dtype=np.int32)
    indices = {centroid.tobytes(): index for index, centroid in enumerate(new)}
    return np.array([indices.pop(centroid.tobytes(), -1) for centroid in old], np.int32)


@kernel
def _measure_shifts(old: Array, new: Array, new_labels: Labels, shifts: Vector) -> None:
    for index in range(len(old)):
        new_label = new_labels[index]
        if new_label >= 0:
            squared = exact.distance(old, index, new, nonnegative(new_label))
            shifts[new_label] = math.sqrt(squared) * (1 + _SLACK) + _FLOOR


@kernel
def _measure_mover_distances(new: Array, movers: Array, mover_distances: Vector) -> None:
    for index in range(len(new)):
        for mover in movers:
            if mover != index:
                distance = rounded_down(math.sqrt(exact.distance(new, index, new, mover)))
                if distance < mover_distances[index]:
                    mover_distances[index] = distance


@kernel
def _check_bounds(
    points: Matrix,
    centroids: Array,
    drift: Drift,
    old_labels: Labels,
    bounds: Array,
    labels: Labels,
    rows: Labels,
) -> int:
    """Writes `labels` and updates `bounds` for the points whose bound still holds.

    It lists the other rows in `rows`, and returns their number. If the first rows skip too few
    searches to repay the checking, it lists all the rest unchecked.
    """
    count = 0
    break_even = _TRIAL_ROWS * _CENTROIDS_PER_CHECK // len(centroids)
    for row in range(len(old_labels)):
        if row == _TRIAL_ROWS and row - count < break_even:
            for rest in range(row, len(old_labels)):
                no_unroll()
                rows[count + rest - row] = rest
            return count + len(old_labels) - row
        label = drift.new_labels[nonnegative(old_labels[row])]
        rows[np.uint64(count)] = row
        if label < 0:
            count += 1
            continue
        squared = exact.distance(points, row, centroids, nonnegative(label))
        upper = math.sqrt(squared) * (1 + _SLACK) + _FLOOR
        by_shift, by_triangle = bounds[row] - drift.max_shift, drift.mover_distances[label] - upper
        movers = by_shift if by_shift > by_triangle else by_triangle
        rest = bounds[row] - drift.max_other_shift
        lower = rest if rest < movers else movers
        labels[row], bounds[row] = label, rounded_down(lower)
        # There is no branch here, since the processor could not predict which bounds hold.
        count += not upper < lower
    return count
