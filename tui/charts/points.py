"""Finds a curve's points by their position on the x axis."""

import math
from collections.abc import Iterable

import numpy as np

from gputui.tui.plot import braille
from gputui.tui.plot.curves import Curve


def _between(curve: Curve, low: float, high: float) -> range:
    """Return the indices of the points from `low` up to `high`."""
    return range(
        *braille.search(curve.steps, curve.converter.to_steps(np.array([low, high]))).tolist()
    )


def x_of(curve: Curve, index: int) -> float:
    return float(curve.converter.to_x(curve.steps[[index]])[0])


def ends(curves: Iterable[Curve]) -> tuple[float, float] | None:
    """Return the x of the first point and of the last, over all the curves."""
    candidates = [x_of(curve, end) for curve in curves if len(curve.steps) for end in (0, -1)]
    return (min(candidates), max(candidates)) if candidates else None


def nearest(curve: Curve, at: float, tolerance: float) -> int | None:
    """Return the index of the nearest point, or None if `at` is over `tolerance` past an end."""
    if not len(curve.steps) or not x_of(curve, 0) - tolerance <= at <= x_of(curve, -1) + tolerance:
        return None
    after = min(_between(curve, at, at).start, len(curve.steps) - 1)
    return min((after, max(after - 1, 0)), key=lambda index: abs(x_of(curve, index) - at))


def beyond(curves: Iterable[Curve], edge: float, direction: int) -> float | None:
    """Return the x of the first point on one side of `edge`."""
    candidates = []
    for curve in curves:
        index = _between(curve, edge, edge).start - (direction < 0)
        if 0 <= index < len(curve.steps):
            candidates.append(x_of(curve, index))
    return (min if direction > 0 else max)(candidates, default=None)


def most_extreme(curves: Iterable[Curve], low: float, high: float) -> float | None:
    """Return the x of the point between `low` and `high` that stands out most, such as a spike."""
    candidates = []
    for curve in curves:
        if span := _between(curve, low, high):
            means, peaks = (part[span.start : span.stop] for part in (curve.means, curve.peaks))
            finite = np.isfinite(means)
            mean = means.mean(where=finite) if finite.any() else 0
            deviation = np.fmax(
                peaks - mean, abs(means - mean) if curve.show_dips else means - mean
            )
            # A non-finite loss is the most extreme. For other metrics, NaN may only mean unknown.
            deviation[~finite] = -math.inf if curve.show_dips or curve.badge else math.inf
            index = int(deviation.argmax())
            candidates.append((float(deviation[index]), x_of(curve, span.start + index)))
    return max(candidates)[1] if candidates else None
