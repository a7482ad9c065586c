"""Figures for each cluster that are gathered a block of rows at a time, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]


class ColumnMeans:
    """Each cluster's mean of each column. A NaN is a missing value, and is not counted."""

    def __init__(self, k: int, width: int) -> None:
        self._sums, self._counts = np.zeros((2, k, width))
        self._squares = np.zeros(width)
        self._origin = np.full(width, np.nan)

    def add(self, labels: Labels, block: NDArray[Any]) -> None:
        """Takes [rows] labels and [rows, width] values."""
        # Measured from one of its values, a column such as Unix times keeps its precision.
        if np.isnan(self._origin).any():
            first = block[np.isfinite(block).argmax(axis=0), np.arange(block.shape[1])]
            self._origin = np.where(np.isnan(self._origin), first, self._origin)
        order = np.argsort(labels)
        clusters, starts = np.unique(labels[order], return_index=True)
        shifted = block[order] - self._origin
        present = ~np.isnan(shifted)
        shifted[~present] = 0
        self._sums[clusters] += np.add.reduceat(shifted, starts)
        self._counts[clusters] += np.add.reduceat(present, starts, dtype=np.int64)
        self._squares += np.einsum("ij,ij->j", shifted, shifted)

    def result(self) -> tuple[Floats, Floats, Floats]:
        """Returns the [k, width] means, the [width] overall means and the [k, width] effects.

        An effect is the difference in standard deviations. It is NaN if the cluster has no value
        in the column, or if the column is constant.
        """
        with np.errstate(all="ignore"):
            total = self._counts.sum(axis=0)
            means, overall = self._sums / self._counts, self._sums.sum(axis=0) / total
            effects = (means - overall) / np.sqrt(self._squares / total - overall**2)
        return means + self._origin, overall + self._origin, effects


class LowestRows:
    """Keeps the rows with the lowest keys in each cluster. Of equal keys, the earlier row wins."""

    def __init__(self, k: int, count: int) -> None:
        self._count = count
        self._limits = np.full(k, np.inf)
        self._labels: Labels = np.empty(0, np.int64)
        self.rows = np.empty(0, np.int64)
        self._keys = np.empty(0)

    def add(self, labels: Labels, keys: Floats, first_row: int) -> None:
        new = np.flatnonzero(keys < self._limits[labels])
        labels = np.concatenate([self._labels, labels[new]])
        keys = np.concatenate([self._keys, keys[new]])
        rows = np.concatenate([self.rows, new + first_row])
        order = np.lexsort((rows, keys, labels))
        ranks = ranks_within(labels[order])
        kept, last = order[ranks < self._count], order[ranks == self._count - 1]
        self._labels, self._keys, self.rows = labels[kept], keys[kept], rows[kept]
        self._limits[labels[last]] = keys[last]

    def place_of(self, cluster: int) -> slice:
        """Returns where a cluster's rows are in `rows`."""
        return slice(*np.searchsorted(self._labels, [cluster, cluster + 1]).tolist())

    def of(self, cluster: int) -> list[tuple[int, float]]:
        """Returns a cluster's rows with their keys, from the lowest up."""
        place = self.place_of(cluster)
        return list(zip(self.rows[place].tolist(), self._keys[place].tolist(), strict=True))


class PairCounts:
    """Counts how often each code, such as a word's, occurs in each cluster. It is sparse."""

    def __init__(self) -> None:
        self._pairs, self._counts = np.empty((2, 0), np.int64)
        self._pending: list[NDArray[np.int64]] = []
        self._pending_size = 0

    def add(self, labels: Labels, codes: Labels) -> None:
        self._pending.append(labels.astype(np.int64) << 32 | codes)
        self._pending_size += len(labels)
        if self._pending_size > max(len(self._pairs), 2**18):
            self._merge()

    def result(self) -> tuple[Labels, Labels, NDArray[np.int64]]:
        """Returns the cluster, the code and the count of each pair, in the clusters' order."""
        self._merge()
        return self._pairs >> 32, self._pairs & (2**32 - 1), self._counts

    def _merge(self) -> None:
        pairs = np.concatenate([self._pairs, *self._pending])
        counts = np.concatenate([self._counts, np.ones(self._pending_size, np.int64)])
        self._pairs, places = np.unique(pairs, return_inverse=True)
        self._counts = np.bincount(places, counts).astype(np.int64)
        self._pending, self._pending_size = [], 0


def ranks_within(labels: Labels) -> NDArray[np.intp]:
    """Numbers the entries of sorted `labels` from 0 within each cluster."""
    return np.arange(len(labels)) - np.searchsorted(labels, labels)


def highest(labels: Labels, scores: NDArray[Any], count: int) -> dict[int, list[int]]:
    """Returns the places of each cluster's `count` highest scores. Ties keep their order."""
    order = np.lexsort((-scores, labels))
    found: dict[int, list[int]] = {}
    for place in order[ranks_within(labels[order]) < count].tolist():
        found.setdefault(int(labels[place]), []).append(place)
    return found
