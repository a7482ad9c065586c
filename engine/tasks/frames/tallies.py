"""Counts a set's labels and predictions into a `TargetReport`, for each kind of target."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from gputui.engine.target_reports import ClassScore, Ranking, TargetReport, most_confused
from gputui.engine.text import excerpt

Array = NDArray[Any]

MASKED = -1
"""This stands for the prediction at a position that the model masks, which does not count."""
_THRESHOLDS = np.r_[0, 1 / (1 + np.exp(-np.linspace(-16, 16, 3201)))]
"""They are evenly spaced as logits, since a rare class's probabilities are all small."""


class ClassTally:
    """Tallies one class for each row or position. It keeps only the confusions that occur."""

    def __init__(self, classes: Sequence[str], ignored: int | None = None) -> None:
        self._names, self._ignored = classes, ignored
        self._true, self._predicted, self._right = np.zeros((3, len(classes)), np.int64)
        self._wrong: Counter[tuple[int, int]] = Counter()

    def add(self, labels: Array, predicted: Array) -> None:
        count = len(self._names)
        labels, predicted = self._counted(labels, predicted)
        predicted = predicted.astype(np.int64).clip(0, count - 1)  # NaN's argmax may be any number
        right = labels == predicted
        self._true += np.bincount(labels, minlength=count)
        self._predicted += np.bincount(predicted, minlength=count)
        self._right += np.bincount(labels[right], minlength=count)
        pairs, times = np.unique(labels[~right] * count + predicted[~right], return_counts=True)
        for pair, number in zip(pairs.tolist(), times.tolist(), strict=True):
            self._wrong[divmod(pair, count)] += number

    @property
    def accuracy(self) -> float | None:
        return _ratio(self._right.sum(), self._true.sum())

    def best_guess(self) -> Array:
        """Returns the commonest class of the labels that were added."""
        return np.asarray(self._true.argmax())

    def report(self, name: str, guess: Array | None, limit: int) -> TargetReport:
        kept = most_confused(self._wrong.items(), (self._true - self._right).tolist(), limit)
        total, wrong = self._true.sum(), self._wrong
        return TargetReport(
            name=name,
            metric="accuracy",
            score=self.accuracy,
            guess="" if guess is None else f"'{excerpt(self._names[int(guess)])}'",
            guess_score=None if guess is None else _ratio(self._true[guess], total),
            classes=_class_scores(self._names, kept, self._true, self._predicted, self._right),
            class_count=len(self._names),
            confusion=[
                [int(self._right[i]) if i == j else wrong.get((i, j), 0) for j in kept]
                for i in kept
            ],
        )

    def _counted(self, labels: Array, predicted: Array) -> tuple[Array, Array]:
        labels, predicted = labels.ravel().astype(np.int64), predicted.ravel()
        counts = predicted != MASKED
        if self._ignored is not None:
            counts &= labels != self._ignored
        return labels[counts], predicted[counts]


class BinaryTally(ClassTally):
    """Tallies two classes from the probability of the second, which also ranks the rows."""

    def __init__(self, classes: Sequence[str], ignored: int | None = None) -> None:
        super().__init__(classes, ignored)
        self._histograms = np.zeros((2, len(_THRESHOLDS)))

    def add(self, labels: Array, predicted: Array) -> None:
        labels, chances = self._counted(labels, predicted)
        super().add(labels, chances > 0.5)
        bins = np.searchsorted(_THRESHOLDS, np.nan_to_num(chances), "right") - 1
        for label, histogram in enumerate(self._histograms):
            histogram += np.bincount(bins[labels == label], minlength=len(histogram))

    def report(self, name: str, guess: Array | None, limit: int) -> TargetReport:
        report = super().report(name, guess, limit)
        if len(report.classes) < 2 or not self._true.all():
            return report
        first, second = self._histograms
        first_below, second_below = np.cumsum(self._histograms, axis=1) - self._histograms
        auc = second @ (first_below + first / 2) / (first.sum() * second.sum())
        second_above = second.sum() - second_below
        found = second_above if second.sum() <= first.sum() else first_below
        errors = second_below + first.sum() - first_below
        threshold = _THRESHOLDS[np.argmax(2 * found / (2 * found + errors))]
        return structs.replace(report, ranking=Ranking(float(auc), float(threshold)))


class LabelTally:
    """Tallies a multi-label target, whose last axis has a 0 or a 1 for each label."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._names, self._rows = labels, 0
        self._true, self._predicted, self._right = np.zeros((3, len(labels)), np.int64)

    def add(self, labels: Array, predicted: Array) -> None:
        true, chosen = (x.reshape(-1, len(self._names)) > 0.5 for x in (labels, predicted))
        self._rows += len(true)
        self._true += true.sum(axis=0)
        self._predicted += chosen.sum(axis=0)
        self._right += (true & chosen).sum(axis=0)

    def best_guess(self) -> Array:
        """Returns each label's commonest value."""
        return np.asarray(2 * self._true > self._rows)

    def report(self, name: str, guess: Array | None, limit: int) -> TargetReport:
        errors, total = self._true + self._predicted - 2 * self._right, self._rows * len(self._true)
        kept = most_confused((), errors.tolist(), limit)
        guessed = None if guess is None else np.where(guess, self._true, self._rows - self._true)
        return TargetReport(
            name=name,
            metric="accuracy",
            score=_ratio(total - errors.sum(), total),
            guess="" if guess is None else "each label's commonest value",
            guess_score=None if guessed is None else _ratio(guessed.sum(), total),
            classes=_class_scores(self._names, kept, self._true, self._predicted, self._right),
            class_count=len(self._names),
        )


class RegressionTally:
    """Tallies the squared error of real targets, and their moments, which give any guess's."""

    def __init__(self) -> None:
        self._rows, self._squared_error = 0, 0.0
        self._origin = self._sums = self._squares = np.zeros(())

    def add(self, labels: Array, predicted: Array) -> None:
        labels = labels.reshape(len(labels), -1).astype(np.float64)
        if not self._rows:
            self._origin = labels[0]  # so that a large mean does not drown the spread
        self._rows += len(labels)
        self._squared_error += float(np.square(labels - predicted.reshape(labels.shape)).sum())
        labels = labels - self._origin
        self._sums = self._sums + labels.sum(axis=0)
        self._squares = self._squares + np.square(labels).sum(axis=0)

    def best_guess(self) -> Array:
        """Returns the mean of the labels that were added."""
        return np.asarray(self._origin + self._sums / max(self._rows, 1))

    def report(self, name: str, guess: Array | None, limit: int) -> TargetReport:
        guess_score = None
        if guess is not None:
            offset = guess - self._origin
            errors = self._squares - 2 * offset * self._sums + self._rows * np.square(offset)
            guess_score = self._rmse(max(float(errors.sum()), 0))
        return TargetReport(
            name=name,
            metric="rmse",
            score=self._rmse(self._squared_error),
            guess="" if guess is None else "the mean",
            guess_score=guess_score,
        )

    def _rmse(self, squared_error: float) -> float | None:
        mean = _ratio(squared_error, self._rows * self._sums.size)
        return None if mean is None else float(np.sqrt(mean))


Tally = ClassTally | LabelTally | RegressionTally


def _class_scores(
    names: Sequence[str], kept: Sequence[int], true: Array, predicted: Array, right: Array
) -> list[ClassScore]:
    return [
        ClassScore(
            excerpt(names[i], 100),
            int(true[i]),
            precision=_ratio(right[i], predicted[i]),
            recall=_ratio(right[i], true[i]),
        )
        for i in kept
    ]


def _ratio(part: Any, whole: float) -> float | None:
    return float(part / whole) if whole and np.isfinite(part) else None
