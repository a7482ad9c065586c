"""The x axis of a chart: its range, its ticks, and its unit of steps, tokens or seconds."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gputui.tui.plot import braille
from gputui.tui.plot.axes import log_ticks, round_numbers
from gputui.tui.plot.braille import Floats, Numbers

RunUnit = Literal["step", "tokens", "time"]
"""What a run's progress can be measured in."""
Unit = RunUnit | Literal["k"]

_CLOCK = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_CLOCK_STRIDES = tuple(
    count * size
    for size, counts in (
        (1, (1, 2, 5, 10, 15, 30)),
        (60, (1, 2, 5, 10, 15, 30)),
        (3600, (1, 2, 3, 6, 12)),
    )
    for count in counts
)
_EPSILON = 1e-9


@dataclass(frozen=True)
class StepConverter:
    """Converts a run's steps to tokens or seconds, and back.

    With no `totals`, it changes nothing.
    """

    steps: Numbers | None = None
    totals: Numbers | None = None

    def to_x(self, steps: Numbers) -> Floats:
        return _convert(steps, self.steps, self.totals)

    def to_steps(self, xs: Numbers) -> Floats:
        return _convert(xs, self.totals, self.steps)


def _convert(values: Numbers, xs: Numbers | None, ys: Numbers | None) -> Floats:
    """Interpolate `values` from `xs` to `ys`. Beyond the ends, scale by the nearest end's ratio."""
    at = np.asarray(values, dtype=np.float64)
    if xs is None or ys is None:
        return at
    first, last = (float(ys[end]) / (float(xs[end]) or 1) for end in (0, -1))
    inside = braille.interpolate(at, xs, ys)
    return np.where(at < xs[0], at * first, np.where(at > xs[-1], at * last, inside))


@dataclass(frozen=True)
class XRange:
    """The range of the x axis that a chart shows."""

    low: float
    high: float
    unit: Unit = "step"
    log: bool = False

    def share(self, xs: Floats) -> Floats:
        """Return how far across the range each x is, from 0 at the left edge to 1 at the right."""
        if self.log:
            return np.log(np.maximum(xs / self.low, _EPSILON)) / math.log(self.high / self.low)
        return (xs - self.low) / (self.high - self.low)

    def at(self, shares: Floats) -> Floats:
        """Return the x at each fraction of the range. This is the inverse of `share`."""
        if self.log:
            return np.asarray(self.low * (self.high / self.low) ** shares)
        return self.low + (self.high - self.low) * shares

    def edges(self, columns: int) -> Floats:
        """Return the columns' edges, shifted slightly left so that rounding misplaces no point."""
        shares = (np.arange(columns + 1) - 1000 * _EPSILON) / columns
        shares[-1] = 1 + _EPSILON
        return self.at(shares)

    def columns(self, xs: Floats, columns: int) -> list[int]:
        """Return the column of each x: -1 if left of the range, and `columns` if right of it."""
        indices: list[int] = (np.searchsorted(self.edges(columns), xs, "right") - 1).tolist()
        return indices

    def part(self, start: float, end: float) -> "XRange":
        """Return the range between two fractions of this one, which may lie outside 0..1."""
        low, high = self.at(np.array([start, end])).tolist()
        return replace(self, low=low, high=high)

    def ticks(self, width: int) -> list[tuple[float, str]]:
        """Return round positions with their labels, as many as fit in `width` cells."""
        minimum = 4 if self.unit == "k" else 8 if width < 60 else 12
        if self.log:
            ticks = log_ticks(self.low, self.high, max(width // minimum, 2))
            return [
                (at, self._label(at, at / 10)) for at in ticks if self.unit == "time" or at % 1 == 0
            ]
        span = self.high - self.low
        label_width = max(len(self._label(round(self.high), span)) + 3, minimum)
        stride = self._stride(span * label_width / width)
        if (exact := len(self._label(round(self.high), stride)) + 3) > label_width:
            stride = self._stride(span * exact / width)
        if label_width < width and not self.low:
            stride = min(stride, self.high)  # 0 alone would say nothing
        first, last = math.ceil(self.low / stride), math.floor(self.high / stride + _EPSILON)
        return [(n * stride, self._label(n * stride, stride)) for n in range(first, last + 1)]

    def _stride(self, minimum: float) -> float:
        if self.unit != "time" or minimum < 1:
            return next(round_numbers(max(minimum, 0.01 if self.unit == "time" else 1), (1, 2, 5)))
        days = next(round_numbers(max(minimum / 86400, 1), (1, 2, 5))) * 86400
        return next((stride for stride in _CLOCK_STRIDES if stride >= minimum), days)

    def _label(self, x: float, stride: float) -> str:
        if self.unit == "time":
            return _clock(x)
        for prefix, size, start in (("T", 1e12, 1), ("G", 1e9, 1), ("M", 1e6, 1), ("k", 1e3, 10)):
            if x >= size * start:
                return f"{x / size:g}{prefix}" if stride >= size / 10 else f"{x:,.0f}"
        return f"{x:,.0f}"


def _clock(seconds: float) -> str:
    """Format seconds as `0`, `1m30s` or `2d4h`."""
    parts, left = [], round(seconds, 3)
    for name, size in _CLOCK:
        count, left = divmod(left, size) if size > 1 else (round(left, 3), 0)
        if count:
            parts.append(f"{count:g}{name}")
    return "".join(parts) or "0"
