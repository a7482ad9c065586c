"""Computes the full matrix of distances, which only `KMeans.transform` needs."""

import math

import numpy as np

from gputui.engine.kmeans.jit import cached
from gputui.engine.kmeans.shards import Matrix


@cached(fastmath={"reassoc", "contract"})
def distances(points: Matrix, centroids: Matrix) -> Matrix:
    """Returns the distances [n, k] from `points` [n, d] to `centroids` [k, d].

    It sums squared differences, which stay accurate far from the origin.
    """
    table = np.empty((len(points), len(centroids)), points.dtype)
    for row in range(len(points)):
        for cluster in range(len(centroids)):
            total = 0.0
            for axis in range(points.shape[1]):
                total += (np.float64(points[row, axis]) - centroids[cluster, axis]) ** 2
            table[row, cluster] = math.sqrt(total)
    return table
