"""What a back end must do. The algorithm itself is written once, against this.

A shard is one tower's share of the points. Its methods are pure functions of the points and the
centroids: whatever a shard remembers between calls, such as distance bounds, may change how long
they take and never a bit of what they return. Exact resume rests on that.

A point's centroid is the nearest by Σ(x − c)², and the first of those that tie. A quicker way,
such as ‖x‖² − 2x·c + ‖c‖², may only rule out centroids that its rounding cannot have misjudged.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]
"""C-contiguous, finite, and float32 or float64. Centroids have their points' type."""
Vector = NDArray[np.float64]

MAX_DIMENSIONS = 4096
MAX_CLUSTERS = 2**17


@dataclass(frozen=True)
class Totals:
    """Sums over each centroid's points, with w a point's weight."""

    sums: NDArray[np.float64]
    """[k, d]: Σ w·x"""
    weights: Vector
    """[k]: Σ w, which is exactly 0 for a centroid with no points."""
    errors: Vector
    """[k]: Σ w·‖x − c‖²"""


class Shard(Protocol):
    """One thread at a time calls it, though not always the same one. k may differ by call."""

    def totals(self, centroids: Matrix) -> Totals: ...

    def utilities(self, centroids: Matrix) -> Vector:
        """[k]: Σ w·(squared distance to the second nearest − to the nearest). Needs k ≥ 2.

        This is what the inertia would rise by if that centroid were taken away.
        """

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[NDArray[np.int32], Vector]:
        """The label and the squared distance of each of these rows of the shard."""
