"""What the two ways of searching for the nearest centroid have in common."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from gputui.engine.kmeans.cpu import lanes
from gputui.engine.kmeans.cpu.compiling import Array, Labels, inlined
from gputui.engine.kmeans.shards import Matrix

NONE_BARRED = np.empty(0, np.int32)
NO_BOUNDS = np.empty(0, np.float32)

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


class Search(Protocol):
    """Made for one set of centroids, and called from many threads."""

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, labels: Labels, bounds: Array
    ) -> None:
        """Set labels[row] for each of `rows`, to what `exact.search` would say.

        Unless empty, `barred` [n] names a centroid that each point may not have, and `bounds` [n]
        receives a distance, not squared, that no centroid but the point's own is nearer than.
        """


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


@inlined
def rank(score: Any, candidate: Any, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    """Take one more centroid into each lane's two lowest scores and the label of the lowest.

    Labels ride in float lanes, which hold every whole number up to 2²⁴.
    """
    loser = lanes.if_less(best, score, score, best)
    return (
        lanes.if_less(score, best, score, best),
        lanes.if_less(loser, second, loser, second),
        lanes.if_less(score, best, candidate, label),
    )


@inlined
def rounded_down(bound: float) -> float:
    """A little under `bound`, so that storing it as float32 cannot raise it."""
    shrunk = bound * (1 - 2.0**-23) - _FLOAT32_TINY
    return shrunk if shrunk < _FLOAT32_MAX else _FLOAT32_MAX


@inlined
def bound_from(squared: float) -> float:
    """The bound to store for a lower limit on a squared distance."""
    return rounded_down(math.sqrt(squared)) if squared > 0 else 0.0
