"""A sample of the points on a plane, for the screen."""

import math
from collections.abc import Sequence

import numpy as np

from gputui.engine.events import Clusters, Scatter
from gputui.engine.kmeans import cpu
from gputui.engine.kmeans.shards import Matrix, Vector
from gputui.engine.kmeans.towers import ShardedPoints

_SAMPLE = 1000
_MOST_CENTROIDS = 1024


class Picture:
    """Points of up to two columns are shown as they are, and others on their principal plane."""

    def __init__(self, towers: ShardedPoints, names: Sequence[str], seed: int) -> None:
        rows = np.random.default_rng(seed).choice(towers.count, min(_SAMPLE, towers.count), False)
        self._sample = towers.take(np.sort(rows))
        self._shard = cpu.open_shard(self._sample, None, 1)
        if towers.width <= 2:
            self._origin, self._plane = np.zeros(towers.width), np.eye(towers.width, 2)
            self._axes = (names[0], names[1] if towers.width == 2 else "")
        else:
            self._origin = self._sample.mean(axis=0, dtype=np.float64)
            # The row of zeros makes sure of two directions, even from a single point.
            centred = np.vstack([self._sample - self._origin, np.zeros(towers.width)])
            self._plane = np.linalg.svd(centred, full_matrices=False).Vh[:2].T
            self._axes = ("principal component 1", "principal component 2")
        spans = np.ptp(self._project(self._sample), axis=0)
        self._decimals = [4 - math.floor(math.log10(span or 1)) for span in spans]

    def scatter(self) -> Scatter:
        return Scatter(points=self._listed(self._sample), axes=self._axes)

    def clusters(self, step: int, centroids: Matrix, sizes: Vector) -> Clusters:
        labels, _ = self._shard.nearest(centroids, 0, len(self._sample))
        return Clusters(
            step=step,
            centroids=self._listed(centroids[:_MOST_CENTROIDS]),
            sizes=np.round(sizes[:_MOST_CENTROIDS]).tolist(),
            labels=labels.tolist(),
        )

    def _project(self, points: Matrix) -> Matrix:
        return (points - self._origin) @ self._plane

    def _listed(self, points: Matrix) -> list[tuple[float, float]]:
        """Rounded, since these go into the journal several times a second."""
        across, up = self._decimals
        return [(round(x, across), round(y, up)) for x, y in self._project(points).tolist()]
