"""Finds nearest centroids in few dimensions by computing Σ(x − c)² in the points' own type.

Each SIMD lane holds one point.
"""

from typing import Any

import numpy as np

from gputui.engine.kmeans.cpu import exact, simd, tiles, vectors
from gputui.engine.kmeans.cpu.assignment import ErrorBounds, error_bounds
from gputui.engine.kmeans.cpu.compiler import Array, Labels, inlined, kernel, no_unroll, nonnegative
from gputui.engine.kmeans.shards import Matrix

NO_BOUNDS = np.empty(0, np.float32)

# Four sums at a time hide the latency of a multiply-add, and still fit AVX2's registers.
_BLOCK = 4
# The rows of `results`. Labels are held as floats, which are exact for integers up to 2²⁴.
LABEL, LOWER_BOUND, EXCLUDED = range(3)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


class DirectSearch:
    """Compares each point with every one of the centroids [k, d]."""

    def __init__(self, centroids: Matrix) -> None:
        k, d = centroids.shape
        self.doubles = np.array(centroids, np.float64, order="C")
        self._error = error_bounds(centroids)
        padded = np.full((k + -k % _BLOCK, d), np.inf, centroids.dtype)
        padded[:k] = centroids
        self._blocks = np.ascontiguousarray(padded.reshape(-1, _BLOCK, d).transpose(0, 2, 1))

    def __call__(
        self, points: Matrix, rows: Labels, excluded: Labels, labels: Labels, bounds: Array
    ) -> None:
        """Writes `labels` [n] for the given `rows` of `points` [n, d]. `rows` must ascend.

        Unless it is empty, `excluded` [n] gives a centroid to ignore for each point. Unless it is
        empty, `bounds` [n] receives a lower bound on the distance (not squared) to every other
        centroid.
        """
        tile, results = tiles.allocate(points)
        _search(
            points, rows, excluded, labels, bounds,
            self._blocks, self.doubles, self._error, tile, results,
        )  # fmt: skip


@inlined
def rounded_down(bound: float) -> float:
    """Returns a little under `bound`, so that storing it as float32 cannot raise it."""
    shrunk = bound * (1 - 2.0**-23) - _FLOAT32_TINY
    return shrunk if shrunk < _FLOAT32_MAX else _FLOAT32_MAX


@inlined
def _add_square(squares: Any, x: Any, coordinate: float, like: Matrix) -> Any:
    difference = simd.subtract(x, vectors.broadcast(coordinate, like))
    return simd.multiply_add(difference, difference, squares)


@inlined
def _search_group(
    tile: Matrix, group: int, blocks: Array, excluding: bool, error: ErrorBounds, results: Matrix
) -> None:
    """Fills one group's columns of `results`. The label is −1 where rounding leaves it in doubt."""
    d, at = blocks.shape[1], group * vectors.width(tile)
    ceiling, one = vectors.broadcast(error.ceiling, tile), vectors.broadcast(1.0, tile)
    excluded = vectors.load(results, EXCLUDED, at)
    best = second = ceiling
    label = candidate = zero = vectors.broadcast(0.0, tile)
    for block in range(len(blocks)):
        a = b = c = e = zero
        for column in range(d):
            no_unroll()
            x = vectors.load(tile, group * d + column, 0)
            a = _add_square(a, x, blocks[block, column, 0], tile)
            b = _add_square(b, x, blocks[block, column, 1], tile)
            c = _add_square(c, x, blocks[block, column, 2], tile)
            e = _add_square(e, x, blocks[block, column, 3], tile)
        for score in (a, b, c, e):
            if excluding:
                score = simd.if_equal(candidate, excluded, ceiling, score)
            label = simd.if_less(score, best, candidate, label)
            second = simd.minimum(simd.maximum(best, score), second)
            best = simd.minimum(best, score)
            candidate = simd.add(candidate, one)
    floor = vectors.broadcast(error.absolute, tile)
    upper = simd.multiply_add(best, vectors.broadcast(1 + error.relative, tile), floor)
    lower = simd.subtract(simd.multiply(second, vectors.broadcast(1 - error.relative, tile)), floor)
    vectors.store(
        results, LABEL, at, simd.if_less(upper, lower, label, vectors.broadcast(-1.0, tile))
    )
    vectors.store(
        results, LOWER_BOUND, at, simd.square_root(simd.if_less(upper, lower, lower, zero))
    )


@inlined
def store_results(results: Matrix, rows: Labels, labels: Labels, bounds: Array) -> bool:
    """Copies `results` to these rows, and returns whether any label is in doubt."""
    signs, first = np.int32(0), nonnegative(rows[0])
    if rows[-1] - first == len(rows) - 1:  # LLVM vectorises these loops
        for i in range(len(rows)):
            labels[first + i] = label = np.int32(results[LABEL, i])
            signs |= label
        for i in range(len(rows) if len(bounds) else 0):
            bounds[first + i] = rounded_down(np.float64(results[LOWER_BOUND, i]))
    else:
        for i in range(len(rows)):
            no_unroll()
            labels[np.uint32(rows[i])] = label = np.int32(results[LABEL, i])
            signs |= label
            if len(bounds):
                bounds[np.uint32(rows[i])] = rounded_down(np.float64(results[LOWER_BOUND, i]))
    return bool(signs < 0)


@kernel
def _search(
    points: Matrix,
    rows: Labels,
    excluded: Labels,
    labels: Labels,
    bounds: Array,
    blocks: Array,
    doubles: Array,
    error: ErrorBounds,
    tile: Matrix,
    results: Matrix,
) -> None:
    d, width, excluding = points.shape[1], vectors.width(tile), len(excluded) > 0
    for start in range(0, len(rows), results.shape[1]):
        batch = rows[start : start + results.shape[1]]
        groups = (len(batch) + width - 1) // width
        for group in range(groups):
            tiles.fill(points, batch, group * width, tile, group * d)
        for i in range(len(batch) if excluding else 0):
            no_unroll()
            results[EXCLUDED, i] = excluded[batch[i]]
        for group in range(groups):
            tiles.prefetch(points, rows, start + len(batch) + group * width)
            # The branches differ once compiled, because LLVM specialises each for its condition.
            if excluding:  # noqa: SIM114
                _search_group(tile, group, blocks, excluding, error, results)
            elif blocks.shape[1] == 2:
                _search_group(tile, group, blocks, excluding, error, results)
            else:
                _search_group(tile, group, blocks, excluding, error, results)
        if store_results(results, batch, labels, bounds):
            for row in batch:
                if labels[row] < 0:
                    labels[row] = exact.search(
                        points, row, doubles, excluded[row] if excluding else -1
                    )
