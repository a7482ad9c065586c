"""Scores a clustering, so that fits with different k can be compared. Higher is better.

Calinski and Harabasz's index and the BIC need only each cluster's sums, so they cover all the
points, and no cluster is too small to count. The silhouette needs every pair, so it takes a sample.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.shards import Matrix, Totals, Vector

_MIN_WITHIN_SHARE = 1e-15
"""Less scatter than this within the clusters is rounding. The floor keeps the scores finite."""


@dataclass(frozen=True)
class SumsOfSquares:
    """Splits the points' scatter into that within the clusters, and that between their means."""

    sizes: Vector
    """[k]: the number of points in each cluster."""
    n_dims: int
    within: float
    between: float

    @classmethod
    def of(cls, centroids: Matrix, totals: Totals) -> Self:
        """`totals` come from a pass over all the points with these `centroids` [k, d]."""
        used = totals.weights > 0
        sizes = totals.weights[used]
        means = totals.sums[used] / sizes[:, None]
        # A cosine centroid is not its cluster's mean, and nor is one that has not converged.
        within = totals.errors.sum() - sizes @ np.square(means - centroids[used]).sum(axis=1)
        between = float(sizes @ np.square(means - sizes @ means / sizes.sum()).sum(axis=1))
        within = max(float(within), _MIN_WITHIN_SHARE * between)
        return cls(totals.weights, means.shape[1], within, between)

    @property
    def within_share(self) -> float:
        """The share of the scatter that the clusters leave unexplained."""
        return self.within / (self.within + self.between) if self.within else 1.0

    @property
    def calinski_harabasz(self) -> float | None:
        """The variance between the clusters over that within them. It needs 1 < k < n."""
        n, k = float(self.sizes.sum()), len(self.sizes)
        if not (1 < k < n and self.within):
            return None
        return (self.between / self.within) * (n - k) / (k - 1)

    @property
    def bic(self) -> float | None:
        """The log-likelihood of k round Gaussians of one variance, less Schwarz's penalty.

        This is the model of X-means (D. Pelleg and A. Moore). It needs k < n.
        """
        n, k, d = float(self.sizes.sum()), len(self.sizes), self.n_dims
        if not (k < n and self.within):
            return None
        sizes, freedom = self.sizes[self.sizes > 0], d * (n - k)
        log_variance = math.log(2 * math.pi * self.within) - math.log(freedom)
        likelihood = float(sizes @ np.log(sizes / n)) - (n * d * log_variance + freedom) / 2
        return likelihood - k * (d + 1) / 2 * math.log(n)


def pairwise_distances(sample: Matrix) -> Matrix:
    """Returns the [m, m] distances between rows, in a unit that keeps their squares in range."""
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    centred /= np.abs(centred).max() or 1
    lengths = np.square(centred).sum(axis=1)
    squares = lengths[:, None] - 2 * (centred @ centred.T) + lengths
    np.fill_diagonal(squares, 0)
    distances: Matrix = np.sqrt(np.maximum(squares, 0))
    return distances


def silhouette(distances: Matrix, labels: NDArray[np.int32]) -> float | None:
    """Returns P. Rousseeuw's mean silhouette, from -1 to 1, or None for a single cluster."""
    _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    rows, others = np.arange(len(labels)), sizes[clusters] - 1
    sums = np.stack([distances[clusters == one].sum(axis=0) for one in range(len(sizes))], axis=1)
    own = sums[rows, clusters] / np.maximum(others, 1)
    sums[rows, clusters] = np.inf
    nearest = (sums / sizes).min(axis=1)
    larger = np.maximum(own, nearest)
    counted = (others > 0) & (larger > 0)  # a point that is alone in its cluster scores 0
    return float(((nearest - own)[counted] / larger[counted]).sum() / len(labels))
