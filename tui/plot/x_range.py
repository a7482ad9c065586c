"""The stretch of a run that a chart shows, in steps, tokens or seconds."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gputui.tui.plot import braille
from gputui.tui.plot.axes import log_ticks, round_numbers
from gputui.tui.plot.braille import Floats, Numbers

Unit = Literal["step", "tokens", "time"]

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
_HAIR = 1e-9


@dataclass(frozen=True)
class StepConverter:
    """Turns a run's steps into tokens or seconds, and back. With no `totals`, steps are steps."""

    steps: Numbers | None = None
    totals: Numbers | None = None

    def place(self, steps: Numbers) -> Floats:
        return _convert(steps, self.steps, self.totals)

    def step(self, places: Numbers) -> Floats:
        return _convert(places, self.totals, self.steps)


def _convert(given: Numbers, xs: Numbers | None, ys: Numbers | None) -> Floats:
    """Beyond the points, it keeps to the proportion of the nearest."""
    at = np.asarray(given, dtype=np.float64)
    if xs is None or ys is None:
        return at
    first, last = (float(ys[end]) / (float(xs[end]) or 1) for end in (0, -1))
    inside = braille.interpolate(at, xs, ys)
    return np.where(at < xs[0], at * first, np.where(at > xs[-1], at * last, inside))


@dataclass(frozen=True)
class XRange:
    low: float
    high: float
    unit: Unit = "step"
    log: bool = False

    def share(self, places: Floats) -> Floats:
        """From 0 at the left edge to 1 at the right."""
        if self.log:
            return np.log(np.maximum(places / self.low, _HAIR)) / math.log(self.high / self.low)
        return (places - self.low) / (self.high - self.low)

    def at(self, shares: Floats) -> Floats:
        if self.log:
            return np.asarray(self.low * (self.high / self.low) ** shares)
        return self.low + (self.high - self.low) * shares

    def edges(self, columns: int) -> Floats:
        """Of each column. They lean left by a hair, so that rounding moves no point from one."""
        shares = (np.arange(columns + 1) - 1000 * _HAIR) / columns
        shares[-1] = 1 + _HAIR
        return self.at(shares)

    def columns(self, places: Floats, columns: int) -> list[int]:
        """The column of each place: -1 to the left of the window, and `columns` to its right."""
        found: list[int] = (np.searchsorted(self.edges(columns), places, "right") - 1).tolist()
        return found

    def part(self, start: float, end: float) -> "XRange":
        """What lies between two shares of this window, which may be beyond it."""
        low, high = self.at(np.array([start, end])).tolist()
        return replace(self, low=low, high=high)

    def ticks(self, width: int) -> list[tuple[float, str]]:
        """Round places with their labels, no more than `width` cells have room for."""
        least = 8 if width < 60 else 12
        if self.log:
            ticks = log_ticks(self.low, self.high, max(width // least, 2))
            return [
                (at, self._label(at, at / 10)) for at in ticks if self.unit == "time" or at % 1 == 0
            ]
        span = self.high - self.low
        room = max(len(self._label(round(self.high), span)) + 3, least)
        stride = self._stride(span * room / width)
        if (exact := len(self._label(round(self.high), stride)) + 3) > room:
            stride = self._stride(span * exact / width)
        if room < width and not self.low:
            stride = min(stride, self.high)  # 0 alone would say nothing
        first, last = math.ceil(self.low / stride), math.floor(self.high / stride + _HAIR)
        return [(n * stride, self._label(n * stride, stride)) for n in range(first, last + 1)]

    def _stride(self, least: float) -> float:
        if self.unit != "time" or least < 1:
            return next(round_numbers(max(least, 0.01 if self.unit == "time" else 1), (1, 2, 5)))
        days = next(round_numbers(max(least / 86400, 1), (1, 2, 5))) * 86400
        return next((stride for stride in _CLOCK_STRIDES if stride >= least), days)

    def _label(self, place: float, stride: float) -> str:
        if self.unit == "time":
            return _clock(place)
        for prefix, size, start in (("T", 1e12, 1), ("G", 1e9, 1), ("M", 1e6, 1), ("k", 1e3, 10)):
            if place >= size * start:
                return f"{place / size:g}{prefix}" if stride >= size / 10 else f"{place:,.0f}"
        return f"{place:,.0f}"


def _clock(seconds: float) -> str:
    """`0`, `90s` as `1m30s`, `2d4h`."""
    parts, left = [], round(seconds, 3)
    for name, size in _CLOCK:
        count, left = divmod(left, size) if size > 1 else (round(left, 3), 0)
        if count:
            parts.append(f"{count:g}{name}")
    return "".join(parts) or "0"
