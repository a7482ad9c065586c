"""Bounds for few dimensions: a point is not searched while no other centroid can have come nearer.

A point keeps its label and a distance that every other centroid is beyond (G. Hamerly's bound).
That distance shrinks by the furthest any centroid moves, so one that jumps would spoil it for all.
The few that move most, and new ones, are therefore also kept off by a second argument: a mover
that is g from a point's centroid is at least g − ‖x − c‖ from the point.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, shorts
from gputui.engine.kmeans.cpu.compiling import Array, Labels, keep_rolled, kernel, natural
from gputui.engine.kmeans.cpu.direct import NO_BOUNDS, DirectSearch, rounded_down
from gputui.engine.kmeans.cpu.rough import RoughSearch
from gputui.engine.kmeans.cpu.searches import (
    NONE_BARRED,
    UNMEASURED,
    Found,
    Sweep,
    bounds_budget,
    every_row,
)
from gputui.engine.kmeans.shards import Matrix, Vector

# Checking a point's bound costs about as much as searching this many centroids.
_CENTROIDS_PER_CHECK = 32
_TRIAL = 256
# Below these, rounding the points to integers takes longer than it saves.
_FEWEST_ROUGH_DIMENSIONS = 12
_FEWEST_ROUGH_CLUSTERS = 24
_BYTES_PER_ROW = 8
_MOST_MOVERS = 16
# Far more than a float64 distance can be out by, from rounding and from underflow.
_SLACK = 1e-9
_FLOOR = 1e-150


class Drift(NamedTuple):
    """How the centroids differ from those that the bounds were made for."""

    heirs: Labels
    """[old k]: the new index of each old centroid, or −1 where it has gone."""
    clearances: Vector
    """[k]: the distance to the nearest mover, other than the centroid itself."""
    of_movers: float
    """The furthest any centroid moved, which is infinite if one is new."""
    of_rest: float


class Hamerly:
    def __init__(self, points: Matrix) -> None:
        self._points = points
        self._labels, self._bounds = np.empty(0, np.int32), NO_BOUNDS
        self._anchor: Array | None = None
        """The centroids that the labels and bounds hold for."""

    @contextmanager
    def sweep(self, centroids: Matrix, remember: bool) -> Iterator[Sweep]:
        """A sweep that is to `remember` must find the nearest centroid of every row."""
        k, d = centroids.shape
        rough = shorts.AVAILABLE and d >= _FEWEST_ROUGH_DIMENSIONS and k >= _FEWEST_ROUGH_CLUSTERS
        search, drift = (RoughSearch if rough else DirectSearch)(centroids), None
        bounded = k > _CENTROIDS_PER_CHECK
        remember = remember and bounded
        if bounded and self._anchor is not None:
            drift = _drift_between(self._anchor, search.doubles)
        if remember:
            self._anchor = None  # a pass cut short leaves bounds that hold for neither set
            if not len(self._labels):
                rows = min(len(self._points), bounds_budget(self._points) // _BYTES_PER_ROW)
                self._labels, self._bounds = np.empty(rows, np.int32), np.empty(rows, np.float32)
        kept = slice(None if remember or drift else 0)
        yield _Sweep(self._points, search, drift, self._labels[kept], self._bounds[kept], remember)
        if remember:
            self._anchor = search.doubles


class _Sweep(NamedTuple):
    points: Matrix
    search: DirectSearch
    drift: Drift | None
    labels: Labels
    bounds: Array
    remember: bool

    @property
    def doubles(self) -> Array:
        return self.search.doubles

    def nearest(self, part: slice) -> Found:
        points, known, bounds = self.points[part], self.labels[part], self.bounds[part]
        rows = every_row(points)
        labels = np.empty_like(rows)
        count = kept = len(known)
        if not self.remember:
            bounds = bounds.copy()
        if self.drift and kept:
            rows = rows.copy()
            count = _sift(points, self.doubles, self.drift, known, bounds, labels, rows)
        if count:
            self.search(points, rows[:count], NONE_BARRED, labels, bounds)
        if kept < len(points):
            self.search(points, rows[kept:], NONE_BARRED, labels, NO_BOUNDS)
        if self.remember:
            known[:] = labels[:kept]
        return Found(labels, UNMEASURED)

    def second_nearest(self, part: slice, nearest: Labels) -> Found:
        points, labels = self.points[part], np.empty_like(nearest)
        self.search(points, every_row(points), nearest, labels, NO_BOUNDS)
        return Found(labels, UNMEASURED)


def _drift_between(old: Array, new: Array) -> Drift:
    heirs = _heirs(old, new)
    moves, clearances = np.full(len(new), np.inf), np.full(len(new), np.inf)
    _measure_moves(old, new, heirs, moves)
    order = np.argsort(-moves)
    _measure_clearances(new, order[:_MOST_MOVERS], clearances)
    return Drift(heirs, clearances, float(moves[order[0]]), float(moves[order[_MOST_MOVERS]]))


def _heirs(old: Array, new: Array) -> Labels:
    """Pair old centroids with new ones. Any one-to-one pairing is safe; a good one saves work."""
    if len(new) >= len(old):
        return np.arange(len(old), dtype=np.int32)
    places = {centroid.tobytes(): index for index, centroid in enumerate(new)}
    return np.array([places.pop(centroid.tobytes(), -1) for centroid in old], np.int32)


@kernel
def _measure_moves(old: Array, new: Array, heirs: Labels, moves: Vector) -> None:
    for index in range(len(old)):
        heir = heirs[index]
        if heir >= 0:
            squared = exact.distance(old, index, new, natural(heir))
            moves[heir] = math.sqrt(squared) * (1 + _SLACK) + _FLOOR


@kernel
def _measure_clearances(new: Array, movers: Array, clearances: Vector) -> None:
    for index in range(len(new)):
        for mover in movers:
            if mover != index:
                gap = rounded_down(math.sqrt(exact.distance(new, index, new, mover)))
                if gap < clearances[index]:
                    clearances[index] = gap


@kernel
def _sift(
    points: Matrix,
    centroids: Array,
    drift: Drift,
    known: Labels,
    bounds: Array,
    labels: Labels,
    rows: Labels,
) -> int:
    """Fill `labels` and update `bounds` where that needs no search.

    The other rows are listed in `rows`, and their number is returned. If too few of the first
    rows are spared to repay the checking, all the rest are listed unchecked.
    """
    count = 0
    break_even = _TRIAL * _CENTROIDS_PER_CHECK // len(centroids)
    for row in range(len(known)):
        if row == _TRIAL and row - count < break_even:
            for rest in range(row, len(known)):
                keep_rolled()
                rows[count + rest - row] = rest
            return count + len(known) - row
        label = drift.heirs[natural(known[row])]
        rows[np.uint64(count)] = row
        if label < 0:
            count += 1
            continue
        squared = exact.distance(points, row, centroids, natural(label))
        own = math.sqrt(squared) * (1 + _SLACK) + _FLOOR
        by_move, by_clearance = bounds[row] - drift.of_movers, drift.clearances[label] - own
        movers = by_move if by_move > by_clearance else by_clearance
        rest = bounds[row] - drift.of_rest
        others = rest if rest < movers else movers
        labels[row], bounds[row] = label, rounded_down(others)
        # Without a branch, since which points stay is as good as random.
        count += not own < others
    return count
