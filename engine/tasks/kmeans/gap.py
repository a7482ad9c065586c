"""Tests whether points have clear clusters, by the gap statistic (Tibshirani, Walther and Hastie).

k-means explains some of the scatter of any points. The gap says how much more it explains of the
real points than of references: evenly spread points, with the same variance along each principal
axis. Of all the shapes with one mode, an even spread is the one that k-means splits best.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from gputui.engine.io.distinct_rows import count_distinct
from gputui.engine.kmeans.config import KMeansConfig
from gputui.engine.kmeans.search import Search
from gputui.engine.kmeans.shards import Matrix
from gputui.engine.kmeans.towers import Backend, ShardedPoints
from gputui.engine.tasks.kmeans.criteria import SumsOfSquares

REFERENCES = 20

_STANDARD_ERRORS = 3
"""The authors use one to compare two values of k. That would find clusters in a sixth of noise."""


class GapTest:
    """Fits one k to a sample [m, d] of the points, and to references of the same size."""

    def __init__(self, sample: Matrix, settings: KMeansConfig, seed: int) -> None:
        self._sample, self._seed = sample, seed
        self._settings = msgspec.structs.replace(settings, batch_size=0)
        mean = sample.mean(axis=0, dtype=np.float64)
        _, singular_values, axes = np.linalg.svd(sample - mean, full_matrices=False)
        # References lie in the principal axes' frame, with a last axis for the rest of the mean.
        along = axes @ mean
        self._mean = np.append(along, np.linalg.norm(mean - along @ axes))
        self._deviations = np.append(singular_values, 0) / math.sqrt(len(sample))

    def sample_share(self, centroids: Matrix) -> float:
        """Returns the share of the sample's scatter that is left by a fit from `centroids`."""
        return self._within_share(self._sample, centroids)

    def reference_share(self, number: int) -> float:
        """Returns the same share for the reference with this number."""
        random = np.random.default_rng((self._seed, self._settings.k, number))
        points = random.random((len(self._sample), len(self._mean)))
        points = (points - points.mean(axis=0)) * (self._deviations / points.std(axis=0))
        if self._settings.metric == "cosine":
            points += self._mean
            points /= np.linalg.norm(points, axis=1, keepdims=True)
        else:
            points = points[:, :-1] / (self._deviations[0] or 1)
        return self._within_share(np.ascontiguousarray(points, self._sample.dtype), None)

    def _within_share(self, points: Matrix, start: Matrix | None) -> float:
        if not np.ptp(points, axis=0).any():  # a sample of points that are nearly all the same
            return 1.0
        sharded = ShardedPoints(points, None, Backend.on_cpu())
        most = self._settings.k + self._settings.breath
        distinct = count_distinct(sharded.take, len(points), most)
        if distinct < self._settings.k:
            return 1.0
        search = Search(sharded, self._settings, self._seed, distinct)
        search.start(start)
        while not search.finished:
            search.step()
        return SumsOfSquares.of(search.result, sharded.run_pass(search.result).totals).within_share


def has_clear_clusters(share: float, reference_shares: Sequence[float]) -> bool:
    """Whether the gap between the points' unexplained share and the references' is beyond doubt."""
    logs = np.log(reference_shares)
    error = logs.std(ddof=1) * math.sqrt(1 + 1 / len(logs))
    return bool(logs.mean() - math.log(share) > _STANDARD_ERRORS * error)
