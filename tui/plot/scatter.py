"""Draws a scatter plot of coloured points in braille dots, with marks on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from textual.content import Content

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Floats, Ints

_TAIL = 0.02
"""The fraction of the points, at each end of an axis, that may be outliers."""
_MAX_OVERHANG = 0.5
"""How far beyond the rest such a point may lie and still be shown, as a fraction of their span."""


@dataclass(frozen=True)
class Bounds:
    """The rectangle of the plane that is shown. Each corner has shape (2,)."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, points: Floats) -> "Bounds":
        """Enclose `points`, (n, 2) with n > 0, except for outliers that would squash the rest."""
        first = np.quantile(points, _TAIL, axis=0, method="lower")
        last = np.quantile(points, 1 - _TAIL, axis=0, method="higher")
        # Where nearly all points coincide, the others are all that there is to see.
        overhang = np.where(last > first, _MAX_OVERHANG * (last - first), np.inf)
        near = (points >= first - overhang) & (points <= last + overhang)
        return cls(
            points.min(axis=0, where=near, initial=np.inf),
            points.max(axis=0, where=near, initial=-np.inf),
        )

    def normalise(self, points: Floats) -> Floats:
        """Scale `points`, (n, 2), to 0..1 inside the bounds. An axis with no extent gives 0.5."""
        span = self.high - self.low
        middle = np.full_like(points, 0.5)
        np.divide(points - self.low, span, out=middle, where=span > 0)
        return middle


@dataclass(frozen=True)
class Layer:
    """A set of coloured points."""

    positions: Floats
    """Shape (n, 2), as `Bounds.normalise` returns them."""
    colors: Ints
    """Shape (n,), with an index into the palette for each point."""


def inside(positions: Floats) -> Ints:
    """Return the indices of the positions that are within the bounds."""
    return np.flatnonzero(((positions >= 0) & (positions <= 1)).all(axis=1))


def draw(
    points: Layer,
    marks: Layer,
    mark: tuple[str, str],
    palette: Sequence[str],
    size: tuple[int, int],
    highlighted: tuple[Layer, str] | None = None,
) -> list[Content]:
    """Draw a plot of `size`, which is (width, height). `mark` is a symbol and its style.

    A cell takes the colour of most of its points. A mark outside the bounds becomes an arrow on the
    edge, in that mark's own colour. `highlighted` points have a symbol of their own.
    """
    width, height = size
    shown = inside(points.positions)
    down, across = _dots(points.positions[shown], width, height)
    dots = np.zeros((height * braille.DOWN, width * braille.ACROSS), dtype=np.bool_)
    dots[down, across] = True
    votes = np.zeros((height, width, len(palette)), dtype=np.intp)
    np.add.at(votes, (down // braille.DOWN, across // braille.ACROSS, points.colors[shown]), 1)
    cells = [
        [(" ", "") if c == " " else (c, palette[i]) for c, i in zip(line, colors, strict=True)]
        for line, colors in zip(braille.text(dots), votes.argmax(axis=2).tolist(), strict=True)
    ]
    layers = [(*highlighted, None)] if highlighted else []
    for layer, symbol, style in (*layers, (marks, *mark)):
        down, across = _dots(layer.positions, width, height)
        for position, color, y, x in zip(layer.positions, layer.colors, down, across, strict=True):
            arrow, own = _arrow(*position), palette[color]
            cell = (arrow, own) if arrow else (symbol, style or own)
            cells[y // braille.DOWN][x // braille.ACROSS] = cell
    return [joined(row) for row in cells]


def joined(cells: Sequence[tuple[str, str]]) -> Content:
    """Join pairs of text and style into a line, with one span for each run of equal styles."""
    stretches = groupby(cells, key=lambda cell: cell[1])
    return Content.assemble(*(("".join(c for c, _ in same), style) for style, same in stretches))


def _dots(positions: Floats, width: int, height: int) -> tuple[Ints, Ints]:
    """Return each position's row from the top and its column, in dots, clipped to the edges."""
    last = np.array([width * braille.ACROSS - 1, height * braille.DOWN - 1])
    x, y = np.rint(positions.clip(0, 1) * last).astype(np.intp).T
    return last[1] - y, x


def _arrow(x: float, y: float) -> str:
    """Return an arrow towards a position that is out of bounds by more than rounding, or ""."""
    beyond, arrow = max((-x, "←"), (x - 1, "→"), (-y, "↓"), (y - 1, "↑"))
    return arrow if beyond > 0.01 else ""
