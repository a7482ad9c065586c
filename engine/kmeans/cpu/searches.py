"""What the ways of searching for the nearest centroid have in common."""

from typing import NamedTuple, Protocol

import numpy as np

from gputui.engine.kmeans.cpu.compiling import Array, Labels
from gputui.engine.kmeans.shards import Matrix, Vector

NONE_BARRED = np.empty(0, np.int32)
UNMEASURED = np.empty(0)

_ROWS = np.arange(2**16, dtype=np.int32)
_ALWAYS_AFFORDABLE = 4 * 1024 * 1024
_MOST_BYTES = 1024 * 1024 * 1024


class Found(NamedTuple):
    """For each row of a part: the label `exact.search` gives, and `exact.distance` to it."""

    labels: Labels
    squares: Vector
    """Empty if the search had no need of them. Adding up then measures them on its way."""

    @classmethod
    def room_for(cls, points: Matrix) -> "Found":
        return cls(np.empty(len(points), np.int32), np.empty(len(points)))


class Sweep(Protocol):
    """One pass over a shard with one set of centroids. Threads call it on different parts."""

    @property
    def doubles(self) -> Array:
        """The centroids, as float64."""

    def nearest(self, part: slice) -> Found: ...

    def second_nearest(self, part: slice, nearest: Labels) -> Found: ...


def every_row(points: Matrix) -> Labels:
    """0, 1, 2 and so on, in an array that is shared and must not be written to."""
    n = len(points)
    return _ROWS[:n] if n <= len(_ROWS) else np.arange(n, dtype=np.int32)


def bounds_budget(points: Matrix) -> int:
    """Bytes that a shard may keep about its points. Rows beyond it are searched every time."""
    return min(max(points.nbytes * 5 // 8, _ALWAYS_AFFORDABLE), _MOST_BYTES)


class Rounding(NamedTuple):
    """How wrong a squared distance can be that was summed in the points' own type."""

    relative: float
    absolute: float
    """Covers terms that underflow, even on a processor set to flush them to zero."""
    ceiling: float
    """Below this, nothing has overflowed."""


def rounding(points: Matrix) -> Rounding:
    """A sum of d products errs by at most d·eps/2 of their magnitudes, in whatever order.

    There are up to four such errors between a quick figure and the exact one: a dot product, a
    norm, and the exact sum itself, whose terms can come to twice the norms. The 16 covers the
    few roundings outside those sums.
    """
    info, terms = np.finfo(points.dtype), 2 * points.shape[1] + 16
    return Rounding(terms * float(info.eps), 4 * terms * float(info.tiny), float(info.max) / 8)
