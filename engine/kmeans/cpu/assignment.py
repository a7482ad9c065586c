"""Types and limits that all the CPU's nearest-centroid searches share."""

from typing import NamedTuple, Protocol

import numpy as np

from gputui.engine.kmeans.cpu.compiler import Array, Labels
from gputui.engine.kmeans.shards import Matrix, Vector

NO_EXCLUSIONS = np.empty(0, np.int32)
UNMEASURED = np.empty(0)

_ROWS = np.arange(2**16, dtype=np.int32)
_MIN_BOUNDS_BYTES = 4 * 1024 * 1024
_MODEST_BOUNDS_BYTES = 32 * 1024 * 1024
_MAX_BOUNDS_BYTES = 1024 * 1024 * 1024


class Assignment(NamedTuple):
    """Each row's label, as `exact.search` gives it, and its `exact.distance` to that centroid."""

    labels: Labels
    squares: Vector
    """The squared distances. If the search left this empty, `exact.accumulate` computes them."""

    @classmethod
    def empty_for(cls, points: Matrix) -> "Assignment":
        return cls(np.empty(len(points), np.int32), np.empty(len(points)))


class ShardPass(Protocol):
    """One pass over a shard with one set of centroids. Threads call it on different parts."""

    @property
    def doubles(self) -> Array:
        """The centroids, as float64."""

    def nearest(self, part: slice) -> Assignment:
        """Finds the nearest centroid for each row in `part`."""

    def second_nearest(self, part: slice, nearest: Labels) -> Assignment:
        """Finds the nearest centroid for each row in `part`, ignoring its label in `nearest`."""


def all_rows(points: Matrix) -> Labels:
    """Returns 0 to n − 1, in an array that may be shared and must not be written to."""
    n = len(points)
    return _ROWS[:n] if n <= len(_ROWS) else np.arange(n, dtype=np.int32)


def bounds_budget(points: Matrix) -> int:
    """Returns the bytes that a shard may use for bounds. Rows with none are always searched."""
    share = max(points.nbytes // 4, min(points.nbytes * 5 // 8, _MODEST_BOUNDS_BYTES))
    return min(max(share, _MIN_BOUNDS_BYTES), _MAX_BOUNDS_BYTES)


class ErrorBounds(NamedTuple):
    """Bounds on the error of a squared distance that was summed in the points' own type."""

    relative: float
    absolute: float
    """Covers terms that underflow, even on a processor set to flush them to zero."""
    ceiling: float
    """Below this, nothing has overflowed."""


def error_bounds(points: Matrix) -> ErrorBounds:
    """Derives the error bounds for points [n, d].

    A sum of d products errs by at most d·eps/2 of their magnitudes, in any order. Up to four such
    errors lie between a fast result and the exact one: a dot product, a norm, and the exact sum
    itself, whose terms can come to twice the norms. The 16 covers the few roundings outside the
    sums.
    """
    info, terms = np.finfo(points.dtype), 2 * points.shape[1] + 16
    return ErrorBounds(terms * float(info.eps), 4 * terms * float(info.tiny), float(info.max) / 8)
