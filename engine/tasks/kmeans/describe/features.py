"""Summarises the columns that were clustered, and decides which of them have a meaning."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.descriptions import CategoryShare, CategorySummary, ColumnSummary
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.tasks.kmeans.describe.statistics import ColumnMeans, Labels
from gputui.engine.tasks.kmeans.points import PointMatrix

CATEGORIES = 5
"""How many categories of each column are listed."""

_MAX_NUMBERED, _MAX_LIST = 32, 8
_TIME_NAME = re.compile(r"(?i:time|date|stamp|epoch|created|updated|(?:^|_)(?:at|ts)$)")
_UNIX_SECONDS = (3e8, 4.1e9)
"""From 1979 to 2099."""
_LAST_SECOND = 253_402_300_799
_DAY = 86_400


def are_anonymous(names: Sequence[str]) -> list[bool]:
    """Finds the dimensions of embeddings: many columns whose names differ only by a number."""
    stems = [re.sub(r"\d+(?=\]?$)", "#", name) for name in names]
    counts = Counter(stems)
    return [counts[stem] > (_MAX_LIST if stem.endswith("#]") else _MAX_NUMBERED) for stem in stems]


class NumberColumns:
    """Compares each cluster's means of some named columns with those of all points."""

    def __init__(
        self, k: int, names: Sequence[str], *, clustered: bool, are_dates: bool = False
    ) -> None:
        """Dates are given as Unix times."""
        self._names, self._clustered, self._are_dates = names, clustered, are_dates
        self._means = ColumnMeans(k, len(names))

    def add(self, labels: Labels, block: NDArray[Any]) -> None:
        if self._names:
            self._means.add(labels, block)

    def result(self, clusters: Sequence[int], count: int) -> dict[int, list[ColumnSummary]]:
        """Returns the `count` columns that differ most in each of these clusters."""
        means, overall, effects = self._means.result()
        ticks = [self._ticks(name, mean) for name, mean in zip(self._names, overall, strict=True)]
        # A time of day says something only if the clusters are within days of each other.
        spans = np.fmax.reduce(means) - np.fmin.reduce(means)

        def value(at: int, number: float) -> float | str:
            if not ticks[at] or not -_LAST_SECOND / 5 < number / ticks[at] < _LAST_SECOND:
                return float(number)
            moment = np.datetime64(round(number / ticks[at]), "s")
            return str(moment if spans[at] / ticks[at] < 7 * _DAY else moment.astype("M8[D]"))

        return {
            cluster: [
                ColumnSummary(
                    name=self._names[at],
                    mean=value(at, means[cluster, at]),
                    overall=value(at, overall[at]),
                    effect=float(effects[cluster, at]),
                    clustered=self._clustered,
                )
                for at in np.argsort(-abs(effects[cluster]), kind="stable")[:count].tolist()
                if np.isfinite(effects[cluster, at])
            ]
            for cluster in clusters
        }

    def _ticks(self, name: str, mean: float) -> float:
        """Returns a column's units in a second if it holds Unix times, or else 0."""
        if self._are_dates:
            return 1
        low, high = _UNIX_SECONDS
        fitting = (ticks for ticks in (1, 1e3, 1e6, 1e9) if low < mean / ticks < high)
        return next(fitting, 0) if _TIME_NAME.search(name) else 0


class ClusteredColumns:
    """Gathers the named numbers and the categories among a run's own columns."""

    def __init__(self, points: PointMatrix, k: int) -> None:
        self._points, self._k = points, k
        encoding = points.encoding or FeatureEncoding(points.names)
        starts = np.cumsum([0, *encoding.widths]).tolist()
        coded = {*encoding.categories, *encoding.words}
        numbers = [at for at in range(len(encoding.columns)) if at not in coded]
        anonymous = are_anonymous([encoding.columns[at] for at in numbers])
        self.anonymous = sum(anonymous)
        self.named = [starts[at] for at, hide in zip(numbers, anonymous, strict=True) if not hide]
        """Where the columns that are worth describing are among the points' columns."""
        self._categories = [
            (encoding.columns[at], values, starts[at], np.zeros((k, len(values)), np.int64))
            for at, values in encoding.categories.items()
        ]
        self.numbers = self.new_numbers()

    def new_numbers(self) -> NumberColumns:
        names = [self._points.names[at] for at in self.named]
        return NumberColumns(self._k, names, clustered=True)

    def add(self, labels: Labels, block: NDArray[Any], *, unit_length: bool) -> None:
        """Takes a block of the prepared points. Standardising is undone, unless it cannot be."""
        points, values = self._points, block[:, self.named].astype(np.float64)
        if points.means and not unit_length:
            values *= np.take(points.deviations, self.named)
            values += np.take(points.means, self.named)
        self.numbers.add(labels, values)
        for _, categories, start, counts in self._categories:
            # No scaling changes the sign of a 1, but one that every row has is standardised to 0.
            place = slice(start, start + len(categories))
            in_all = np.array(points.means[place]) == 1 if points.means else False
            rows, codes = np.nonzero((block[:, place] > 0) | in_all)
            np.add.at(counts, (labels[rows], codes), 1)

    def categories(
        self, clusters: Sequence[int], sizes: NDArray[np.int64]
    ) -> dict[int, list[CategorySummary]]:
        found: dict[int, list[CategorySummary]] = {cluster: [] for cluster in clusters}
        for name, values, _, counts in self._categories:
            overall = (counts.sum(axis=0) / sizes.sum()).tolist()
            for cluster in clusters:
                own, size = counts[cluster].tolist(), int(sizes[cluster])
                if commonest := [
                    CategoryShare(values[at], own[at], own[at] / size, overall[at])
                    for at in np.argsort(-counts[cluster], kind="stable")[:CATEGORIES].tolist()
                    if own[at]
                ]:
                    found[cluster].append(CategorySummary(name, commonest, clustered=True))
        return found
