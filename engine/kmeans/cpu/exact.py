"""Distances and sums in float64 and in a fixed order. Every figure a shard returns is made here.

In these kernels `points` is [n, d] of either type. `centroids` is [k, d], and float64 except for
`measure`. `weights` is empty where every weight is 1. Unsigned indices spare Numba's check for
negative ones.
"""

from typing import Any

import numpy as np

from gputui.engine.kmeans.cpu import lanes, simd
from gputui.engine.kmeans.cpu.compiling import (
    Array,
    Labels,
    called,
    inlined,
    keep_rolled,
    kernel,
    natural,
)
from gputui.engine.kmeans.cpu.lanes import DOUBLES
from gputui.engine.kmeans.cpu.searches import Found
from gputui.engine.kmeans.shards import Matrix, Vector

# Rows to fetch in advance.
_AHEAD = 8


@inlined
def _add_squares(
    squares: Any, points: Matrix, row: int, centroids: Array, label: int, column: int
) -> Any:
    x = lanes.load_doubles(points, row, column)
    gap = simd.subtract(x, lanes.load_doubles(centroids, label, column))
    return simd.multiply_add(gap, gap, squares)


@inlined
def _add_rest(result: float, points: Matrix, row: int, centroids: Array, label: int) -> float:
    """Add the squares of the columns that do not fill a vector."""
    d = points.shape[1]
    for column in range(d & -DOUBLES, d):
        keep_rolled()
        at = np.uint64(column)
        gap = np.float64(points[np.uint64(row), at]) - centroids[np.uint64(label), at]
        result += gap * gap
    return result


@inlined
def distance(points: Matrix, row: int, centroids: Array, label: int) -> float:
    """Σ(x − c)² between one point and one centroid."""
    result = 0.0
    if points.shape[1] >= DOUBLES:
        squares = lanes.spread(0.0, centroids)
        for column in range(0, points.shape[1] & -DOUBLES, DOUBLES):
            keep_rolled()
            squares = _add_squares(squares, points, row, centroids, label, column)
        result = simd.total(squares)
    return _add_rest(result, points, row, centroids, label)


@kernel
def measure(points: Matrix, rows: Labels, centroids: Array, found: Found) -> None:
    """Set `found.squares` of these rows to the very bits of `distance`, but four at a time."""
    last, labels = len(rows) - 1, found.labels
    for i in range(0, len(rows), 4):
        r0, r1 = natural(rows[i]), natural(rows[min(i + 1, last)])
        r2 = natural(rows[min(i + 2, last)])
        r3 = natural(rows[min(i + 3, last)])
        l0, l1 = natural(labels[r0]), natural(labels[r1])
        l2, l3 = natural(labels[r2]), natural(labels[r3])
        s0 = s1 = s2 = s3 = lanes.spread(0.0, found.squares)
        for column in range(0, points.shape[1] & -DOUBLES, DOUBLES):
            keep_rolled()
            lanes.prefetch(points, r3 + _AHEAD, 4 * column)
            lanes.prefetch(points, r3 + _AHEAD, 4 * column + 2 * DOUBLES)
            s0 = _add_squares(s0, points, r0, centroids, l0, column)
            s1 = _add_squares(s1, points, r1, centroids, l1, column)
            s2 = _add_squares(s2, points, r2, centroids, l2, column)
            s3 = _add_squares(s3, points, r3, centroids, l3, column)
        found.squares[r0] = _add_rest(simd.total(s0), points, r0, centroids, l0)
        found.squares[r1] = _add_rest(simd.total(s1), points, r1, centroids, l1)
        found.squares[r2] = _add_rest(simd.total(s2), points, r2, centroids, l2)
        found.squares[r3] = _add_rest(simd.total(s3), points, r3, centroids, l3)


@called
def search(points: Matrix, row: int, centroids: Array, barred: int) -> int:
    """The first of the centroids nearest to one point, leaving out `barred`."""
    best, label = np.inf, -1
    for candidate in range(len(centroids)):
        keep_rolled()
        if candidate != barred:
            squared = distance(points, row, centroids, candidate)
            if squared < best or label < 0:
                best, label = squared, candidate
    return label


@inlined
def _add_up(points: Matrix, weights: Vector, centroids: Array, found: Found, table: Array) -> None:
    d, measuring = points.shape[1], len(found.squares) == 0
    for row in range(len(points)):
        weight = weights[row] if len(weights) else 1.0
        label = natural(found.labels[row])
        scale, squares = lanes.spread(weight, table), lanes.spread(0.0, table)
        for column in range(0, d & -DOUBLES, DOUBLES):
            keep_rolled()
            x = lanes.load_doubles(points, row, column)
            if measuring:
                squares = _add_squares(squares, points, row, centroids, label, column)
            sums = simd.multiply_add(scale, x, lanes.load(table, label, column))
            lanes.store(table, label, column, sums)
        if measuring:
            squared = _add_rest(simd.total(squares), points, row, centroids, label)
        else:
            squared = found.squares[row]
        for column in range(d & -DOUBLES, d):
            keep_rolled()
            table[label, np.uint64(column)] += weight * points[row, np.uint64(column)]
        table[label, np.uint64(d)] += weight
        table[label, np.uint64(d + 1)] += weight * squared


@inlined
def _add_up_plane(points: Matrix, centroids: Array, labels: Labels, table: Array) -> None:
    """The same for two columns and no weights, where a row of `table` is one short vector."""
    for row in range(len(points)):
        keep_rolled()
        label, x, y = natural(labels[row]), np.float64(points[row, 0]), np.float64(points[row, 1])
        across, up = x - centroids[label, 0], y - centroids[label, 1]
        simd.add_four(table, label, x, y, 1.0, across * across + up * up)


@kernel
def accumulate(
    points: Matrix, weights: Vector, centroids: Array, found: Found, table: Array
) -> None:
    """Add each point to its label's row of `table`: w·x, then w, then w·‖x − c‖²."""
    plain = len(weights) == 0 and len(found.squares) == 0
    if plain and points.shape[1] == centroids.shape[1] == 2 and table.shape[1] == 4:
        _add_up_plane(points, centroids, found.labels, table)
    else:
        _add_up(points, weights, centroids, found, table)
