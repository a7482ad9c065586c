"""What a search learns of a point's squared distance to every centroid, in a byte each."""

from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import lanes, simd
from gputui.engine.kmeans.cpu.centring import Centroids
from gputui.engine.kmeans.cpu.compiling import Array, Labels, keep_rolled, kernel
from gputui.engine.kmeans.shards import Matrix


class Sketch(NamedTuple):
    """Centroid j was at least scales[row, 0] + levels[row, j % columns] · scales[row, 1] away."""

    levels: Array
    scales: Matrix

    def of(self, rows: slice) -> "Sketch":
        return Sketch(self.levels[rows], self.scales[rows])


@kernel
def draw(rows: Labels, centroids: Centroids, scores: Matrix, notes: Matrix, sketch: Sketch) -> None:
    """Sketch `rows`, as far as there is room. Centroids that share a byte give it their least.

    `notes` [3, rows] has each point's ‖x‖², its lowest score and a middling one.
    """
    width, columns, error = lanes.width(scores), sketch.levels.shape[1], centroids.error
    top = lanes.spread(255.0, scores)
    for i in range(len(rows)):
        row, norm, low = np.uint32(rows[i]), notes[0, i], notes[1, i]
        if row >= len(sketch.scales):
            return
        if not norm + centroids.largest_norm < error.ceiling:
            sketch.scales[row, 0], sketch.scales[row, 1] = -np.inf, 0
            continue
        # Half the levels go to the nearer centroids, which are the ones worth telling apart.
        step = (notes[2, i] - low) / 128 + error.absolute
        base = low + norm * (1 - error.relative) - error.absolute
        sketch.scales[row, 0] = base - abs(base) * error.relative
        sketch.scales[row, 1] = step * (1 - error.relative)
        floor, per_step = lanes.spread(low, scores), lanes.spread(1 / step, scores)
        for column in range(0, columns, width):
            least, at = lanes.spread(np.inf, scores), column
            while at < scores.shape[1]:
                keep_rolled()
                least = simd.minimum(least, lanes.load(scores, i, at))
                at += columns
            level = simd.multiply(simd.subtract(least, floor), per_step)
            lanes.store_bytes(sketch.levels, row, column, simd.minimum(level, top))
