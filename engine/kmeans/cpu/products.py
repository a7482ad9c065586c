"""The search for many dimensions: ‖x‖² − 2x·c + ‖c‖² by BLAS, a cache-sized block at a time.

That sum cancels, so its error grows with ‖x‖² + ‖c‖² however near x is to c. Measuring from the
middle of the centroids keeps the norms small, and each score is lowered by its own worst error.
A centroid is ruled out only where even that score exceeds the most that the leader's can be.
"""

from typing import NamedTuple

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, simd
from gputui.engine.kmeans.cpu.compiling import (
    Array,
    Labels,
    aligned,
    aligned_copy,
    inlined,
    keep_rolled,
    kernel,
)
from gputui.engine.kmeans.cpu.searches import Found, Rounding, rounding
from gputui.engine.kmeans.shards import MAX_CLUSTERS, Matrix

FEWEST = 16
"""Both d and k must fill a vector."""

_TAG = 2 * MAX_CLUSTERS
_BLOCK_BYTES = 384 * 1024
# BLAS repacks the centroids for each block, which too few rows would not repay.
_FEWEST_ROWS = 256
_MOST_SCORE_BYTES = 16 * 1024 * 1024


class Sketch(NamedTuple):
    """What a search learnt of each point's squared distance to every centroid, in a byte each.

    Centroid j was at least scales[row, 0] + levels[row, j % columns] · scales[row, 1] away.
    """

    levels: Array
    scales: Matrix

    def of(self, rows: slice) -> "Sketch":
        return Sketch(self.levels[rows], self.scales[rows])


class Centroids(NamedTuple):
    """One set of centroids, as the kernels need it."""

    native: Matrix
    doubles: Array
    origin: Matrix
    """[1, d]"""
    offsets: Matrix
    """[1, k padded to whole vectors]: the lowest that ‖c − origin‖² can count for."""
    tags: Matrix
    """Likewise: `_TAG` plus the index, so that a sum of tags says if it is of one, and which."""
    tail: Matrix
    """[1, lanes]: 1 in the lanes of a row's last vector that no whole vector has covered."""
    largest_norm: float
    error: Rounding


class ProductSearch:
    def __init__(self, centroids: Matrix) -> None:
        (k, d), dtype, error = centroids.shape, centroids.dtype, rounding(centroids)
        width = lanes.BYTES // dtype.itemsize
        doubles = aligned_copy(centroids, np.float64)
        offsets = aligned_copy(np.full((1, k + -k % width), np.inf), dtype)
        self._factors = np.zeros((d, offsets.size), dtype)
        with np.errstate(all="ignore"):  # `_choose` sees an overflow in the norms
            origin = doubles.mean(axis=0, keepdims=True).astype(dtype)
            centred = centroids - origin
            norms = np.einsum("kd,kd->k", centred, centred, dtype=np.float64)
            offsets[0, :k] = norms * (1 - error.relative)
            np.multiply(centred.T, -2, out=self._factors[:, :k])
        tail = (np.arange(width) >= width - d % width).astype(dtype)[None]
        tags = aligned_copy(np.arange(_TAG, _TAG + offsets.size)[None], dtype)
        native, largest = aligned_copy(centroids, dtype), float(norms.max())
        self.centroids = Centroids(native, doubles, origin, offsets, tags, tail, largest, error)

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, found: Found, sketch: Sketch
    ) -> None:
        """Fill in these `rows` of `found`, and of `sketch` as far as it goes.

        Unless empty, `barred` [n] names a centroid that each point may not have.
        """
        (d, k), size = self._factors.shape, points.itemsize
        most = max(_BLOCK_BYTES // ((k + d) * size), _FEWEST_ROWS)
        most = min(most, _MOST_SCORE_BYTES // (k * size))
        blocks = -(-len(rows) // most)
        step = -(-len(rows) // blocks)
        block, scores = aligned((step, d), points.dtype), aligned((step, k), points.dtype)
        notes = np.empty((3, step), points.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                chosen = rows[start : start + step]
                _centre(points, chosen, self.centroids, block, notes[0])
                np.matmul(block[: len(chosen)], self._factors, out=scores[: len(chosen)])
                _choose(points, chosen, barred, self.centroids, scores, notes, found)
                if len(sketch.scales):
                    _draw(chosen, self.centroids, scores, notes, sketch)
                exact.measure(points, chosen, self.centroids.native, found)


@kernel
def _centre(
    points: Matrix, rows: Labels, centroids: Centroids, block: Matrix, norms: Array
) -> None:
    """Copy these rows to `block`, less the origin, and their squared lengths to `norms`."""
    d, width, origin = points.shape[1], lanes.width(points), centroids.origin
    for i in range(len(rows)):
        row, last = rows[i], d - width
        x = simd.subtract(lanes.load(points, row, last), lanes.load(origin, 0, last))
        lanes.store(block, i, last, x)
        squares = simd.multiply(simd.multiply(x, lanes.load(centroids.tail, 0, 0)), x)
        for column in range(0, d & -width, width):
            keep_rolled()
            x = simd.subtract(lanes.load(points, row, column), lanes.load(origin, 0, column))
            lanes.store(block, i, column, x)
            squares = simd.multiply_add(x, x, squares)
        norms[i] = simd.total(squares)


@inlined
def _settle(points: Matrix, row: int, doubles: Array, scores: Array, limit: float) -> int:
    """The first of the nearest, among the centroids whose scores are within `limit`."""
    best, label = np.inf, -1
    for rival in range(len(doubles)):
        if scores[rival] <= limit:
            squared = exact.distance(points, row, doubles, rival)
            if squared < best:
                best, label = squared, rival
    return label


@kernel
def _choose(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    centroids: Centroids,
    scores: Matrix,
    notes: Matrix,
    found: Found,
) -> None:
    """Label `rows` from `scores`, which hold −2x·c and gain the offsets.

    `notes` has ‖x‖² in its first row, and gains the lowest score and a middling one. Each step is
    a loop of its own, so that the processor can work on several points at once.
    """
    width, error, doubles = lanes.width(scores), centroids.error, centroids.doubles
    for i in range(len(rows) if len(barred) else 0):
        keep_rolled()
        scores[i, barred[rows[i]]] = np.inf
    for i in range(len(rows)):
        least = lanes.spread(error.ceiling * 4, scores)
        for at in range(0, scores.shape[1], width):
            keep_rolled()
            score = simd.add(lanes.load(scores, i, at), lanes.load(centroids.offsets, 0, at))
            lanes.store(scores, i, at, score)
            least = simd.minimum(score, least)
        notes[1, i], notes[2, i] = simd.lowest(least), simd.highest(least)
    for i in range(len(rows)):
        row, norm, low = np.int64(np.uint32(rows[i])), notes[0, i], notes[1, i]
        if not norm + centroids.largest_norm < error.ceiling:
            found.labels[row] = exact.search(
                points, row, doubles, barred[row] if len(barred) else -1
            )
            continue
        # ‖c‖² ≤ 2‖x‖² + 2‖x − c‖² for the leader, so a far-off centroid adds no doubt. The last
        # term is `low + norm` but for the doubt itself, which the extra quarter covers.
        leader_norm = 1.25 * (4 * norm + 2 * low)
        if leader_norm > centroids.largest_norm:
            leader_norm = centroids.largest_norm
        limit = low + 2 * (error.relative * (norm + leader_norm) + error.absolute)
        tags, within = lanes.spread(0.0, scores), lanes.spread(limit, scores)
        for at in range(0, scores.shape[1], width):
            keep_rolled()
            more = simd.add(tags, lanes.load(centroids.tags, 0, at))
            tags = simd.if_less(within, lanes.load(scores, i, at), tags, more)
        label = int(simd.total(tags)) - _TAG
        found.labels[row] = (
            label if label < _TAG else _settle(points, row, doubles, scores[i], limit)
        )


@kernel
def _draw(
    rows: Labels, centroids: Centroids, scores: Matrix, notes: Matrix, sketch: Sketch
) -> None:
    """Sketch `rows`, as far as there is room. Centroids that share a byte give it their least."""
    width, columns, error = lanes.width(scores), sketch.levels.shape[1], centroids.error
    top = lanes.spread(255.0, scores)
    for i in range(len(rows)):
        row, norm, low = np.uint32(rows[i]), notes[0, i], notes[1, i]
        if row >= len(sketch.scales):
            return
        if not norm + centroids.largest_norm < error.ceiling:
            sketch.scales[row, 0], sketch.scales[row, 1] = -np.inf, 0
            continue
        # Half the levels span the lanes' minima: the nearer centroids, which are worth telling apart.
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
