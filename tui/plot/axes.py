"""Chooses the ranges and labels of axes. Ranges change in round steps, so a chart holds still."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gputui.tui.plot.braille import Floats

_ROUND_MANTISSAS = (1, 2, 5)
_MAX_HEIGHT_FACTOR = 3.0
"""The range may be this many times as tall as the lowest three quarters of a series."""
_MIN_DROP_FRACTION = 0.1
"""The range may always cover this fraction of the total drop, so that a plateau looks flat."""


def plateau_range(series: Sequence[Floats], start: float | None) -> tuple[float, float] | None:
    """Return a y range that fits where losses level off, and cuts off a steep start or a blow-up.

    `start` is the loss before any training, and anything above it counts as a blow-up. Returns None
    if no value is finite.
    """
    finite = [
        finite_values for values in series if len(finite_values := values[np.isfinite(values)])
    ]
    if not finite:
        return None
    low = min(float(values.min()) for values in finite)
    ceiling = start if start is not None and start > low else math.inf
    minimum = _MIN_DROP_FRACTION * (ceiling - low) if math.isfinite(ceiling) else 0
    high = low
    for values in finite:
        if len(below_ceiling := values[values <= ceiling]):
            limit = low + max(
                _MAX_HEIGHT_FACTOR * (float(np.quantile(below_ceiling, 0.75)) - low), minimum
            )
            high = max(high, float(below_ceiling[below_ceiling <= limit].max(initial=low)))
    return low, high


def round_numbers(minimum: float, mantissas: Sequence[float]) -> Iterator[float]:
    """Yield round numbers in ascending order, from the first that is at least `minimum`."""
    for exponent in itertools.count(math.floor(math.log10(minimum))):
        yield from (n for m in mantissas if (n := float(f"{m}e{exponent}")) >= minimum)


@dataclass(frozen=True)
class ValueAxis:
    """A linear y axis.

    Row `i` from the bottom is centred on `(first + i) × tick / gap`, so each label is exact.
    """

    rows: int
    first: int
    tick: float
    gap: int
    """The number of rows from one label to the next."""

    @classmethod
    def covering(cls, low: float, high: float, rows: int, min_span: float = 0.01) -> "ValueAxis":
        """Return the tightest axis with round labels. It spans at least `min_span × abs(high)`."""
        span = max(high - low, abs(high) * min_span, 1e-30 if high else 1)

        def tightest(gap: int) -> ValueAxis:
            ticks = round_numbers(span / rows * gap, _ROUND_MANTISSAS)
            axes = (cls(rows, math.floor(low / tick * gap + 0.5), tick, gap) for tick in ticks)
            return next(axis for axis in axes if axis.height_of(high) < rows)

        gaps = (1,) if rows < 4 else (2,) if rows < 6 else (2, 3) if rows < 12 else (3, 4, 5)
        return min(map(tightest, gaps), key=lambda axis: axis.tick / axis.gap)

    def height_of(self, value: float) -> float:
        """Return a value's height, in rows from the bottom edge."""
        return value / self.tick * self.gap - self.first + 0.5

    def heights_of(self, values: Floats) -> Floats:
        return values / self.tick * self.gap + self.height_of(0)

    def labels(self) -> list[str]:
        """Return a label for each row from the top down, empty between ticks."""
        largest = max(abs(self.first), abs(self.first + self.rows)) * self.tick / self.gap
        return [
            "" if row % self.gap else _label(row // self.gap * self.tick, self.tick, largest)
            for row in reversed(range(self.first, self.first + self.rows))
        ]


@dataclass(frozen=True)
class LogAxis:
    """A logarithmic y axis, with `low` and `high`, both positive, centred on the end rows."""

    rows: int
    low: float
    high: float

    @classmethod
    def covering(cls, low: float, high: float, rows: int) -> "LogAxis":
        return cls(rows, low, high) if high > low * 1.00001 else cls(rows, low / 1.1, high * 1.1)

    def height_of(self, value: float) -> float:
        return float(self.heights_of(np.array([value]))[0])

    def heights_of(self, values: Floats) -> Floats:
        """Return heights in rows from the bottom edge, or NaN for values that are not positive."""
        above = np.log(np.where(values > 0, values, np.nan)) - math.log(self.low)
        return above / (math.log(self.high) - math.log(self.low)) * (self.rows - 1) + 0.5

    def labels(self) -> list[str]:
        labels = [""] * self.rows
        for value in log_ticks(self.low, self.high, max((self.rows - 1) // 2, 3)):
            plain = 1e-2 <= value < 1e4
            labels[-1 - int(self.height_of(value))] = f"{value:.8g}" if plain else _short(value)
        return labels


def log_ticks(low: float, high: float, max_count: int) -> list[float]:
    """Choose round numbers in a range, at least `1 / max_count` of it apart, roundest first."""
    gap = math.log(high / low) / max_count
    if high < 3 * low:
        stride = next(round_numbers(high * gap, _ROUND_MANTISSAS))
        return [n * stride for n in range(math.ceil(low / stride), math.floor(high / stride) + 1)]
    ticks: list[float] = []
    for mantissa in (1, 2, 5, 3, 1.5, 7, 4) if gap < math.log(2) else (1, 3):
        for tick in itertools.takewhile(lambda n: n <= high, round_numbers(low, [mantissa])):
            if all(abs(math.log(tick / other)) >= gap for other in ticks):
                ticks.append(tick)
    return sorted(ticks)


def _label(value: float, tick: float, largest: float) -> str:
    if value and not 1e-3 <= largest < 1e5:
        return _short(value)
    return f"{value:.{max(-math.floor(math.log10(tick)), 0) if largest >= 1e-3 else 0}f}"


def _short(value: float) -> str:
    """Format as `412k`, `1.25M` or `2.5e-4`."""
    for prefix, size in (("k", 1e3), ("M", 1e6), ("G", 1e9)):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.8g}{prefix}"
    mantissa, _, exponent = f"{value:.7e}".partition("e")
    return f"{float(mantissa):.8g}e{int(exponent)}"


def step_limit(step: int, total: int | None) -> int:
    """Return the end of the step axis: a round number past `step`, or `total` if that is nearer."""
    ahead = int(next(round_numbers(max(step, 10), (1, 1.5, 2, 3, 4, 5, 6, 8))))
    return max(min(ahead, total or ahead), step, 1)
