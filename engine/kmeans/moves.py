"""The ways that centroids move: Lloyd's update, a mini-batch's, and breathing in and out."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.shards import Matrix, Totals, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_SPLIT_OFFSET = 0.01


def means(towers: ShardedPoints, centroids: Matrix, totals: Totals) -> Matrix:
    """Lloyd's update. A centroid with no points takes over one of those served worst."""
    sums, weights = totals.sums.copy(), totals.weights.copy()
    empty = np.flatnonzero(weights == 0)
    if len(empty):
        rows, labels = _worst_served(towers, centroids, len(empty))
        moved = zip(
            empty, labels, towers.take(rows), towers.weights_of(rows, len(rows)), strict=False
        )
        for new, old, point, weight in moved:
            sums[new], weights[new] = weight * point.astype(np.float64), weight
            sums[old] -= sums[new]
            weights[old] -= weight
    # A cluster that gave all its points away stays put, whatever rounding has left of its weight.
    held = (weights > 1e-12 * totals.weights)[:, None]
    return np.divide(sums, weights[:, None], out=centroids.astype(np.float64), where=held)


def _worst_served(
    towers: ShardedPoints, centroids: Matrix, count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Up to `count` rows that are furthest from their centroids, and their labels."""
    found = []
    for piece, labels, distances in towers.nearest(centroids):
        distances = distances * (towers.weights_of(piece, len(labels)) > 0)
        worst = np.argpartition(distances, -min(count, len(labels)))[-count:]
        found += [(-distances[i], piece.start + i, labels[i]) for i in worst if distances[i] > 0]
    best = np.array([(row, label) for _, row, label in sorted(found)[:count]], np.intp)
    return best.reshape(-1, 2)[:, 0], best.reshape(-1, 2)[:, 1]


def running_means(centroids: Matrix, seen: Vector, batch: Totals) -> Matrix:
    """The mini-batch update: each centroid is the mean of all the points that it has `seen`."""
    total = (seen + batch.weights)[:, None]
    sums = seen[:, None] * centroids + batch.sums
    return np.divide(sums, total, out=centroids.astype(np.float64), where=total > 0)


def breathe_in(
    centroids: Matrix, totals: Totals, count: int, random: np.random.Generator
) -> Matrix:
    """Add a centroid beside each of the `count` with the most error."""
    worst = np.argsort(-totals.errors, kind="stable")[:count]
    width = centroids.shape[1]
    spread = np.sqrt(totals.errors[worst] / np.maximum(totals.weights[worst] * width, 1e-300))
    offsets = _SPLIT_OFFSET * spread[:, None] * random.standard_normal((count, width))
    return np.concatenate([centroids, centroids[worst] + offsets])


def breathe_out(centroids: Matrix, utilities: Vector, count: int) -> Matrix:
    """Take away the `count` centroids whose loss costs least.

    Two that share a cluster each look cheap to lose, though one is needed. So the nearest
    neighbour of a removed centroid is spared, as long as enough others are left to remove.
    """
    removed: list[int] = []
    spared: set[int] = set()
    for index in np.argsort(utilities, kind="stable").tolist():
        if len(removed) == count:
            break
        if index in spared:
            continue
        removed.append(index)
        if len(spared) + count < len(centroids):
            distances = np.square(centroids - centroids[index], dtype=np.float64).sum(axis=1)
            distances[removed] = np.inf
            spared.add(int(np.argmin(distances)))
    return np.delete(centroids, removed, axis=0)
