"""Distance bounds, which spare a point the search while no other centroid can have come nearer.

A point keeps its label and a distance that every other centroid is beyond (G. Hamerly's bound).
That distance shrinks by the furthest any centroid moves, so one that jumps would spoil it for all.
The few that move most, and new ones, are therefore also kept off by a second argument: a mover
that is g from a point's centroid is at least g − ‖x − c‖ from the point.
"""

import math
from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact
from gputui.engine.kmeans.cpu.compiling import Array, Labels, kernel
from gputui.engine.kmeans.cpu.searches import rounded_down
from gputui.engine.kmeans.shards import Matrix, Vector

_BYTES_PER_ROW = 8
_ALWAYS_AFFORDABLE = 2 * 1024 * 1024
_MOST_BYTES = 512 * 1024 * 1024
_MOST_MOVERS = 16
# Far more than a float64 distance can be out by, from rounding and from underflow.
_SLACK = 1e-9
_FLOOR = 1e-150


def affordable_rows(points: Matrix) -> int:
    """How many of the first rows keep bounds. The rest are searched every time."""
    budget = min(max(points.nbytes // 2, _ALWAYS_AFFORDABLE), _MOST_BYTES)
    return min(len(points), budget // _BYTES_PER_ROW)


class Drift(NamedTuple):
    """How the centroids differ from those that the bounds were made for."""

    heirs: Labels
    """[old k]: the new index of each old centroid, or −1 where it has gone."""
    clearances: Vector
    """[k]: the distance to the nearest mover, other than the centroid itself."""
    of_movers: float
    """The furthest any centroid moved, which is infinite if one is new."""
    of_rest: float


def drift_between(old: Array, new: Array) -> Drift:
    """Compare two sets of float64 centroids, which need not be of one size."""
    heirs = _heirs(old, new)
    moves, clearances = np.full(len(new), np.inf), np.full(len(new), np.inf)
    _measure_moves(old, new, heirs, moves)
    order = np.argsort(-moves)
    count = min(len(new) // 2, _MOST_MOVERS)
    _measure_clearances(new, order[:count], clearances)
    return Drift(heirs, clearances, float(moves[order[0]]), float(moves[order[count]]))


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
            moves[heir] = math.sqrt(exact.distance(old, index, new, heir)) * (1 + _SLACK) + _FLOOR


@kernel
def _measure_clearances(new: Array, movers: Array, clearances: Vector) -> None:
    for index in range(len(new)):
        for mover in movers:
            if mover != index:
                gap = rounded_down(math.sqrt(exact.distance(new, index, new, mover)))
                if gap < clearances[index]:
                    clearances[index] = gap


@kernel
def sift(
    points: Matrix, centroids: Array, drift: Drift, labels: Labels, bounds: Array, rows: Labels
) -> int:
    """Bring `labels` and `bounds` up to date where that needs no search.

    The other rows are listed in `rows`, and their number is returned.
    """
    count = 0
    for row in range(len(points)):
        label = drift.heirs[np.uint64(labels[row])]
        rows[np.uint64(count)] = row
        if label < 0:
            count += 1
            continue
        own = math.sqrt(exact.distance(points, row, centroids, label)) * (1 + _SLACK) + _FLOOR
        by_move = bounds[row] - drift.of_movers
        by_clearance = drift.clearances[np.uint64(label)] - own
        movers = by_move if by_move > by_clearance else by_clearance
        rest = bounds[row] - drift.of_rest
        others = rest if rest < movers else movers
        labels[row] = label
        bounds[row] = rounded_down(others)
        # Without a branch, since which points stay is as good as random.
        count += not own < others
    return count
