"""Reduces a curve with any number of points to a range of heights in each column of dots."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Floats, Numbers
from gputui.tui.plot.x_range import StepConverter, XRange

_DRAWN_SPIKE_DEVIATIONS = 6.0
"""A peak is drawn if it is this many median deviations above the typical peak."""
_SEEK_SPIKE_FACTOR = 8.0
"""The cursor jumps to a peak if it is this many times the noise between columns."""
_NEIGHBOUR_COLUMNS = 5
"""The number of columns on each side that a peak is compared with."""


@dataclass(frozen=True)
class Curve:
    """A line to draw.

    The arrays have shape (points,). Each point summarises a window of steps by its mean and peak.
    """

    steps: Numbers
    means: Numbers
    peaks: Numbers
    style: str
    show_dips: bool = False
    """Also draw points that are far below the rest, and not only those far above."""
    converter: StepConverter = field(default_factory=StepConverter)
    badge: str = ""
    """A character drawn on the line, which identifies it without colour."""


@dataclass(frozen=True)
class Outline:
    """A curve reduced to columns.

    The arrays have shape (columns,). The line runs from `low` to `high`, which equal the mean
    except at a spike.
    """

    means: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, curve: Curve, x_range: XRange, columns: int, *, band: bool = False) -> "Outline":
        """Reduce a curve.

        With `band`, cover every point, and not only the mean and the outliers.
        """
        edges = curve.converter.to_steps(x_range.edges(columns * braille.ACROSS))
        points = (curve.steps, curve.means)
        means, tops = braille.downsample(*points, curve.peaks, edges)
        low, high = means, np.where(_outliers(tops - means), tops, means)
        if curve.show_dips or band:
            _, lowest_means = braille.downsample(*points, curve.means, edges, np.fmin)
            low = np.where(_outliers(means - lowest_means), lowest_means, means)
        if band:
            _, highest_means = braille.downsample(*points, curve.means, edges)
            low, high = (
                np.minimum(means, np.fmin(lowest_means, means)),
                np.fmax(highest_means, high),
            )
        return cls(means, low, high)

    @property
    def spikes(self) -> NDArray[np.bool_]:
        """A mask of the columns that stand out from both sides, or where a gap starts."""
        finite = np.isfinite(self.means)
        if finite.sum() < 3:
            return np.zeros_like(finite)
        gaps = ~finite & np.append(False, finite[:-1])
        gaps[np.flatnonzero(finite)[-1] :] = False
        means, low, high = self.means[finite], self.low[finite], self.high[finite]
        excess = np.fmax(_prominence(high), _prominence(-low))
        noise = np.median(abs(np.diff(means))) + np.median(high - low) / 4
        gaps[finite] = excess > max(_SEEK_SPIKE_FACTOR * noise, np.ptp(means) / 20)
        return np.asarray(gaps)


def _prominence(values: Floats) -> Floats:
    """Return each value's height over its neighbours on both sides.

    Slopes and the start get none.
    """
    padded = np.concatenate(
        [np.full(_NEIGHBOUR_COLUMNS, values[0]), values, np.full(_NEIGHBOUR_COLUMNS, -np.inf)]
    )
    sides = np.median(np.lib.stride_tricks.sliding_window_view(padded, _NEIGHBOUR_COLUMNS), axis=1)
    excess = values - np.maximum(sides[: -_NEIGHBOUR_COLUMNS - 1], sides[_NEIGHBOUR_COLUMNS + 1 :])
    return np.asarray(excess)


def _outliers(excess: Floats) -> NDArray[np.bool_]:
    # Every column peaks somewhat above its mean. Drawing all peaks would blur the line to a band.
    if not len(finite := excess[np.isfinite(excess)]):
        return np.zeros(len(excess), bool)
    median = np.median(finite)
    spread = max(np.median(abs(finite - median)), median / 10)
    return np.asarray(excess > median + _DRAWN_SPIKE_DEVIATIONS * spread)
