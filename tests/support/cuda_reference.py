"""Checks a shard's answers against brute force in float64."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def sample(n, d, k, dtype=np.float32, offset=0.0):
    """Returns random points, centroids and weights."""
    random = np.random.default_rng([n, d, k])
    points, centroids = (random.normal(offset, 1, (rows, d)).astype(dtype) for rows in (n, k))
    return points, centroids, random.uniform(0.1, 3, n)


def answers(shard, centroids, n):
    """Returns everything that a shard computes for these centroids, by name."""
    totals = shard.totals(centroids)
    labels, distances = shard.nearest(centroids, 0, n)
    actual = {"labels": labels, "distances": distances, **vars(totals)}
    return actual | ({"utilities": shard.utilities(centroids)} if len(centroids) > 1 else {})


def assert_same_bits(actual, expected):
    for name in expected:
        assert actual[name].tobytes() == expected[name].tobytes(), name


def assert_matches_reference(shard, points, centroids, weights=None):
    actual, x, k = answers(shard, centroids, len(points)), points.astype(np.float64), len(centroids)
    w = np.ones(len(x)) if weights is None else weights
    table = np.stack([((x - centroid) ** 2).sum(axis=1) for centroid in centroids], axis=1)
    labels, ranked = table.argmin(axis=1), np.sort(table, axis=1)
    tolerance = 5e-7 if points.dtype == np.float32 else 1e-13

    def total(values):
        return np.bincount(labels, w * values, k)

    assert_array_equal(actual["labels"], labels, strict=False)
    assert actual["labels"].dtype == np.int32
    assert_allclose(actual["distances"], ranked[:, 0], tolerance)
    assert_allclose(actual["weights"], total(1), 1e-13)
    assert_allclose(actual["errors"], total(ranked[:, 0]), tolerance)
    # A difference is only as exact as its terms.
    sums, sizes = (np.stack([total(column) for column in v.T], axis=1) for v in (x, abs(x)))
    assert (abs(actual["sums"] - sums) <= 1e-13 * sizes).all()
    if k > 1:
        gaps = total(ranked[:, 1] - ranked[:, 0])
        assert (abs(actual["utilities"] - gaps) <= tolerance * total(ranked[:, 1])).all()
    return actual
