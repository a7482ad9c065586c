"""Updates centroids: by Lloyd's rule, from a mini-batch, or by breathing in and out."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.shards import Matrix, Totals, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_SPLIT_OFFSET = 0.01


def lloyd_update(sharded: ShardedPoints, centroids: Matrix, totals: Totals) -> Matrix:
    """Returns the mean of each cluster [k, d].

    As in scikit-learn, an empty cluster takes over one of the points furthest from their centroids.
    """
    sums, weights = totals.sums.copy(), totals.weights.copy()
    empty = np.flatnonzero(weights == 0)
    if len(empty):
        rows, labels = _furthest_points(sharded, centroids, len(empty))
        moved = zip(
            empty, labels, sharded.take(rows), sharded.weights_of(rows, len(rows)), strict=False
        )
        for new, old, point, weight in moved:
            sums[new], weights[new] = weight * point.astype(np.float64), weight
            sums[old] -= sums[new]
            weights[old] -= weight
    # A cluster that gave all its points away stays put, whatever rounding has left of its weight.
    has_points = (weights > 1e-12 * totals.weights)[:, None]
    return np.divide(sums, weights[:, None], out=centroids.astype(np.float64), where=has_points)


def _furthest_points(
    sharded: ShardedPoints, centroids: Matrix, count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns up to `count` rows that are furthest from their centroids, and their labels."""
    candidates = []
    for piece, labels, distances in sharded.nearest(centroids):
        distances = distances * (sharded.weights_of(piece, len(labels)) > 0)
        worst = np.argpartition(distances, -min(count, len(labels)))[-count:]
        candidates += [
            (-distances[i], piece.start + i, labels[i]) for i in worst if distances[i] > 0
        ]
    furthest = np.array([(row, label) for _, row, label in sorted(candidates)[:count]], np.intp)
    rows, row_labels = furthest.reshape(-1, 2).T
    return rows, row_labels


def mini_batch_update(centroids: Matrix, seen_weights: Vector, batch: Totals) -> Matrix:
    """Returns [k, d]: the running mean of all the points that batches have given each centroid.

    This is mini-batch k-means (D. Sculley). `seen_weights` [k] is the total from earlier batches.
    """
    total = (seen_weights + batch.weights)[:, None]
    sums = seen_weights[:, None] * centroids + batch.sums
    return np.divide(sums, total, out=centroids.astype(np.float64), where=total > 0)


def breathe_in(
    centroids: Matrix, totals: Totals, count: int, random: np.random.Generator
) -> Matrix:
    """Returns [k + count, d], with a new centroid beside each of those with the largest error."""
    worst = np.argsort(-totals.errors, kind="stable")[:count]
    width = centroids.shape[1]
    spread = np.sqrt(totals.errors[worst] / np.maximum(totals.weights[worst] * width, 1e-300))
    offsets = _SPLIT_OFFSET * spread[:, None] * random.standard_normal((count, width))
    return np.concatenate([centroids, centroids[worst] + offsets])


def breathe_out(centroids: Matrix, utilities: Vector, count: int) -> Matrix:
    """Returns [k − count, d], without the centroids that have the lowest `utilities` [k].

    Two centroids that share a cluster each have a low utility, though one of them is needed. So the
    nearest neighbour of a removed centroid is frozen, as long as enough others are left to remove.
    """
    removed: list[int] = []
    frozen: set[int] = set()
    for index in np.argsort(utilities, kind="stable").tolist():
        if len(removed) == count:
            break
        if index in frozen:
            continue
        removed.append(index)
        if len(frozen) + count < len(centroids):
            distances = np.square(centroids - centroids[index], dtype=np.float64).sum(axis=1)
            distances[removed] = np.inf
            frozen.add(int(np.argmin(distances)))
    return np.delete(centroids, removed, axis=0)
