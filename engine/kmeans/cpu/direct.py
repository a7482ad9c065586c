"""The search for few dimensions: Σ(x − c)² in the points' own type, with a point in each lane."""

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes
from gputui.engine.kmeans.cpu.compiling import Array, Labels, inlined, kernel
from gputui.engine.kmeans.cpu.searches import Rounding, bound_from, rank, rounding
from gputui.engine.kmeans.shards import Matrix

# Four sums at a time hide the latency of a multiply-add, and still fit AVX2's registers.
_ABREAST = 4
_TILE_BYTES = 16 * 1024
_MOST_GROUPS = 16


class DirectSearch:
    def __init__(self, centroids: Matrix, doubles: Array) -> None:
        k, d = centroids.shape
        self._doubles = doubles
        self._rounding = rounding(centroids)
        self._padded = np.full((k + -k % _ABREAST, d), np.inf, centroids.dtype)
        self._padded[:k] = centroids

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, labels: Labels, bounds: Array
    ) -> None:
        d, width = points.shape[1], lanes.BYTES // points.itemsize
        groups = min(max(_TILE_BYTES // (d * lanes.BYTES), 1), _MOST_GROUPS)
        tile = np.zeros((groups * d, width), points.dtype)
        ranks = np.zeros((4, groups * width), points.dtype)
        _search(
            points, rows, barred, labels, bounds,
            self._padded, self._doubles, self._rounding, tile, ranks,
        )  # fmt: skip


@inlined
def _rank_group(tile: Matrix, group: int, padded: Matrix, barring: bool, ranks: Matrix) -> None:
    """Fill one group's columns of `ranks`: lowest, second lowest and label, above the barred."""
    d, at = padded.shape[1], group * tile.shape[1]
    far, one = lanes.spread(np.inf, tile), lanes.spread(1.0, tile)
    barred = lanes.load(ranks, 3, at)
    best = second = far
    label = candidate = zero = lanes.spread(0.0, tile)
    for block in range(len(padded) // _ABREAST):
        first = block * _ABREAST
        a = b = c = e = zero
        for column in range(d):
            x = lanes.load(tile, group * d + column, 0)
            gap = lanes.subtract(x, lanes.spread(padded[first, column], tile))
            a = lanes.multiply_add(gap, gap, a)
            gap = lanes.subtract(x, lanes.spread(padded[first + 1, column], tile))
            b = lanes.multiply_add(gap, gap, b)
            gap = lanes.subtract(x, lanes.spread(padded[first + 2, column], tile))
            c = lanes.multiply_add(gap, gap, c)
            gap = lanes.subtract(x, lanes.spread(padded[first + 3, column], tile))
            e = lanes.multiply_add(gap, gap, e)
        for score in (a, b, c, e):
            if barring:
                score = lanes.if_equal(candidate, barred, far, score)
            best, second, label = rank(score, candidate, best, second, label)
            candidate = lanes.add(candidate, one)
    lanes.store(ranks, 0, at, best)
    lanes.store(ranks, 1, at, second)
    lanes.store(ranks, 2, at, label)


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    labels: Labels,
    bounds: Array,
    padded: Matrix,
    doubles: Array,
    error: Rounding,
    tile: Matrix,
    ranks: Matrix,
) -> None:
    d, width, barring = points.shape[1], lanes.BYTES // tile.itemsize, len(barred) > 0
    for start in range(0, len(rows), ranks.shape[1]):
        count = min(ranks.shape[1], len(rows) - start)
        for i in range(count):
            row = np.uint64(rows[np.uint64(start + i)])
            for column in range(d):
                tile[np.uint64(i // width * d + column), i % width] = points[row, column]
            if barring:
                ranks[3, i] = barred[row]
        for group in range((count + width - 1) // width):
            _rank_group(tile, group, padded, barring, ranks)
        for i in range(count):
            row = np.uint64(rows[np.uint64(start + i)])
            own = ranks[0, i] * (1 + error.relative) + error.absolute
            second = ranks[1, i] if ranks[1, i] < error.ceiling else error.ceiling
            others = second * (1 - error.relative) - error.absolute
            if own < others:
                labels[row] = ranks[2, i]
            else:
                skip = barred[row] if barring else -1
                labels[row] = exact.search(points, rows[start + i], doubles, skip)
                others = 0.0
            if len(bounds):
                bounds[row] = bound_from(others)
