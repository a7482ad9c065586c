"""From a curve's points, however many, to its height in each column of dots."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Floats, Numbers
from gputui.tui.plot.x_range import StepConverter, XRange

_SPIKE = 6.0
"""How many median deviations above the usual a peak must stand, to be drawn."""
_STRIKING = 8.0
"""How many times the noise between columns it must be, to be worth a jump of the cursor."""
_SIDE = 5
"""Columns to each side that it is measured against."""


@dataclass(frozen=True)
class Curve:
    """Three of (points,). Each point sums up a window of steps, by its mean and its peak."""

    steps: Numbers
    means: Numbers
    peaks: Numbers
    style: str
    dips: bool = False
    """A point far below the rest is news too."""
    ruler: StepConverter = field(default_factory=StepConverter)
    badge: str = ""
    """A character on the line, that tells it from others without colour."""


@dataclass(frozen=True)
class Outline:
    """Each is (columns,). The line runs from `low` to `high`: the mean, out to any spike."""

    means: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, curve: Curve, window: XRange, columns: int, *, band: bool = False) -> "Outline":
        """A `band` takes in every point, where a line would show only those that stand out."""
        edges = curve.ruler.step(window.edges(columns * braille.ACROSS))
        points = (curve.steps, curve.means)
        means, tops = braille.downsample(*points, curve.peaks, edges)
        low, high = means, np.where(_outstanding(tops - means), tops, means)
        if curve.dips or band:
            _, floors = braille.downsample(*points, curve.means, edges, np.fmin)
            low = np.where(_outstanding(means - floors), floors, means)
        if band:
            _, roofs = braille.downsample(*points, curve.means, edges)
            low, high = np.minimum(means, np.fmin(floors, means)), np.fmax(roofs, high)
        return cls(means, low, high)

    @property
    def striking(self) -> NDArray[np.bool_]:
        """The columns that stand out from both their sides, and those where a gap starts."""
        known = np.isfinite(self.means)
        if known.sum() < 3:
            return np.zeros_like(known)
        gaps = ~known & np.append(False, known[:-1])
        gaps[np.flatnonzero(known)[-1] :] = False
        means, low, high = self.means[known], self.low[known], self.high[known]
        excess = np.fmax(_prominence(high), _prominence(-low))
        noise = np.median(abs(np.diff(means))) + np.median(high - low) / 4
        gaps[known] = excess > max(_STRIKING * noise, np.ptp(means) / 20)
        return np.asarray(gaps)


def _prominence(values: Floats) -> Floats:
    """How far each is above its neighbours on both sides. A slope has none, nor has the start."""
    padded = np.concatenate([np.full(_SIDE, values[0]), values, np.full(_SIDE, -np.inf)])
    sides = np.median(np.lib.stride_tricks.sliding_window_view(padded, _SIDE), axis=1)
    excess = values - np.maximum(sides[: -_SIDE - 1], sides[_SIDE + 1 :])
    return np.asarray(excess)


def _outstanding(excess: Floats) -> NDArray[np.bool_]:
    # Every column peaks somewhat above its mean. Drawing them all would blur the line to a band.
    if not len(known := excess[np.isfinite(excess)]):
        return np.zeros(len(excess), bool)
    usual = np.median(known)
    spread = max(np.median(abs(known - usual)), usual / 10)
    return np.asarray(excess > usual + _SPIKE * spread)
