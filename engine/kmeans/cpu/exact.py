"""Computes distances and sums in float64, in a fixed order.

Every figure that a shard returns comes from here. In these kernels `points` is [n, d], of either
type. `centroids` is [k, d], and float64 except in `measure`. `weights` is [n], or empty if every
weight is 1. Indices are unsigned to avoid Numba's check for negative ones.
"""

from typing import Any

import numpy as np

from gputui.engine.kmeans.cpu import simd, vectors
from gputui.engine.kmeans.cpu.assignment import Assignment
from gputui.engine.kmeans.cpu.compiler import (
    Array,
    Labels,
    inlined,
    kernel,
    no_unroll,
    nonnegative,
    subroutine,
)
from gputui.engine.kmeans.cpu.vectors import DOUBLES
from gputui.engine.kmeans.shards import Matrix, Vector

_PREFETCH_ROWS = 8


@inlined
def _add_squares(
    squares: Any, points: Matrix, row: int, centroids: Array, label: int, column: int
) -> Any:
    x = vectors.load_doubles(points, row, column)
    difference = simd.subtract(x, vectors.load_doubles(centroids, label, column))
    return simd.multiply_add(difference, difference, squares)


@inlined
def _add_tail(result: float, points: Matrix, row: int, centroids: Array, label: int) -> float:
    """Adds the squares of the last columns, which do not fill a vector."""
    d = points.shape[1]
    for column in range(d & -DOUBLES, d):
        no_unroll()
        at = np.uint64(column)
        difference = np.float64(points[np.uint64(row), at]) - centroids[np.uint64(label), at]
        result += difference * difference
    return result


@inlined
def distance(points: Matrix, row: int, centroids: Array, label: int) -> float:
    """Returns Σ(x − c)² between one point and one centroid."""
    result = 0.0
    if points.shape[1] >= DOUBLES:
        squares = vectors.broadcast(0.0, centroids)
        for column in range(0, points.shape[1] & -DOUBLES, DOUBLES):
            no_unroll()
            squares = _add_squares(squares, points, row, centroids, label, column)
        result = simd.total(squares)
    return _add_tail(result, points, row, centroids, label)


@kernel
def measure(points: Matrix, rows: Labels, centroids: Array, assignment: Assignment) -> None:
    """Sets `assignment.squares` for these rows to exactly what `distance` gives, four at a time."""
    last, labels = len(rows) - 1, assignment.labels
    for i in range(0, len(rows), 4):
        r0, r1 = nonnegative(rows[i]), nonnegative(rows[min(i + 1, last)])
        r2 = nonnegative(rows[min(i + 2, last)])
        r3 = nonnegative(rows[min(i + 3, last)])
        l0, l1 = nonnegative(labels[r0]), nonnegative(labels[r1])
        l2, l3 = nonnegative(labels[r2]), nonnegative(labels[r3])
        s0 = s1 = s2 = s3 = vectors.broadcast(0.0, assignment.squares)
        for column in range(0, points.shape[1] & -DOUBLES, DOUBLES):
            no_unroll()
            vectors.prefetch(points, r3 + _PREFETCH_ROWS, 4 * column)
            vectors.prefetch(points, r3 + _PREFETCH_ROWS, 4 * column + 2 * DOUBLES)
            s0 = _add_squares(s0, points, r0, centroids, l0, column)
            s1 = _add_squares(s1, points, r1, centroids, l1, column)
            s2 = _add_squares(s2, points, r2, centroids, l2, column)
            s3 = _add_squares(s3, points, r3, centroids, l3, column)
        assignment.squares[r0] = _add_tail(simd.total(s0), points, r0, centroids, l0)
        assignment.squares[r1] = _add_tail(simd.total(s1), points, r1, centroids, l1)
        assignment.squares[r2] = _add_tail(simd.total(s2), points, r2, centroids, l2)
        assignment.squares[r3] = _add_tail(simd.total(s3), points, r3, centroids, l3)


@subroutine
def search(points: Matrix, row: int, centroids: Array, excluded: int) -> int:
    """Returns the label of one point's nearest centroid, ignoring `excluded`.

    Ties go to the lowest label.
    """
    best, label = np.inf, -1
    for candidate in range(len(centroids)):
        no_unroll()
        if candidate != excluded:
            squared = distance(points, row, centroids, candidate)
            if squared < best or label < 0:
                best, label = squared, candidate
    return label


@inlined
def _accumulate_any(
    points: Matrix, weights: Vector, centroids: Array, assignment: Assignment, table: Array
) -> None:
    d, measuring = points.shape[1], len(assignment.squares) == 0
    for row in range(len(points)):
        weight = weights[row] if len(weights) else 1.0
        label = nonnegative(assignment.labels[row])
        scale, squares = vectors.broadcast(weight, table), vectors.broadcast(0.0, table)
        for column in range(0, d & -DOUBLES, DOUBLES):
            no_unroll()
            x = vectors.load_doubles(points, row, column)
            if measuring:
                squares = _add_squares(squares, points, row, centroids, label, column)
            sums = simd.multiply_add(scale, x, vectors.load(table, label, column))
            vectors.store(table, label, column, sums)
        if measuring:
            squared = _add_tail(simd.total(squares), points, row, centroids, label)
        else:
            squared = assignment.squares[row]
        for column in range(d & -DOUBLES, d):
            no_unroll()
            table[label, np.uint64(column)] += weight * points[row, np.uint64(column)]
        table[label, np.uint64(d)] += weight
        table[label, np.uint64(d + 1)] += weight * squared


@inlined
def _accumulate_2d(points: Matrix, centroids: Array, labels: Labels, table: Array) -> None:
    """Handles two columns and no weights, where a row of `table` is one short vector."""
    for row in range(len(points)):
        no_unroll()
        label, x, y = (
            nonnegative(labels[row]),
            np.float64(points[row, 0]),
            np.float64(points[row, 1]),
        )
        dx, dy = x - centroids[label, 0], y - centroids[label, 1]
        simd.add_four(table, label, x, y, 1.0, dx * dx + dy * dy)


@kernel
def accumulate(
    points: Matrix, weights: Vector, centroids: Array, assignment: Assignment, table: Array
) -> None:
    """Adds each point to its label's row of `table` [k, ≥ d + 2]: w·x, then w, then w·‖x − c‖²."""
    plain = len(weights) == 0 and len(assignment.squares) == 0
    if plain and points.shape[1] == centroids.shape[1] == 2 and table.shape[1] == 4:
        _accumulate_2d(points, centroids, assignment.labels, table)
    else:
        _accumulate_any(points, weights, centroids, assignment, table)
