"""Chooses the validation metric by which runs are compared, and the scale for its curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.metric_names import LOSSES, VALIDATION_WORDS, higher_is_better
from gputui.engine.runs.history import History

Points = tuple[NDArray[Any], NDArray[Any]]
"""A curve's steps and values, each of shape (points,). NaN marks a gap."""

VALID_LOSS = "valid loss"
TRAINING_LOSS = "loss"

_MIN_CURVES_FOR_OUTLIERS = 5
_OUTLIER_SPANS = 3.0
"""An end is an outlier if it is this many times as far from the best as three in four are."""


def logged_validations(histories: Sequence[History]) -> list[str]:
    """Return the validation results that programs have logged, such as `val_loss`, losses first."""
    names = {
        name: None
        for history in histories
        for name in history.metrics
        if higher_is_better(name) is not None and _has_word(name, VALIDATION_WORDS)
    }
    return sorted(names, key=lambda name: not is_loss(name))


def is_loss(name: str) -> bool:
    return _has_word(name, tuple(LOSSES))


def choose_metric(histories: Sequence[History]) -> str:
    """Return the validation loss, or else a logged validation result, or else the training loss."""
    if any(one.valid_loss is not None for history in histories for one in history.decisions):
        return VALID_LOSS
    return next(iter(logged_validations(histories)), TRAINING_LOSS)


def curve(history: History, metric: str) -> Points:
    """Return a copy of a metric's values: those of the rounds if it has any, or else the logged."""
    if metric == TRAINING_LOSS:
        return np.array(history.steps), np.array(history.losses)
    rounds = [one for one in history.judged if metric == VALID_LOSS or metric in one.scores]
    if not rounds and (series := history.metrics.get(metric)):
        return np.array(series.steps), np.array(series.values, np.float64)
    values = [one.valid_loss if metric == VALID_LOSS else one.scores[metric] for one in rounds]
    return np.array([one.step for one in rounds], np.int64), np.array(values, np.float64)


def end_range(curves: Sequence[Points], *, maximise: bool) -> tuple[float, float] | None:
    """Return a range of values that shows where the curves end, and the later half of the longest.

    The steep start, a run that ended worse than it began and an end far from all others are left
    out. Returns None if that leaves no range, as before the second validation.
    """
    sign = -1 if maximise else 1
    started = [
        (steps[finite], sign * values[finite])
        for steps, values in curves
        if (finite := np.isfinite(values)).any()
    ]
    learning = [
        (steps, losses) for steps, losses in started if steps[-1] and losses[-1] <= losses[0]
    ]
    if not learning:
        return None
    best = min(float(losses.min()) for _, losses in started)
    limit = outlier_limit(np.array([losses[-1] for _, losses in learning]), best)
    half, worst = max(steps[-1] for steps, _ in learning) / 2, best
    for steps, losses in learning:
        if losses[-1] <= limit:
            midway = min(np.interp(half, steps, losses), losses[0])
            worst = max(worst, float(losses[-1]), float(midway))
    if worst == best:
        return None
    return (-worst, -best) if maximise else (best, worst)


def outlier_limit(losses: NDArray[np.float64], best: float) -> float:
    """Return the loss above which a result would squash the others on a chart."""
    spread = float(np.quantile(losses, 0.75, method="lower")) - best
    has_outliers = len(losses) >= _MIN_CURVES_FOR_OUTLIERS and spread > 0
    return best + _OUTLIER_SPANS * spread if has_outliers else np.inf


def _has_word(name: str, words: Sequence[str]) -> bool:
    return any(word in words for word in name.split("_"))
