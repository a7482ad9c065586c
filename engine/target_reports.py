"""How well a model predicts one target: class by class, and against always guessing the same."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, structs

_GOOD_AUC = 0.7


class ClassScore(Struct, frozen=True):
    """The results for one class, or for one label of a multi-label target."""

    name: str
    """This is user text."""
    count: int
    """How often it is the truth."""
    precision: float | None
    """The share of its predictions that are right, or None if it is never predicted."""
    recall: float | None
    """The share of its `count` that is found, or None if that is 0."""


class Ranking(Struct, frozen=True):
    """How well the probability of the second of two classes tells them apart."""

    auc: float
    threshold: float
    """Predicting that class from this probability up gives the rarer class its best F1."""


class TargetReport(Struct, frozen=True, kw_only=True):
    """The results for one target, without sample weights. Each position of a mask counts once."""

    name: str = ""
    """It is empty if the model has one target with no name."""
    metric: Literal["accuracy", "rmse"]
    score: float | None
    guess: str = ""
    """What is always guessed, in words: the training data's commonest class, or its mean."""
    guess_score: float | None = None
    classes: list[ClassScore] = []
    """All of the classes, or else those that the model gets wrong most often."""
    class_count: int = 0
    confusion: list[list[int]] = []
    """Row i, column j counts class i of `classes` predicted as class j. Multi-label has none."""
    ranking: Ranking | None = None
    """Only a target of two classes has this, and only if both occur."""

    @property
    def beats_guess(self) -> bool | None:
        if self.score is None or self.guess_score is None:
            return None
        if self.metric == "accuracy":
            return self.score > self.guess_score
        return self.score < self.guess_score

    def describe(self) -> str:
        """Put the score beside the guess's: `accuracy 82.0%, always guessing 'no' 92.5%`."""
        text = f"{self.name} {self.metric} {self._format(self.score)}".lstrip()
        if self.guess_score is None:
            return text
        return f"{text}, always guessing {self.guess} {self._format(self.guess_score)}"

    def advice(self) -> str:
        """Say so if a model whose accuracy is no better than a guess ranks the rows well."""
        if self.beats_guess is not False or not self.ranking or self.ranking.auc < _GOOD_AUC:
            return ""
        threshold = self.ranking.threshold
        digits = 1 - math.floor(math.log10(max(min(threshold, 1 - threshold), 1e-7)))
        return (
            f"yet AUC {self.ranking.auc:.2f}: try a threshold of {round(threshold, digits):.9g} "
            f"for '{self.classes[1].name}'"
        )

    def shortened(self, limit: int) -> "TargetReport":
        """Keep the `limit` classes that the model gets wrong most often."""
        if len(self.classes) <= limit:
            return self
        rows = self.confusion
        pairs = (
            ((i, j), count)
            for i, row in enumerate(rows)
            for j, count in enumerate(row)
            if count and i != j
        )
        misses = [one.count * (1 - (one.recall or 0)) for one in self.classes]
        kept = most_confused(pairs, misses, limit)
        return structs.replace(
            self,
            classes=[self.classes[i] for i in kept],
            confusion=[[rows[i][j] for j in kept] for i in kept] if rows else [],
        )

    def _format(self, score: float | None) -> str:
        return "n/a" if score is None else format(score, ".4g" if self.metric == "rmse" else ".1%")


def most_confused(
    pairs: Iterable[tuple[tuple[int, int], int]], misses: Sequence[float], limit: int
) -> list[int]:
    """Choose classes: those of the commonest (truth, prediction) pairs, then the most missed."""
    ranked = [index for pair, _ in sorted(pairs, key=lambda item: -item[1]) for index in pair]
    ranked += sorted(range(len(misses)), key=lambda index: -misses[index])
    return sorted(list(dict.fromkeys(ranked))[:limit])


def shortfall(reports: Iterable[TargetReport]) -> str:
    """Say which targets the model predicts no better than a guess. It is empty if none."""
    failed = [report for report in reports if report.beats_guess is False]
    text = "; ".join(part for one in failed for part in (one.describe(), one.advice()) if part)
    return text and f"no better than guessing: {text}"
