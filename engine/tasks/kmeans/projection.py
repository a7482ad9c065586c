"""Projects a sample of the points, and the centroids, onto a plane for the dashboard."""

import math
from collections.abc import Sequence

import numpy as np

from gputui.engine.events import Clusters, Scatter
from gputui.engine.kmeans import cpu
from gputui.engine.kmeans.shards import Matrix, Totals
from gputui.engine.kmeans.towers import ShardedPoints

_SAMPLE_ROWS = 1000
_MAX_CENTROIDS = 1024


class Projection:
    """Makes the events of the scatter plot.

    Points with one or two columns are shown as they are, and others by their first two principal
    components.
    """

    def __init__(
        self, sharded: ShardedPoints, names: Sequence[str], seed: int, *, cosine: bool
    ) -> None:
        self._cosine, self._n_points = cosine, sharded.n_points
        rows = np.random.default_rng(seed).choice(
            sharded.n_points, min(_SAMPLE_ROWS, sharded.n_points), False
        )
        self._sample = sharded.take(np.sort(rows))
        self._shard = cpu.open_shard(self._sample, None, 1)
        if sharded.n_dims <= 2:
            self._origin, self._plane = np.zeros(sharded.n_dims), np.eye(sharded.n_dims, 2)
            self._axes = (names[0], names[1] if sharded.n_dims == 2 else "")
        else:
            self._origin = self._sample.mean(axis=0, dtype=np.float64)
            # The row of zeros ensures two components, even for a single point.
            centred = np.vstack([self._sample - self._origin, np.zeros(sharded.n_dims)])
            self._plane = np.linalg.svd(centred, full_matrices=False).Vh[:2].T
            self._axes = ("principal component 1", "principal component 2")
        spans = np.ptp(self._project(self._sample), axis=0)
        self._decimals = [4 - math.floor(math.log10(span or 1)) for span in spans]

    def scatter(self) -> Scatter:
        return Scatter(points=self.coordinates(self._sample), axes=self._axes)

    def clusters(self, step: int, centroids: Matrix, totals: Totals) -> Clusters:
        """`totals` come from a pass with these centroids, over all the points or a mini-batch."""
        labels, _ = self._shard.nearest(centroids, 0, len(self._sample))
        sizes = totals.weights * (self._n_points / totals.weights.sum())
        if self._cosine:
            # A centroid of length 1 lies further out than its cluster's mean, and a projection
            # would show it beyond all the points. The mean has the same direction.
            weights = totals.weights[:, None]
            centroids = np.divide(
                totals.sums, weights, out=centroids.astype(np.float64), where=weights > 0
            )
        return Clusters(
            step=step,
            centroids=self.coordinates(centroids[:_MAX_CENTROIDS]),
            sizes=np.round(sizes[:_MAX_CENTROIDS]).tolist(),
            labels=labels.tolist(),
        )

    def _project(self, points: Matrix) -> Matrix:
        return (points - self._origin) @ self._plane

    def coordinates(self, points: Matrix) -> list[tuple[float, float]]:
        """Projects and rounds points, since they go into the journal several times a second."""
        x_decimals, y_decimals = self._decimals
        return [
            (round(x, x_decimals), round(y, y_decimals)) for x, y in self._project(points).tolist()
        ]
