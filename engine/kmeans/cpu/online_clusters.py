"""Holds a clustering of a `Sample`, and improves it point by point with Hartigan's rule.

A point x of weight w adds w·‖x − c‖²·W/(W + w) to the inertia of a cluster of weight W that it
joins, and takes w·‖x − c‖²·W/(W − w) from one that it leaves. For each point of a batch, threads
find the cheapest other cluster by a matrix product. The moves are then checked and made one by one,
in order, so the number of threads never changes the result.
"""

import os
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.kmeans.cpu import hartigan_moves
from gputui.engine.kmeans.cpu.compiler import Array, Labels, aligned
from gputui.engine.kmeans.cpu.hartigan_moves import UNASSIGNED
from gputui.engine.kmeans.cpu.int16_dot import quantise_centroids
from gputui.engine.kmeans.cpu.products import Products
from gputui.engine.kmeans.cpu.sample import Sample
from gputui.engine.kmeans.cpu.threads import run_in_order
from gputui.engine.kmeans.shards import Matrix, Vector

# In fewer dimensions, neighbouring centroids are too close for 16 bits to tell apart.
_MIN_INT16_DIMENSIONS = 32
_PART_ROWS = 256
_MIN_BATCH_PARTS, _MAX_BATCH_PARTS = 4, 16
# A batch is scored against the centroids from before it, so it is a small share of their points.
_BATCH_SHARE = 1 / 16
_MAX_SPLIT_ROWS = 4096


class Splits(NamedTuple):
    """For each cluster, a division of its points in two."""

    members: list[NDArray[np.intp]]
    """The positions of each cluster's points."""
    leaving: NDArray[np.bool_]
    """By position: whether the point is in the part that would leave."""
    gains: Vector
    """[k]: how much each split would lower the inertia."""


class OnlineClusters:
    """k clusters, each of which starts as one of the sample's points."""

    def __init__(self, sample: Sample, first_members: NDArray[np.intp]) -> None:
        self._sample = sample
        self._threads = len(os.sched_getaffinity(0))
        k = len(first_members)
        self.centroids: Matrix = sample.read(first_members)
        self._weights: Vector = sample.weights[first_members]
        self._labels: Labels = np.full(len(sample), UNASSIGNED, np.int32)
        self._labels[first_members] = np.arange(k)
        self._margins = np.zeros(len(sample), np.float32)
        """What each point's second choice would have cost beyond its first, when last visited."""
        self._seen = 0

    def visit(self, start: int, stop: int) -> None:
        """Puts each point between these positions in the cluster that suits it best."""
        stop = min(stop, len(self._sample))
        while start < stop:
            count = int(self._seen * _BATCH_SHARE) // (2 * _PART_ROWS) * 2
            count = min(max(count, _MIN_BATCH_PARTS), _MAX_BATCH_PARTS)
            end = min(start + count * _PART_ROWS, stop)
            self._visit_batch(start, end)
            start, self._seen = end, max(self._seen, end)

    def _visit_batch(self, start: int, stop: int) -> None:
        k, norms = len(self.centroids), np.einsum("kd,kd->k", self.centroids, self.centroids)
        is_wide = self.centroids.shape[1] >= _MIN_INT16_DIMENSIONS
        quantised = quantise_centroids(self.centroids, norms) if is_wide else None
        products = Products(self.centroids, quantised)
        offsets = np.full((1, products.columns), np.inf, np.float32)
        weights = np.ones_like(offsets)
        offsets[0, :k], weights[0, :k] = norms, self._weights

        def choose(part: slice) -> tuple[slice, Matrix, Labels]:
            block, point_norms = self._sample.read_padded(part)
            points, choices = block[: len(point_norms)], np.empty(len(point_norms), np.int32)
            scores = aligned((len(points), products.columns), np.float32)
            products(block, point_norms, scores)
            point_norms += products.slack * np.sqrt(point_norms)  # no bound is needed here
            hartigan_moves.choose(
                point_norms, self._sample.weights[part], scores, offsets, weights,
                self._labels[part], self._margins[part], choices,
            )  # fmt: skip
            return part, points, choices

        def move(chosen: tuple[slice, Matrix, Labels]) -> None:
            part, points, choices = chosen
            hartigan_moves.move(
                points, self._sample.weights[part], choices, self._labels[part],
                self.centroids, self._weights,
            )  # fmt: skip

        parts = [slice(at, min(at + _PART_ROWS, stop)) for at in range(start, stop, _PART_ROWS)]
        run_in_order(parts, choose, move, self._threads)

    def utilities(self) -> Vector:
        """Returns [k]: about how much the inertia would rise if each cluster were dissolved."""
        held = self._labels != UNASSIGNED
        rises = self._margins[held] * self._sample.weights[held]
        return np.asarray(np.bincount(self._labels[held], rises, len(self.centroids)), np.float64)

    def neighbours(self, clusters: NDArray[np.intp]) -> dict[int, int]:
        """Returns the nearest other cluster to each of these."""
        halves, nearest = np.einsum("kd,kd->k", self.centroids, self.centroids) / 2, []
        for start in range(0, len(clusters), _PART_ROWS):
            part = clusters[start : start + _PART_ROWS]
            scores = halves - self.centroids[part] @ self.centroids.T
            scores[np.arange(len(part)), part] = np.inf
            nearest += scores.argmin(axis=1).tolist()
        return dict(zip(clusters.tolist(), nearest, strict=True))

    def propose_splits(self, random: np.random.Generator) -> Splits:
        k = len(self.centroids)
        by_label = np.argsort(self._labels, kind="stable")
        starts = np.searchsorted(self._labels[by_label], np.arange(k + 1))
        leaving, gains, draws = np.zeros(len(by_label), np.bool_), np.zeros(k), random.random(k)
        # A huge cluster is judged by its first points, which are in random order.
        sizes = np.minimum(np.diff(starts), _MAX_SPLIT_ROWS)
        members = [by_label[starts[j] : starts[j + 1]] for j in range(k)]
        ends = np.cumsum(sizes)
        cuts = [0, *(np.flatnonzero(np.diff(ends // _PART_ROWS)) + 1).tolist(), k]

        def bisect(part: slice) -> None:
            positions = np.concatenate([each[:_MAX_SPLIT_ROWS] for each in members[part]])
            points, sides = self._sample.read(positions), np.zeros(len(positions), np.bool_)
            scratch: Array = np.empty((3, points.shape[1]), np.float32)
            hartigan_moves.bisect_each(
                points, self._sample.weights[positions], sizes[part], draws[part], scratch,
                sides, gains[part],
            )  # fmt: skip
            leaving[positions] = sides

        parts = [slice(*ends) for ends in pairwise(cuts)]
        run_in_order(parts, bisect, lambda _: None, self._threads)
        return Splits(members, leaving, gains)

    def split(self, splits: Splits, cluster: int, *, into: int) -> None:
        """Dissolves the cluster `into`, and gives it one part of `cluster`."""
        self._labels[splits.members[into]] = self._labels[splits.members[cluster]] = UNASSIGNED
        judged = splits.members[cluster][:_MAX_SPLIT_ROWS]
        points, weights = self._sample.read(judged), self._sample.weights[judged]
        for label, side in ((into, splits.leaving[judged]), (cluster, ~splits.leaving[judged])):
            self._labels[judged[side]], self._weights[label] = label, weights[side].sum()
            self.centroids[label] = (weights * side / self._weights[label]) @ points
