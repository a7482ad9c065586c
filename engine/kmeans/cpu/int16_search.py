"""Finds nearest centroids in few dimensions with 16-bit dot products, where those are decisive."""

import numpy as np

from gputui.engine.kmeans.cpu import int16_dot, simd, tiles, vectors
from gputui.engine.kmeans.cpu.centred_centroids import CentredCentroids, centre
from gputui.engine.kmeans.cpu.compiler import Array, Labels, inlined, kernel, no_unroll, nonnegative
from gputui.engine.kmeans.cpu.direct_search import LABEL, LOWER_BOUND, DirectSearch, store_results
from gputui.engine.kmeans.cpu.int16_dot import BLOCK, WIDTH, Int16Centroids
from gputui.engine.kmeans.shards import Matrix

# If most of this many first rows stay undecided, as in tight clusters, the rest are not tried.
_TRIAL_ROWS = 256


class Int16Search(DirectSearch):
    """Labels the points that it can in int16, and passes the rest on to `DirectSearch`."""

    def __init__(self, centroids: Matrix) -> None:
        super().__init__(centroids)
        self._centroids, _, self._quantised = centre(centroids)

    def __call__(
        self, points: Matrix, rows: Labels, excluded: Labels, labels: Labels, bounds: Array
    ) -> None:
        if self._quantised and not len(excluded):
            undecided = np.empty_like(rows)
            tile, results = tiles.allocate(points)
            count = _search(
                points, rows, labels, bounds,
                self._centroids, self._quantised, tile, results, undecided,
            )  # fmt: skip
            rows = undecided[:count]
        if len(rows):
            super().__call__(points, rows, excluded, labels, bounds)


@inlined
def _search_group(
    tile: Matrix,
    group: int,
    centroids: CentredCentroids,
    quantised: Int16Centroids,
    results: Matrix,
) -> None:
    """Fills one group's columns of `results`, and overwrites its rows of `tile`."""
    d, error = centroids.values.shape[1], centroids.error
    at, half = group * d, (d + 1) // 2
    norm = label = candidate = zero = vectors.broadcast(0.0, tile)
    for column in range(d):
        no_unroll()
        origin = vectors.broadcast(centroids.origin[0, column], tile)
        x = simd.subtract(vectors.load(tile, at + column, 0), origin)
        vectors.store(tile, at + column, 0, x)
        norm = simd.multiply_add(x, x, norm)
    length = simd.square_root(simd.add(norm, vectors.broadcast(error.absolute, tile)))
    scale = simd.divide(vectors.broadcast(int16_dot.LENGTH, tile), length)
    for pair in range(half):
        no_unroll()
        high = vectors.load(tile, at + half + pair, 0) if half + pair < d else zero
        vectors.store(
            tile, at + pair, 0, int16_dot.pack(vectors.load(tile, at + pair, 0), high, scale, tile)
        )

    unit, one = (
        simd.multiply(length, vectors.broadcast(quantised.unit, tile)),
        vectors.broadcast(1.0, tile),
    )
    best = second = ceiling = vectors.broadcast(error.ceiling, tile)
    for first in range(0, len(centroids.values), BLOCK):
        index = nonnegative(first)
        for product in int16_dot.dot_products(tile, at, quantised.words, first, half):
            offset = vectors.broadcast(centroids.offsets[0, index], tile)
            score = simd.multiply_add(int16_dot.as_floats(product), unit, offset)
            label = simd.if_less(score, best, candidate, label)
            second = simd.minimum(simd.maximum(best, score), second)
            best = simd.minimum(best, score)
            candidate, index = simd.add(candidate, one), index + 1

    margin = vectors.broadcast(error.relative * centroids.largest_norm + error.absolute, tile)
    margin = simd.multiply_add(norm, vectors.broadcast(error.relative, tile), margin)
    margin = simd.multiply_add(length, vectors.broadcast(quantised.slack, tile), margin)
    upper, lower = simd.add(best, margin), simd.subtract(second, margin)
    label = simd.if_less(upper, lower, label, vectors.broadcast(-1.0, tile))
    vectors.store(
        results,
        LABEL,
        group * WIDTH,
        simd.if_less(norm, ceiling, label, vectors.broadcast(-1.0, tile)),
    )
    vectors.store(
        results,
        LOWER_BOUND,
        group * WIDTH,
        simd.square_root(simd.maximum(simd.add(lower, norm), zero)),
    )


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    labels: Labels,
    bounds: Array,
    centroids: CentredCentroids,
    quantised: Int16Centroids,
    tile: Matrix,
    results: Matrix,
    undecided: Labels,
) -> int:
    """Labels the rows that it can. Lists the others in `undecided`, and returns their number."""
    d, count = points.shape[1], 0
    for start in range(0, len(rows), results.shape[1]):
        batch = rows[start : start + results.shape[1]]
        trying = start < _TRIAL_ROWS or 2 * count < start
        if trying:
            groups = (len(batch) + WIDTH - 1) // WIDTH
            for group in range(groups):
                tiles.fill(points, batch, group * WIDTH, tile, group * d)
            for group in range(groups):
                tiles.prefetch(points, rows, start + len(batch) + group * WIDTH)
                _search_group(tile, group, centroids, quantised, results)
            if not store_results(results, batch, labels, bounds):
                continue
        for row in batch:
            no_unroll()
            undecided[np.uint64(count)] = row
            count += not trying or labels[np.uint32(row)] < 0
    return count
