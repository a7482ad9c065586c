"""The kernels of `online_clusters`. Points and centroids are float32, and weights float64."""

import numpy as np

from gputui.engine.kmeans.cpu import simd, vectors
from gputui.engine.kmeans.cpu.compiler import Array, Labels, inlined, kernel, no_unroll
from gputui.engine.kmeans.shards import Matrix, Vector

UNASSIGNED = -1

_BISECTION_STEPS = 4
# A point that has all but this share of its cluster's weight is alone in it, and stays.
_ALONE = 1e-6


@inlined
def _dot(left: Matrix, i: int, right: Matrix, j: int) -> float:
    d, width = left.shape[1], vectors.width(left)
    products = vectors.broadcast(0.0, left)
    for column in range(0, d & -width, width):
        no_unroll()
        products = simd.multiply_add(
            vectors.load(left, i, column), vectors.load(right, j, column), products
        )
    total = simd.total(products)
    for column in range(d & -width, d):
        no_unroll()
        total += left[i, column] * right[j, column]
    return float(total)


@inlined
def _square(points: Matrix, row: int, centroids: Matrix, label: int) -> float:
    """Returns ‖x − c‖²."""
    d, width = points.shape[1], vectors.width(points)
    squares = vectors.broadcast(0.0, points)
    for column in range(0, d & -width, width):
        no_unroll()
        gap = simd.subtract(
            vectors.load(points, row, column), vectors.load(centroids, label, column)
        )
        squares = simd.multiply_add(gap, gap, squares)
    total = simd.total(squares)
    for column in range(d & -width, d):
        no_unroll()
        total += (points[row, column] - centroids[label, column]) ** 2
    return float(total)


@inlined
def _pull(centroids: Matrix, label: int, points: Matrix, row: int, share: float) -> None:
    """Moves a centroid by this share of the way to a point."""
    d, width = points.shape[1], vectors.width(points)
    shares = vectors.broadcast(share, points)
    for column in range(0, d & -width, width):
        no_unroll()
        old = vectors.load(centroids, label, column)
        gap = simd.subtract(vectors.load(points, row, column), old)
        vectors.store(centroids, label, column, simd.multiply_add(gap, shares, old))
    for column in range(d & -width, d):
        no_unroll()
        centroids[label, column] += share * (points[row, column] - centroids[label, column])


@kernel
def choose(
    point_norms: Array,
    weights: Vector,
    products: Matrix,
    norms: Matrix,
    cluster_weights: Matrix,
    labels: Labels,
    margins: Array,
    choices: Labels,
) -> None:
    """Writes each point's cheapest cluster to `choices`, and its lead on the next to `margins`.

    `products` [n, k] holds −2x·c, and is overwritten. `norms` and `cluster_weights` are [1, k].
    Costs are for a unit of the point's weight.
    """
    width = vectors.width(products)
    for row in range(len(products)):
        norm, own, stay = point_norms[row], labels[row], np.inf
        if own != UNASSIGNED:
            square, whole = norm + norms[0, own] + products[row, own], cluster_weights[0, own]
            left = whole - weights[row]
            stay = square * whole / left if left > _ALONE * weights[row] else 0.0
            products[row, own] = np.inf
        weight = vectors.broadcast(weights[row], products)
        best = second = vectors.broadcast(np.inf, products)
        where, row_norm = vectors.broadcast(0.0, products), vectors.broadcast(norm, products)
        for at in range(0, products.shape[1], width):
            no_unroll()
            both = simd.add(vectors.load(norms, 0, at), row_norm)
            cost = simd.add(vectors.load(products, row, at), both)
            sizes = vectors.load(cluster_weights, 0, at)
            cost = simd.multiply(cost, simd.divide(sizes, simd.add(sizes, weight)))
            second = simd.minimum(second, simd.maximum(cost, best))
            where = simd.if_less(cost, best, vectors.broadcast(at, products), where)
            best = simd.minimum(cost, best)
        # The row's products are used up, so their place can hold the lanes.
        least = simd.lowest(best)
        lane = simd.first_bit(simd.at_most(best, vectors.broadcast(least, products)))
        vectors.store(products, row, 0, where)
        choice = int(products[row, lane]) + lane
        vectors.store(products, row, 0, best)
        products[row, lane] = np.inf
        runner_up = simd.lowest(simd.minimum(vectors.load(products, row, 0), second))
        choices[row] = choice if least < stay else own
        margins[row] = min(runner_up, stay) - least if least < stay else least - stay


@kernel
def move(
    points: Matrix,
    weights: Vector,
    choices: Labels,
    labels: Labels,
    centroids: Matrix,
    cluster_weights: Vector,
) -> None:
    """Moves each point to its choice if that still lowers the inertia, and updates both means."""
    for row in range(len(points)):
        old, new, weight = labels[row], choices[row], weights[row]
        if old == new:
            continue
        joined = cluster_weights[new] + weight
        if old != UNASSIGNED:
            left = cluster_weights[old] - weight
            if left <= _ALONE * weight:
                continue
            saved = _square(points, row, centroids, old) * cluster_weights[old] / left
            if _square(points, row, centroids, new) * cluster_weights[new] / joined >= saved:
                continue
            _pull(centroids, old, points, row, -weight / left)
            cluster_weights[old] = left
        _pull(centroids, new, points, row, weight / joined)
        labels[row], cluster_weights[new] = new, joined


@inlined
def _bisect(points: Matrix, weights: Vector, draw: float, means: Matrix, sides: Array) -> float:
    """Splits points by 2-means, starting across the line from their mean to one drawn by error.

    Returns the fall in inertia. `means` [3, d] is scratch space, and the points are overwritten.
    """
    if len(points) < 2:
        return 0.0
    whole, leaving, origin = 0, 1, 2
    means[:] = 0
    total = errors = 0.0
    for row in range(len(points)):
        total += weights[row]
        _pull(means, whole, points, row, weights[row] / total)
    for row in range(len(points)):
        for column in range(points.shape[1]):
            points[row, column] -= means[whole, column]
        errors += weights[row] * _square(points, row, means, origin)
    errors, drawn = errors * draw, 0
    while drawn < len(points) - 1:
        errors -= weights[drawn] * _square(points, drawn, means, origin)
        if errors < 0:
            break
        drawn += 1
    _pull(means, leaving, points, drawn, 1.0)
    threshold = gain = 0.0
    for _ in range(_BISECTION_STEPS):
        for row in range(len(points)):
            sides[row] = _dot(points, row, means, leaving) > threshold
        part = 0.0
        for row in range(len(points)):
            if sides[row]:
                part += weights[row]
                _pull(means, leaving, points, row, weights[row] / part)
        rest = total - part
        if part == 0 or rest <= _ALONE * total:
            return 0.0
        # The mean is now at the origin, so the rest's mean is −part/rest times this one.
        square = _dot(means, leaving, means, leaving)
        threshold, gain = square * (1 - part / rest) / 2, square * part * total / rest
    return gain


@kernel
def bisect_each(
    points: Matrix,
    weights: Vector,
    sizes: Array,
    draws: Vector,
    scratch: Matrix,
    sides: Array,
    gains: Vector,
) -> None:
    """Bisects consecutive clusters of these sizes. `draws` has a random share for each."""
    start = 0
    for cluster in range(len(sizes)):
        rows = slice(start, start + sizes[cluster])
        gains[cluster] = _bisect(points[rows], weights[rows], draws[cluster], scratch, sides[rows])
        start += sizes[cluster]
