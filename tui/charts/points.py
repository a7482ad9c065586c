"""Finding a curve's own points by their place on the x axis."""

import math
from collections.abc import Iterable

import numpy as np

from gputui.tui.plot import braille
from gputui.tui.plot.curves import Curve


def _between(curve: Curve, low: float, high: float) -> range:
    """The points from `low` up to `high`."""
    return range(*braille.search(curve.steps, curve.ruler.step(np.array([low, high]))).tolist())


def place(curve: Curve, index: int) -> float:
    return float(curve.ruler.place(curve.steps[[index]])[0])


def ends(curves: Iterable[Curve]) -> tuple[float, float] | None:
    """The places of the first and the last point."""
    found = [place(curve, end) for curve in curves if len(curve.steps) for end in (0, -1)]
    return (min(found), max(found)) if found else None


def nearest(curve: Curve, at: float, reach: float) -> int | None:
    """None if `at` lies beyond the curve's ends by more than `reach`."""
    if not len(curve.steps) or not place(curve, 0) - reach <= at <= place(curve, -1) + reach:
        return None
    after = min(_between(curve, at, at).start, len(curve.steps) - 1)
    return min((after, max(after - 1, 0)), key=lambda index: abs(place(curve, index) - at))


def beyond(curves: Iterable[Curve], edge: float, direction: int) -> float | None:
    """The place of the first point on one side of `edge`."""
    found = []
    for curve in curves:
        index = _between(curve, edge, edge).start - (direction < 0)
        if 0 <= index < len(curve.steps):
            found.append(place(curve, index))
    return (min if direction > 0 else max)(found, default=None)


def oddest(curves: Iterable[Curve], low: float, high: float) -> float | None:
    """The place of the point in a stretch that stands out most: a spike's own."""
    found = []
    for curve in curves:
        if span := _between(curve, low, high):
            means, peaks = (part[span.start : span.stop] for part in (curve.means, curve.peaks))
            known = np.isfinite(means)
            usual = means.mean(where=known) if known.any() else 0
            odd = np.fmax(peaks - usual, abs(means - usual) if curve.dips else means - usual)
            # A loss that was not finite is the worst. Other figures may merely be unknown.
            odd[~known] = -math.inf if curve.dips or curve.badge else math.inf
            index = int(odd.argmax())
            found.append((float(odd[index]), place(curve, span.start + index)))
    return max(found)[1] if found else None
