"""Distances and sums in float64 and in a fixed order. Every figure a shard returns is made here.

In these kernels `points` is [n, d] of either type, `centroids` is [k, d] float64, and `weights`
is empty where every weight is 1.
"""

import numpy as np

from gputui.engine.kmeans.cpu import lanes
from gputui.engine.kmeans.cpu.compiling import Array, Labels, inlined, kernel
from gputui.engine.kmeans.cpu.lanes import DOUBLES
from gputui.engine.kmeans.shards import Matrix, Vector


@inlined
def distance(points: Matrix, row: int, centroids: Array, label: int) -> float:
    """Σ(x − c)² between one point and one centroid."""
    d = points.shape[1]
    whole = d & -DOUBLES
    result = 0.0
    if whole:
        squares = lanes.spread(0.0, centroids)
        for column in range(0, whole, DOUBLES):
            x = lanes.load_doubles(points, row, column)
            gap = lanes.subtract(x, lanes.load(centroids, label, column))
            squares = lanes.multiply_add(gap, gap, squares)
        result = lanes.total(squares)
    # The mask tells LLVM that this loop is too short to be worth vectorising.
    for rest in range(d & (DOUBLES - 1)):
        at = np.uint64(whole + rest)
        gap = points[np.uint64(row), at] - centroids[np.uint64(label), at]
        result += gap * gap
    return result


@inlined
def search(points: Matrix, row: int, centroids: Array, barred: int) -> int:
    """The first of the centroids nearest to one point, leaving out `barred`."""
    best, label = np.inf, -1
    for candidate in range(len(centroids)):
        if candidate != barred:
            squared = distance(points, row, centroids, candidate)
            if squared < best or label < 0:
                best, label = squared, candidate
    return label


@kernel
def measure(points: Matrix, centroids: Array, labels: Labels, distances: Vector) -> None:
    """Fill `distances` [n] with each point's squared distance to the centroid of its label."""
    for row in range(len(points)):
        distances[row] = distance(points, row, centroids, labels[row])


@kernel
def accumulate(
    points: Matrix, weights: Vector, centroids: Array, labels: Labels, table: Array
) -> None:
    """Add each point to its label's row of `table` [k, d + 2]: w·x, then w, then w·‖x − c‖²."""
    d = points.shape[1]
    whole = d & -DOUBLES
    for row in range(len(points)):
        weight = weights[row] if len(weights) else 1.0
        label = np.uint64(labels[row])
        error = weight * distance(points, row, centroids, labels[row])
        scale = lanes.spread(weight, table)
        for column in range(0, whole, DOUBLES):
            x = lanes.load_doubles(points, row, column)
            sums = lanes.multiply_add(scale, x, lanes.load(table, label, column))
            lanes.store(table, label, column, sums)
        for rest in range(d & (DOUBLES - 1)):
            at = np.uint64(whole + rest)
            table[label, at] += weight * points[row, at]
        table[label, np.uint64(d)] += weight
        table[label, np.uint64(d + 1)] += error
