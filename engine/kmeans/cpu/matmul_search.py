"""Finds nearest centroids in many dimensions by a matrix product in cache-sized blocks."""

import math

import numpy as np

from gputui.engine.kmeans.cpu import exact, simd, vectors
from gputui.engine.kmeans.cpu.assignment import Assignment
from gputui.engine.kmeans.cpu.centred_centroids import TAG, CentredCentroids, centre
from gputui.engine.kmeans.cpu.compiler import (
    Array,
    Labels,
    aligned,
    inlined,
    kernel,
    no_unroll,
    nonnegative,
)
from gputui.engine.kmeans.cpu.products import Products
from gputui.engine.kmeans.cpu.quantised_bounds import (
    LOWEST,
    MIDDLE,
    NORM,
    QuantisedBounds,
    write_bounds,
)
from gputui.engine.kmeans.shards import Matrix

MIN_SIZE = 16
"""The least d and k for this search, since both must fill a vector."""

_BLOCK_BYTES = 384 * 1024
_MAX_SCORE_BYTES = 16 * 1024 * 1024


class MatmulSearch:
    """Scores each point against all the centroids [k, d], and labels it by those."""

    def __init__(self, centroids: Matrix) -> None:
        self.centroids, centred, quantised = centre(centroids)
        self._products = Products(centred, quantised)

    def __call__(
        self,
        points: Matrix,
        rows: Labels,
        excluded: Labels,
        assignment: Assignment,
        bounds: QuantisedBounds,
    ) -> None:
        """Writes `assignment` for the given `rows` of `points` [n, d]. `rows` must ascend.

        It also writes `bounds` for the rows that it has room for. Unless it is empty, `excluded`
        [n] gives a centroid to ignore for each point.
        """
        centroids, products = self.centroids, self._products
        d, k, size = points.shape[1], centroids.offsets.size, points.itemsize
        max_rows = max(_BLOCK_BYTES // ((k + d) * size), products.min_rows)
        blocks = -(-len(rows) // min(max_rows, _MAX_SCORE_BYTES // (k * size)))
        step = -(-len(rows) // blocks)
        block = aligned((step + 1, d), points.dtype)
        score_buffer, stats = aligned((step, k), points.dtype), np.empty((3, step), points.dtype)
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            scores = score_buffer[: len(batch)]
            _centre(points, batch, centroids, block, stats[NORM])
            products(block, stats[NORM], scores)
            _label_rows(
                points, batch, excluded, centroids, scores, products.slack, stats, assignment
            )
            if len(bounds.scales):
                write_bounds(batch, centroids, scores, stats, bounds)
            exact.measure(points, batch, centroids.values, assignment)


@kernel
def _centre(
    points: Matrix, rows: Labels, centroids: CentredCentroids, block: Matrix, norms: Array
) -> None:
    """Copies these rows, minus the origin, to `block`, and their squared lengths to `norms`."""
    d, width, origin = points.shape[1], vectors.width(points), centroids.origin
    for i in range(len(rows)):
        row, last = rows[i], d - width
        x = simd.subtract(vectors.load(points, row, last), vectors.load(origin, 0, last))
        vectors.store(block, i, last, x)
        squares = simd.multiply(simd.multiply(x, vectors.load(centroids.tail, 0, 0)), x)
        for column in range(0, d & -width, width):
            no_unroll()
            x = simd.subtract(vectors.load(points, row, column), vectors.load(origin, 0, column))
            vectors.store(block, i, column, x)
            squares = simd.multiply_add(x, x, squares)
        norms[i] = simd.total(squares)


@inlined
def _break_near_tie(points: Matrix, row: int, doubles: Array, scores: Array, limit: float) -> int:
    """Measures the centroids whose scores are within `limit`, and returns the nearest's label."""
    best, label = np.inf, -1
    for candidate in range(len(doubles)):
        if scores[candidate] <= limit:
            squared = exact.distance(points, row, doubles, candidate)
            if squared < best:
                best, label = squared, candidate
    return label


@kernel
def _label_rows(
    points: Matrix,
    rows: Labels,
    excluded: Labels,
    centroids: CentredCentroids,
    scores: Matrix,
    slack: float,
    stats: Matrix,
    assignment: Assignment,
) -> None:
    """Labels `rows` from `scores` [rows, k], which hold −2x·c − `slack`·‖x‖.

    It adds the centroids' offsets to `scores`, and writes the `LOWEST` and `MIDDLE` rows of
    `stats`. Each step is a loop of its own, so that the processor can work on several points at
    once.
    """
    width, error, doubles = vectors.width(scores), centroids.error, centroids.doubles
    for i in range(len(rows) if len(excluded) else 0):
        no_unroll()
        scores[i, excluded[rows[i]]] = np.inf
    for i in range(len(rows)):
        least = vectors.broadcast(error.ceiling * 4, scores)
        for at in range(0, scores.shape[1], width):
            no_unroll()
            score = simd.add(vectors.load(scores, i, at), vectors.load(centroids.offsets, 0, at))
            vectors.store(scores, i, at, score)
            least = simd.minimum(score, least)
        stats[LOWEST, i], stats[MIDDLE, i] = simd.lowest(least), simd.highest(least)
    for i in range(len(rows)):
        row, norm, low = nonnegative(rows[i]), stats[NORM, i], stats[LOWEST, i]
        if not norm + centroids.largest_norm < error.ceiling:
            assignment.labels[row] = exact.search(
                points, row, doubles, excluded[row] if len(excluded) else -1
            )
            continue
        # ‖c‖² ≤ 2‖x‖² + 2‖x − c‖² for the best centroid, so a distant centroid does not widen the
        # margin. ‖x − c‖² is `low + norm` up to that margin, which the extra quarter covers.
        coarse = slack * math.sqrt(norm + error.absolute)
        best_norm = 1.25 * (4 * norm + 2 * low + 4 * coarse)
        if best_norm > centroids.largest_norm:
            best_norm = centroids.largest_norm
        limit = low + 2 * (error.relative * (norm + best_norm) + error.absolute + coarse)
        tags, limits = vectors.broadcast(0.0, scores), vectors.broadcast(limit, scores)
        for at in range(0, scores.shape[1], width):
            no_unroll()
            more = simd.add(tags, vectors.load(centroids.tags, 0, at))
            tags = simd.if_less(limits, vectors.load(scores, i, at), tags, more)
        label = int(simd.total(tags)) - TAG
        assignment.labels[row] = (
            label if label < TAG else _break_near_tie(points, row, doubles, scores[i], limit)
        )
