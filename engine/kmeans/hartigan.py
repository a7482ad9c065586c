"""Finds good initial centroids for a large k, by clustering a sample with Hartigan's method.

Lloyd's algorithm leaves a point with its nearest centroid. But the point has pulled that centroid
towards itself, and in many dimensions that is enough to hold it there. Hartigan's method moves a
point whenever the inertia falls, counting the shift of both centroids, and updates them at once.
So it gets further than Lloyd's, in fewer passes.

The sample starts small and grows. Between passes over it, the least useful clusters are dissolved,
and their centroids go to split the clusters that gain most from that.
"""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.cpu.blas import serial_blas
from gputui.engine.kmeans.cpu.online_clusters import OnlineClusters
from gputui.engine.kmeans.cpu.sample import Sample
from gputui.engine.kmeans.initialisation import kmeans_plus_plus, representative_rows
from gputui.engine.kmeans.presets import Effort
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_POOL_ROWS_PER_CLUSTER = 4
_FIRST_ROWS_PER_CLUSTER = 12
_GROWTH = 4
_MIN_ROWS = 2**14
# In multiplications. Unlike the passes after it, seeding runs on the host and cannot be stopped.
_MAX_EPOCH_WORK = 2**40
_COARSE_CLUSTERS = 16


def hartigan_centroids(
    sharded: ShardedPoints, k: int, effort: Effort, random: np.random.Generator
) -> Matrix:
    """Returns [k, d]."""
    affordable = max(_MAX_EPOCH_WORK // (k * sharded.n_dims), _FIRST_ROWS_PER_CLUSTER * k)
    size = max(min(effort.rows_per_cluster * k, affordable), _MIN_ROWS)
    rows, weights = representative_rows(sharded, size, _COARSE_CLUSTERS, random)
    order = random.permutation(np.flatnonzero(weights > 0))
    if len(order) < k:  # a few rows have nearly all the weight
        return kmeans_plus_plus(sharded, k, random)
    sample = Sample(sharded.take, rows[order], weights[order])
    with serial_blas():
        clusters = OnlineClusters(sample, _spread_rows(sample, k, random))
        seen, stop = 0, _FIRST_ROWS_PER_CLUSTER * k
        while seen < len(sample):
            clusters.visit(seen, stop)
            _exchange(clusters, random)
            seen, stop = stop, stop * _GROWTH
        for epoch in range(effort.epochs):
            if epoch:
                _exchange(clusters, random)
            clusters.visit(0, len(sample))
    return sample.restore(clusters.centroids)


def _spread_rows(sample: Sample, k: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Picks k of the sample's first rows as k-means++ does, but many at a time."""
    pool = sample.read(np.arange(min(_POOL_ROWS_PER_CLUSTER * k, len(sample))))
    weights, norms = sample.weights[: len(pool)], np.einsum("nd,nd->n", pool, pool)
    chosen, errors = np.zeros(0, np.intp), np.full(len(pool), np.inf, np.float32)
    while len(chosen) < k:
        count = min(max(len(chosen) // 2, 1), max(k // 8, 1), 256, k - len(chosen))
        shares = weights * np.maximum(errors, 1e-30) if len(chosen) else weights
        # The lowest of these exponential draws are a weighted choice without replacement.
        draws = random.exponential(size=len(pool)) / shares
        draws[chosen] = np.inf
        new = np.argsort(draws, kind="stable")[:count]
        squares = (pool[new] * -2) @ pool.T + norms[new, None]
        errors = np.minimum(errors, squares.min(axis=0) + norms)
        chosen = np.concatenate([chosen, new])
    return chosen


def _exchange(clusters: OnlineClusters, random: np.random.Generator) -> None:
    """Dissolves clusters and splits others, for as long as a split gains more than it loses.

    Two centroids that share a cluster each seem useless, though one of them is needed. So the
    nearest neighbour of a dissolved one is left alone.
    """
    splits, utilities = clusters.propose_splits(random), clusters.utilities()
    gains: Vector = splits.gains
    to_split = iter(np.argsort(-gains, kind="stable").tolist())
    neighbours = clusters.neighbours(np.flatnonzero(utilities < gains.max()))
    touched: set[int] = set()
    for useless in np.argsort(utilities, kind="stable").tolist():
        if useless in touched:
            continue
        best = next((j for j in to_split if j != useless and j not in touched), None)
        if best is None or gains[best] <= max(utilities[useless], 0):
            break
        touched |= {useless, neighbours[useless], best}
        clusters.split(splits, best, into=useless)
