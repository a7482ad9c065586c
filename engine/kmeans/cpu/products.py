"""The search for many dimensions: ‖x‖² − 2x·c + ‖c‖² by BLAS, a cache-sized block at a time.

That sum cancels, so its error grows with ‖x‖² + ‖c‖² however near x is to c. Measuring from the
middle of the centroids keeps the norms small, and each score is lowered by its own worst error.
A centroid is ruled out only where even that score exceeds the most the leader's can be.
"""

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes
from gputui.engine.kmeans.cpu.compiling import Array, Labels, inlined, kernel
from gputui.engine.kmeans.cpu.searches import Rounding, bound_from, rank, rounding
from gputui.engine.kmeans.shards import Matrix, Vector

_BLOCK_BYTES = 512 * 1024
# BLAS repacks the centroids for each block, which too few rows would not repay.
_FEWEST_ROWS = 256
_MOST_SCORE_BYTES = 16 * 1024 * 1024


class ProductSearch:
    def __init__(self, centroids: Matrix, doubles: Array) -> None:
        self._doubles = doubles
        self._rounding = rounding(centroids)
        with np.errstate(all="ignore"):  # `_choose` sees an overflow in the norms
            self._origin = doubles.mean(axis=0, keepdims=True).astype(centroids.dtype)
            self._scaled = centroids - self._origin
            self._norms = np.einsum("kd,kd->k", self._scaled, self._scaled, dtype=np.float64)
            self._offsets = (self._norms * (1 - self._rounding.relative)).astype(centroids.dtype)
            self._scaled *= -2
        self._largest_norm = float(self._norms.max())

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, labels: Labels, bounds: Array
    ) -> None:
        (k, d), size = self._scaled.shape, points.itemsize
        width = lanes.BYTES // size
        most = max(_BLOCK_BYTES // ((k + d) * size), _FEWEST_ROWS)
        most = min(most, _MOST_SCORE_BYTES // (k * size), len(rows) + width)
        # An odd number of cache lines to a row spreads a column of scores over the cache's sets.
        step = (most // width | 1) * width
        block, norms = np.zeros((step, d), points.dtype), np.empty(step)
        room, ranks = np.empty(k * step, points.dtype), np.empty((3, width), points.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                chosen = rows[start : start + step]
                padded = len(chosen) + -len(chosen) % width
                scores = room[: k * padded].reshape(k, padded)
                _centre(points, chosen, self._origin, block, norms)
                np.matmul(self._scaled, block[:padded].T, out=scores)
                _choose(
                    points, chosen, barred, labels, bounds, scores, norms, self._offsets,
                    self._norms, self._largest_norm, self._doubles, self._rounding, ranks,
                )  # fmt: skip


@kernel
def _centre(points: Matrix, rows: Labels, origin: Matrix, block: Matrix, norms: Vector) -> None:
    """Copy these rows to `block`, less `origin` [1, d], and their squared lengths to `norms`."""
    d, width = points.shape[1], lanes.BYTES // points.itemsize
    whole = d & -width
    for i in range(len(rows)):
        squares = lanes.spread(0.0, block)
        for column in range(0, whole, width):
            x = lanes.subtract(lanes.load(points, rows[i], column), lanes.load(origin, 0, column))
            lanes.store(block, i, column, x)
            squares = lanes.multiply_add(x, x, squares)
        norm = np.float64(lanes.total(squares))
        for rest in range(d & (width - 1)):
            x = points[rows[i], whole + rest] - origin[0, whole + rest]
            block[i, whole + rest] = x
            norm += x * x
        norms[i] = norm


@inlined
def _rank_group(scores: Matrix, at: int, offsets: Array, ranks: Matrix) -> None:
    """Fill `ranks` with the lowest, the second lowest and the label, for the columns from `at`."""
    best = second = lanes.spread(np.inf, scores)
    label = candidate = lanes.spread(0.0, scores)
    one = lanes.spread(1.0, scores)
    for centroid in range(len(scores)):
        score = lanes.add(lanes.load(scores, centroid, at), lanes.spread(offsets[centroid], scores))
        best, second, label = rank(score, candidate, best, second, label)
        candidate = lanes.add(candidate, one)
    lanes.store(ranks, 0, 0, best)
    lanes.store(ranks, 1, 0, second)
    lanes.store(ranks, 2, 0, label)


@kernel
def _choose(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    labels: Labels,
    bounds: Array,
    scores: Matrix,
    norms: Vector,
    offsets: Array,
    centroid_norms: Vector,
    largest_norm: float,
    doubles: Array,
    error: Rounding,
    ranks: Matrix,
) -> None:
    """Label `rows` from `scores` [k, rows], which hold −2x·c."""
    width = lanes.BYTES // scores.itemsize
    if len(barred):
        for i in range(len(rows)):
            scores[barred[rows[i]], i] = np.inf
    for i in range(len(rows)):
        lane, row = i % width, rows[i]
        if lane == 0:
            _rank_group(scores, i, offsets, ranks)
        label = np.int64(ranks[2, lane])
        doubt = error.relative * (norms[i] + centroid_norms[label]) + error.absolute
        limit = ranks[0, lane] + 2 * doubt
        others = ranks[1, lane] + norms[i] * (1 - error.relative) - error.absolute
        overflowed = not norms[i] + largest_norm < error.ceiling
        if overflowed or ranks[1, lane] <= limit:
            skip = barred[row] if len(barred) else -1
            best, label, others = np.inf, np.int64(-1), 0.0
            for rival in range(len(scores)):
                if rival != skip and (overflowed or scores[rival, i] + offsets[rival] <= limit):
                    squared = exact.distance(points, row, doubles, rival)
                    if squared < best or label < 0:
                        best, label = squared, np.int64(rival)
        labels[row] = label
        if len(bounds):
            bounds[row] = bound_from(others)
