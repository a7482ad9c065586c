"""The search for few dimensions: Σ(x − c)² in the points' own type, with a point in each lane."""

from typing import Any

import numpy as np

from gputui.engine.kmeans.cpu import exact, lanes, simd, tiles
from gputui.engine.kmeans.cpu.compiling import (
    Array,
    Labels,
    inlined,
    keep_rolled,
    kernel,
    natural,
)
from gputui.engine.kmeans.cpu.searches import Rounding, rounding
from gputui.engine.kmeans.shards import Matrix

NO_BOUNDS = np.empty(0, np.float32)

# Four sums at a time hide the latency of a multiply-add, and still fit AVX2's registers.
_ABREAST = 4
# The rows of `ranks`. Labels ride in float lanes, which hold every whole number up to 2²⁴.
LABEL, OTHERS, BARRED = range(3)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


class DirectSearch:
    def __init__(self, centroids: Matrix) -> None:
        k, d = centroids.shape
        self.doubles = np.array(centroids, np.float64, order="C")
        self._rounding = rounding(centroids)
        padded = np.full((k + -k % _ABREAST, d), np.inf, centroids.dtype)
        padded[:k] = centroids
        self._blocks = np.ascontiguousarray(padded.reshape(-1, _ABREAST, d).transpose(0, 2, 1))

    def __call__(
        self, points: Matrix, rows: Labels, barred: Labels, labels: Labels, bounds: Array
    ) -> None:
        """Fill in these `rows` of `labels`. They must ascend.

        Unless empty, `barred` [n] names a centroid that each point may not have, and `bounds` [n]
        receives a distance, not squared, that no centroid but the point's own is nearer than.
        """
        _search(
            points, rows, barred, labels, bounds,
            self._blocks, self.doubles, self._rounding, *tiles.room(points),
        )  # fmt: skip


@inlined
def rounded_down(bound: float) -> float:
    """A little under `bound`, so that storing it as float32 cannot raise it."""
    shrunk = bound * (1 - 2.0**-23) - _FLOAT32_TINY
    return shrunk if shrunk < _FLOAT32_MAX else _FLOAT32_MAX


@inlined
def _add_square(squares: Any, x: Any, coordinate: float, like: Matrix) -> Any:
    gap = simd.subtract(x, lanes.spread(coordinate, like))
    return simd.multiply_add(gap, gap, squares)


@inlined
def _rank(
    tile: Matrix, group: int, blocks: Array, barring: bool, error: Rounding, ranks: Matrix
) -> None:
    """Fill one group's columns of `ranks`. The label is −1 where rounding leaves it in doubt."""
    d, at = blocks.shape[1], group * lanes.width(tile)
    far, one = lanes.spread(error.ceiling, tile), lanes.spread(1.0, tile)
    barred = lanes.load(ranks, BARRED, at)
    best = second = far
    label = candidate = zero = lanes.spread(0.0, tile)
    for block in range(len(blocks)):
        a = b = c = e = zero
        for column in range(d):
            keep_rolled()
            x = lanes.load(tile, group * d + column, 0)
            a = _add_square(a, x, blocks[block, column, 0], tile)
            b = _add_square(b, x, blocks[block, column, 1], tile)
            c = _add_square(c, x, blocks[block, column, 2], tile)
            e = _add_square(e, x, blocks[block, column, 3], tile)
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
    lanes.store(ranks, LABEL, at, simd.if_less(own, others, label, lanes.spread(-1.0, tile)))
    lanes.store(ranks, OTHERS, at, simd.square_root(simd.if_less(own, others, others, zero)))


@inlined
def hand_out(ranks: Matrix, rows: Labels, labels: Labels, bounds: Array) -> bool:
    """Copy `ranks` to these rows, and say whether any label is in doubt."""
    signs, first = np.int32(0), natural(rows[0])
    if rows[-1] - first == len(rows) - 1:  # consecutive rows go by the vector
        for i in range(len(rows)):
            labels[first + i] = label = np.int32(ranks[LABEL, i])
            signs |= label
        for i in range(len(rows) if len(bounds) else 0):
            bounds[first + i] = rounded_down(np.float64(ranks[OTHERS, i]))
    else:
        for i in range(len(rows)):
            keep_rolled()
            labels[np.uint32(rows[i])] = label = np.int32(ranks[LABEL, i])
            signs |= label
            if len(bounds):
                bounds[np.uint32(rows[i])] = rounded_down(np.float64(ranks[OTHERS, i]))
    return bool(signs < 0)


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    barred: Labels,
    labels: Labels,
    bounds: Array,
    blocks: Array,
    doubles: Array,
    error: Rounding,
    tile: Matrix,
    ranks: Matrix,
) -> None:
    d, width, barring = points.shape[1], lanes.width(tile), len(barred) > 0
    for start in range(0, len(rows), ranks.shape[1]):
        chosen = rows[start : start + ranks.shape[1]]
        groups = (len(chosen) + width - 1) // width
        for group in range(groups):
            tiles.fill(points, chosen, group * width, tile, group * d)
        for i in range(len(chosen) if barring else 0):
            keep_rolled()
            ranks[BARRED, i] = barred[chosen[i]]
        for group in range(groups):
            tiles.expect(points, rows, start + len(chosen) + group * width)
            # The branches differ once compiled: each is made for what its test has shown.
            if barring:  # noqa: SIM114
                _rank(tile, group, blocks, barring, error, ranks)
            elif blocks.shape[1] == 2:
                _rank(tile, group, blocks, barring, error, ranks)
            else:
                _rank(tile, group, blocks, barring, error, ranks)
        if hand_out(ranks, chosen, labels, bounds):
            for row in chosen:
                if labels[row] < 0:
                    labels[row] = exact.search(points, row, doubles, barred[row] if barring else -1)
