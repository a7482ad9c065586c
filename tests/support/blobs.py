"""Points with known clusters."""

import numpy as np


def blobs(k, each, width, spread=1.0):
    """Shuffled points, and their k centres, which lie 10 apart on a grid."""
    random, across = np.random.default_rng(0), np.ceil(np.sqrt(k)) if width > 1 else k
    centres = np.zeros((k, width))
    centres[:, :2] = 10 * np.column_stack(np.divmod(np.arange(k), across)[::-1])[:, :width]
    points = np.repeat(centres, each, axis=0) + random.normal(0, spread, (k * each, width))
    return random.permutation(points), centres


def squared_distances(points, centroids):
    return np.square(points[:, None].astype(np.float64) - centroids).sum(axis=2)


def missed(centroids, centres):
    """How many true clusters are no centroid's nearest."""
    return len(centres) - len(set(squared_distances(centroids, centres).argmin(axis=1)))
