"""From a curve's points, however many, to its height in each column of dots."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Floats, Numbers
from gputui.tui.plot.window import Ruler, Window

_SPIKE = 6.0
"""How many median deviations above the usual a peak must stand, to be drawn."""
_BLUR = 2
"""Columns to each side of a spike, for `Outline.striking`."""


@dataclass(frozen=True)
class Curve:
    """Three of (points,). Each point sums up a window of steps, by its mean and its peak."""

    steps: Numbers
    means: Numbers
    peaks: Numbers
    style: str
    dips: bool = False
    """A point far below the rest is news too."""
    ruler: Ruler = field(default_factory=Ruler)
    badge: str = ""
    """A character on the line, that tells it from others without colour."""


@dataclass(frozen=True)
class Outline:
    """Each is (columns,). The line runs from `low` to `high`: the mean, out to any spike."""

    means: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, curve: Curve, window: Window, columns: int) -> "Outline":
        edges = curve.ruler.step(window.edges(columns * braille.ACROSS))
        means, tops = braille.downsample(curve.steps, curve.means, curve.peaks, edges)
        low = means
        if curve.dips:
            _, floors = braille.downsample(curve.steps, curve.means, curve.means, edges, np.fmin)
            low = np.where(_outstanding(means - floors), floors, means)
        return cls(means, low, np.where(_outstanding(tops - means), tops, means))

    @property
    def striking(self) -> NDArray[np.bool_]:
        """The columns that stand out from their neighbours: spikes, dips, and where gaps start."""
        known = np.isfinite(self.means)
        gaps = ~known & np.roll(known, 1)
        gaps[0] = False
        if known.any():
            gaps[np.flatnonzero(known)[-1] :] = False
        padded = np.pad(self.means, 2 * _BLUR, mode="edge")
        around = np.median(np.lib.stride_tricks.sliding_window_view(padded, 4 * _BLUR + 1), axis=1)
        return gaps | _outstanding(np.fmax(self.high - around, around - self.low), 2 * _SPIKE)


def _outstanding(excess: Floats, deviations: float = _SPIKE) -> NDArray[np.bool_]:
    # Every column peaks somewhat above its mean. Drawing them all would blur the line to a band.
    if not len(known := excess[np.isfinite(excess)]):
        return np.zeros(len(excess), bool)
    usual = np.median(known)
    spread = max(np.median(abs(known - usual)), usual / 10)
    return np.asarray(excess > usual + deviations * spread)
