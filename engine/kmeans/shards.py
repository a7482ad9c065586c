"""Defines `Shard`, which the CPU and CUDA backends implement and the algorithm is written against.

A shard is one tower's share of the points. Its methods are pure functions of the points and the
centroids. What a shard caches between calls, such as distance bounds, may change how long they take
but never a bit of what they return. Exact resume depends on that.

A point's centroid is the nearest by Σ(x − c)², and ties go to the lowest label. A faster formula,
such as ‖x‖² − 2x·c + ‖c‖², may only rule out centroids that lose by more than its rounding error.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating[Any]]
"""C-contiguous, finite, and float32 or float64. Centroids have their points' type.

A shard's points may also be float16. It then answers as it would for their float32 copy.
"""
Vector = NDArray[np.float64]

MAX_DIMENSIONS = 4096
MAX_CLUSTERS = 2**17


@dataclass(frozen=True)
class Totals:
    """Sums over each centroid's points, where w is a point's weight."""

    sums: NDArray[np.float64]
    """[k, d]: Σ w·x"""
    weights: Vector
    """[k]: Σ w, which is exactly 0 for a centroid with no points."""
    errors: Vector
    """[k]: Σ w·‖x − c‖²"""


class Shard(Protocol):
    """One tower's share of the points.

    Only one thread calls it at a time, though not always the same one. Centroids are [k, d], and k
    may differ from call to call.
    """

    def totals(self, centroids: Matrix) -> Totals:
        """Assigns each point to its nearest centroid, and sums each cluster."""

    def utilities(self, centroids: Matrix) -> Vector:
        """Returns [k]: how much the inertia would rise if each centroid were removed.

        That is Σ w·(squared distance to the second nearest − to the nearest), so it needs k ≥ 2.
        """

    def nearest(self, centroids: Matrix, start: int, stop: int) -> tuple[NDArray[np.int32], Vector]:
        """Returns the label and the squared distance of each row from `start` to `stop`."""


# The kernels do not check indices, so both backends check their arguments with these.


def check_weights(weights: Vector | None, n: int) -> None:
    if weights is not None and weights.shape != (n,):
        raise ValueError(f"{n} points cannot have weights of shape {weights.shape}")


def check_centroids(centroids: Matrix, d: int, min_k: int = 1) -> None:
    if centroids.shape[1:] != (d,) or len(centroids) < min_k:
        raise ValueError(f"centroids must be (k, {d}) with k ≥ {min_k}, not {centroids.shape}")


def check_rows(start: int, stop: int, n: int) -> None:
    if not 0 <= start <= stop <= n:
        raise ValueError(f"rows {start} to {stop} are not among {n}")
