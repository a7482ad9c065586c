"""Choosing what a chart's axes span. Ranges move in round steps, so that it holds still."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gputui.tui.plot.braille import Floats

_REACH = 3.0
"""How many times the height of a series' lower three quarters the range may extend."""
_LEAST_REACH = 0.1
"""It may always take in this share of the whole fall, so that a plateau looks like one."""


def interesting_range(series: Sequence[Floats], start: float | None) -> tuple[float, float] | None:
    """A range that shows where losses settle, and lets a steep start or a blow-up run off the top.

    `start` is the loss before any training. Whatever is worse than that has blown up.
    None if no value is finite.
    """
    finite = [kept for values in series if len(kept := values[np.isfinite(values)])]
    if not finite:
        return None
    low = min(float(values.min()) for values in finite)
    ceiling = start if start is not None and start > low else math.inf
    least = _LEAST_REACH * (ceiling - low) if math.isfinite(ceiling) else 0
    high = low
    for values in finite:
        if len(sane := values[values <= ceiling]):
            fence = low + max(_REACH * (float(np.quantile(sane, 0.75)) - low), least)
            high = max(high, float(sane[sane <= fence].max(initial=low)))
    return low, high


def _round_numbers(least: float, mantissas: Sequence[float]) -> Iterator[float]:
    """Ascending, from the first that is at least `least`."""
    for exponent in itertools.count(math.floor(math.log10(least))):
        yield from (n for m in mantissas if (n := float(f"{m}e{exponent}")) >= least)


@dataclass(frozen=True)
class ValueAxis:
    """Row `i` from the bottom is centred on `(first + i) × tick / gap`, so each label is exact."""

    rows: int
    first: int
    tick: float
    gap: int
    """Rows from one label to the next."""

    @classmethod
    def covering(cls, low: float, high: float, rows: int) -> "ValueAxis":
        """The tightest axis with round labels."""
        span = max(high - low, abs(high) * 0.01, 1e-6 if high else 1)

        def tightest(gap: int) -> ValueAxis:
            ticks = _round_numbers(span / rows * gap, (1, 2, 5))
            axes = (cls(rows, math.floor(low / tick * gap + 0.5), tick, gap) for tick in ticks)
            return next(axis for axis in axes if axis.height_of(high) < rows)

        gaps = (1,) if rows < 4 else (2,) if rows < 6 else (2, 3) if rows < 12 else (3, 4, 5)
        return min(map(tightest, gaps), key=lambda axis: axis.tick / axis.gap)

    def height_of(self, value: float) -> float:
        """In rows up from the bottom edge."""
        return value / self.tick * self.gap - self.first + 0.5

    def heights_of(self, values: Floats) -> Floats:
        return values / self.tick * self.gap + self.height_of(0)

    def labels(self) -> list[str]:
        """One for each row from the top down, empty between ticks."""
        decimals = max(-math.floor(math.log10(self.tick)), 0)
        huge = abs(self.first + self.rows) * self.tick / self.gap >= 1e6
        form = ".3g" if huge else f".{decimals}f"
        return [
            "" if row % self.gap else format(row // self.gap * self.tick, form)
            for row in reversed(range(self.first, self.first + self.rows))
        ]


def step_limit(step: int, total: int | None) -> int:
    """Where the step axis ends: a round number past `step`, or the run's end if that is nearer."""
    ahead = int(next(_round_numbers(max(step, 10), (1, 1.5, 2, 3, 4, 5, 6, 8))))
    return max(min(ahead, total or ahead), step, 1)


def step_ticks(limit: int, width: int) -> list[tuple[int, str]]:
    """Round steps from 0 to `limit` with their labels, no more than `width` cells have room for."""
    room = max(len(_step_label(limit)) + 3, 8 if width < 60 else 12)
    stride = int(next(_round_numbers(max(limit * room / width, 1), (1, 2, 5))))
    if room < width:
        stride = min(stride, limit)  # 0 alone would say nothing
    return [(step, _step_label(step)) for step in range(0, limit + 1, stride)]


def _step_label(step: int) -> str:
    if step >= 10**6:
        return f"{step / 10**6:g}M"
    return f"{step / 1000:g}k" if step >= 10**4 else f"{step:,}"
