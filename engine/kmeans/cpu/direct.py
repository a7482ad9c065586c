"""The search for few dimensions: Σ(x − c)² in the points' own type, with a point in each lane."""

import math

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, simd
from gputui.engine.kmeans.cpu.compiling import Array, Labels, aligned, inlined, keep_rolled, kernel
from gputui.engine.kmeans.cpu.searches import Found, Rounding, rounding
from gputui.engine.kmeans.shards import Matrix

NO_BOUNDS = np.empty(0, np.float32)

# Four sums at a time hide the latency of a multiply-add, and still fit AVX2's registers.
_ABREAST = 4
_TILE_BYTES = 8 * 1024
_MOST_GROUPS = 16
# The rows of `ranks`. Labels ride in float lanes, which hold every whole number up to 2²⁴.
_LABEL, _OTHERS, _BARRED = range(3)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


class DirectSearch:
    def __init__(self, centroids: Matrix) -> None:
        k, d = centroids.shape
        self.doubles = np.array(centroids, np.float64, order="C")
        self._rounding = rounding(centroids)
        self._padded = np.full((k + -k % _ABREAST, d), np.inf, centroids.dtype)
        self._padded[:k] = centroids

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, found: Found, bounds: Array
    ) -> None:
        """Fill in these `rows` of `found`.

        Unless empty, `barred` [n] names a centroid that each point may not have, and `bounds` [n]
        receives a distance, not squared, that no centroid but the point's own is nearer than.
        """
        d, width = points.shape[1], lanes.BYTES // points.itemsize
        groups = min(max(_TILE_BYTES // (d * lanes.BYTES), 1), _MOST_GROUPS)
        room = aligned((groups * (d + 3), width), points.dtype)
        room.fill(0)
        tile, ranks = room[: groups * d], room[groups * d :].reshape(3, -1)
        _search(
            points, rows, barred, found, bounds,
            self._padded, self.doubles, self._rounding, tile, ranks,
        )  # fmt: skip


@inlined
def rounded_down(bound: float) -> float:
    """A little under `bound`, so that storing it as float32 cannot raise it."""
    shrunk = bound * (1 - 2.0**-23) - _FLOAT32_TINY
    return shrunk if shrunk < _FLOAT32_MAX else _FLOAT32_MAX


@inlined
def _rank(
    tile: Matrix, group: int, d: int, padded: Matrix, barring: bool, error: Rounding, ranks: Matrix
) -> None:
    """Fill one group's columns of `ranks`. The label is −1 where rounding leaves it in doubt."""
    at = group * lanes.width(tile)
    far, one = lanes.spread(error.ceiling, tile), lanes.spread(1.0, tile)
    barred = lanes.load(ranks, _BARRED, at)
    best = second = far
    label = candidate = zero = lanes.spread(0.0, tile)
    for block in range(len(padded) // _ABREAST):
        first = block * _ABREAST
        a = b = c = e = zero
        for column in range(d):
            keep_rolled()
            x = lanes.load(tile, group * d + column, 0)
            gap = simd.subtract(x, lanes.spread(padded[first, column], tile))
            a = simd.multiply_add(gap, gap, a)
            gap = simd.subtract(x, lanes.spread(padded[first + 1, column], tile))
            b = simd.multiply_add(gap, gap, b)
            gap = simd.subtract(x, lanes.spread(padded[first + 2, column], tile))
            c = simd.multiply_add(gap, gap, c)
            gap = simd.subtract(x, lanes.spread(padded[first + 3, column], tile))
            e = simd.multiply_add(gap, gap, e)
        for score in (a, b, c, e):
            if barring:
                score = simd.if_equal(candidate, barred, far, score)
            label = simd.if_less(score, best, candidate, label)
            second = simd.minimum(simd.maximum(best, score), second)
            best = simd.minimum(best, score)
            candidate = simd.add(candidate, one)
    floor = lanes.spread(error.absolute, tile)
    own = simd.multiply_add(best, lanes.spread(1 + error.relative, tile), floor)
    others = simd.subtract(simd.multiply(second, lanes.spread(1 - error.relative, tile)), floor)
    lanes.store(ranks, _LABEL, at, simd.if_less(own, others, label, lanes.spread(-1.0, tile)))
    lanes.store(ranks, _OTHERS, at, simd.if_less(own, others, others, zero))


@inlined
def _search_tiles(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    found: Found,
    bounds: Array,
    padded: Matrix,
    doubles: Array,
    error: Rounding,
    tile: Matrix,
    ranks: Matrix,
) -> None:
    d, width, barring = points.shape[1], lanes.width(tile), len(barred) > 0
    for start in range(0, len(rows), ranks.shape[1]):
        count = min(ranks.shape[1], len(rows) - start)
        groups = (count + width - 1) // width
        for group in range(groups):
            for lane in range(min(width, count - group * width)):
                row = np.uint32(rows[np.uint64(start + group * width + lane)])
                for column in range(d):
                    keep_rolled()
                    tile[np.uint64(group * d + column), lane] = points[row, column]
        if barring:
            for i in range(count):
                keep_rolled()
                ranks[_BARRED, i] = barred[rows[start + i]]
        for group in range(groups):
            _rank(tile, group, d, padded, barring, error, ranks)
        for i in range(count):
            index, label = np.int64(np.uint32(rows[np.uint64(start + i)])), int(ranks[_LABEL, i])
            if label < 0:
                label = exact.search(points, index, doubles, barred[index] if barring else -1)
            found.labels[index] = label
            found.squares[index] = exact.distance(points, index, doubles, label)
        if len(bounds):
            for i in range(count):
                keep_rolled()
                bounds[rows[start + i]] = rounded_down(math.sqrt(np.float64(ranks[_OTHERS, i])))


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    found: Found,
    bounds: Array,
    padded: Matrix,
    doubles: Array,
    error: Rounding,
    tile: Matrix,
    ranks: Matrix,
) -> None:
    given = (points, rows, barred, found, bounds, padded, doubles, error, tile, ranks)
    # The branches differ once compiled: where d is known, the loops over it unroll.
    if points.shape[1] == 2 and len(barred) == 0:  # noqa: SIM114
        _search_tiles(*given)
    elif points.shape[1] == 3 and len(barred) == 0:
        _search_tiles(*given)
    else:
        _search_tiles(*given)
