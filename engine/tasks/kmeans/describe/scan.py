"""Assigns the points to the centroids, and notes each cluster's size, spread and notable rows."""

import os
from typing import IO

import numpy as np

from gputui.engine.descriptions import ClusterPlot, ScatterSample
from gputui.engine.io.tables import matrix
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.kmeans.towers import Backend, ShardedPoints
from gputui.engine.tasks.kmeans.data import KMeansRun
from gputui.engine.tasks.kmeans.describe.features import ClusteredColumns
from gputui.engine.tasks.kmeans.describe.statistics import Labels, LowestRows
from gputui.engine.tasks.kmeans.describe.words import WORDS
from gputui.engine.tasks.kmeans.projection import Projection

_PLOTTED_POINTS, _MAX_PLOTTED_EACH = 40_000, 300


class PointScan:
    """The result of one pass over the points. Their labels go to a file, and not to memory."""

    def __init__(
        self,
        spec: KMeansRun,
        prepared: Matrix,
        centroids: Matrix,
        backend: Backend,
        examples: int,
        label_file: IO[bytes],
    ) -> None:
        k = len(centroids)
        self._spec, self._centroids, self._label_file = spec, centroids, label_file
        self._is_cosine = spec.config.kmeans.metric == "cosine"
        self._sharded = ShardedPoints(prepared, None, backend)
        self.sizes, self.errors = np.zeros(k, np.int64), np.zeros(k)
        self.features = ClusteredColumns(spec.data.points, k)
        self.nearest, self.farthest = LowestRows(k, max(examples, WORDS)), LowestRows(k, examples)
        self._plotted = LowestRows(k, min(_PLOTTED_POINTS // k + 1, _MAX_PLOTTED_EACH))
        random, step = np.random.default_rng(0), min(matrix.block_rows(prepared.shape[1]), 2**16)
        for rows, all_labels, all_squares in self._sharded.nearest(centroids):
            label_file.write(all_labels.astype("<i4").tobytes())
            for start in range(0, len(all_labels), step):
                labels, squares = all_labels[start:][:step], all_squares[start:][:step]
                first = rows.start + start
                self.sizes += np.bincount(labels, minlength=k)
                self.errors += np.bincount(labels, squares, k)
                self.nearest.add(labels, squares, first)
                self.farthest.add(labels, -squares, first)
                self._plotted.add(labels, random.random(len(labels)), first)
                block = prepared[first : first + len(labels)]
                self.features.add(labels, block, unit_length=self._is_cosine)
        label_file.flush()

    def labels(self, start: int, count: int) -> Labels:
        return np.frombuffer(os.pread(self._label_file.fileno(), 4 * count, 4 * start), "<i4")

    def plot(self, clusters: list[int]) -> ScatterSample:
        """Projects the points as the run's own scatter plot does, with a sample of each cluster."""
        spec, centres = self._spec, self._centroids
        projection = Projection(
            self._sharded, spec.data.points.names, spec.config.seed, cosine=self._is_cosine
        )
        if self._is_cosine:  # a cluster's mean is as long as its points' mean cosine
            centres = centres * (1 - self.errors / np.maximum(self.sizes, 1) / 2)[:, None]
        positions, scatter = projection.coordinates(centres), projection.scatter()

        def plot_of(cluster: int) -> ClusterPlot:
            rows = np.sort(self._plotted.rows[self._plotted.place_of(cluster)])
            return ClusterPlot(positions[cluster], projection.coordinates(self._sharded.take(rows)))

        return ScatterSample(
            scatter.axes, scatter.points, {each: plot_of(each) for each in clusters}
        )
