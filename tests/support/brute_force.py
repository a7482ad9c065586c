"""What a shard must return, worked out the slow way in float64."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def squared_distances(points, centroids):
    """[n, k]"""
    points = points.astype(np.float64)
    return np.stack([((points - c) ** 2).sum(axis=1) for c in centroids.astype(np.float64)], 1)


def assert_agrees(shard, points, weights, centroids):
    """All three of the shard's answers are right for these centroids."""
    n, k = len(points), len(centroids)
    weights = np.ones(n) if weights is None else weights
    squares = squared_distances(points, centroids)
    labels, nearest = squares.argmin(axis=1), squares.min(axis=1)

    found, measured = shard.nearest(centroids, 0, n)
    assert found.dtype == np.int32
    assert_array_equal(found, labels)
    assert_allclose(measured, nearest, rtol=1e-12)

    totals = shard.totals(centroids)
    terms, sums, sizes = weights[:, None] * points, *np.zeros((2, *centroids.shape))
    np.add.at(sums, labels, terms)
    np.add.at(sizes, labels, np.abs(terms))
    assert (np.abs(totals.sums - sums) <= 1e-12 * sizes).all()
    assert_allclose(totals.weights, np.bincount(labels, weights, k), rtol=1e-12)
    assert_allclose(totals.errors, np.bincount(labels, weights * nearest, k), rtol=1e-12)

    if k > 1:
        second = np.partition(squares, 1, axis=1)[:, 1]
        gaps = shard.utilities(centroids) - np.bincount(labels, weights * (second - nearest), k)
        assert (np.abs(gaps) <= 1e-12 * np.bincount(labels, weights * second, k)).all()


def answers(shard, centroids, n):
    """Every bit that a shard of n points returns for these centroids."""
    arrays = [*shard.nearest(centroids, 0, n), *vars(shard.totals(centroids)).values()]
    if len(centroids) > 1:
        arrays.append(shard.utilities(centroids))
    return [array.tobytes() for array in arrays]


def blobs(random, n, d, k, dtype, spread=1.0):
    """Points about k centres, and those centres."""
    centres = random.normal(size=(k, d))
    points = centres[random.integers(k, size=n)] + spread * random.normal(size=(n, d))
    return points.astype(dtype), centres.astype(dtype)


def lloyd_step(shard, centroids):
    totals = shard.totals(centroids)
    filled, moved = totals.weights > 0, centroids.copy()
    moved[filled] = totals.sums[filled] / totals.weights[filled, None]
    return moved
