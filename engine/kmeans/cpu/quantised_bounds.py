"""Stores a lower bound on each point's squared distance to each centroid, in one byte."""

from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import simd, vectors
from gputui.engine.kmeans.cpu.centred_centroids import CentredCentroids
from gputui.engine.kmeans.cpu.compiler import Array, Labels, kernel, no_unroll
from gputui.engine.kmeans.shards import Matrix

# The columns of `QuantisedBounds.scales`.
BASE, STEP = range(2)
# The rows of `stats`: each point's ‖x‖², its lowest score, and a score in the middle of the range.
NORM, LOWEST, MIDDLE = range(3)


class QuantisedBounds(NamedTuple):
    """Lower bounds, as `levels` [rows, groups] in uint8 and `scales` [rows, 2].

    Centroid j is in group j % groups, and the centroids of a group share one bound.
    The bound for centroid j is scales[row, BASE] + levels[row, j % groups] · scales[row, STEP].
    """

    levels: Array
    scales: Matrix

    def select(self, rows: slice) -> "QuantisedBounds":
        return QuantisedBounds(self.levels[rows], self.scales[rows])


@kernel
def write_bounds(
    rows: Labels,
    centroids: CentredCentroids,
    scores: Matrix,
    stats: Matrix,
    bounds: QuantisedBounds,
) -> None:
    """Quantises `scores` [rows, k] into `bounds`, for the rows that it has room for.

    Centroids that share a byte store the least of their bounds. `stats` is [3, rows].
    """
    width, groups, error = vectors.width(scores), bounds.levels.shape[1], centroids.error
    max_level = vectors.broadcast(255.0, scores)
    for i in range(len(rows)):
        row, norm, low = np.uint32(rows[i]), stats[NORM, i], stats[LOWEST, i]
        if row >= len(bounds.scales):
            return
        if not norm + centroids.largest_norm < error.ceiling:
            bounds.scales[row, BASE], bounds.scales[row, STEP] = -np.inf, 0
            continue
        # Half the levels go to the nearer centroids, which are the ones worth telling apart.
        step = (stats[MIDDLE, i] - low) / 128 + error.absolute
        base = low + norm * (1 - error.relative) - error.absolute
        bounds.scales[row, BASE] = base - abs(base) * error.relative
        bounds.scales[row, STEP] = step * (1 - error.relative)
        floor, per_step = vectors.broadcast(low, scores), vectors.broadcast(1 / step, scores)
        for group in range(0, groups, width):
            least, at = vectors.broadcast(np.inf, scores), group
            while at < scores.shape[1]:
                no_unroll()
                least = simd.minimum(least, vectors.load(scores, i, at))
                at += groups
            level = simd.multiply(simd.subtract(least, floor), per_step)
            vectors.store_bytes(bounds.levels, row, group, simd.minimum(level, max_level))
