"""A scatter of coloured points in braille dots, with marks on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from textual.content import Content

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Floats, Ints

_TAIL = 0.02
"""The share of the points, at each end of an axis, that may be outliers."""
_REACH = 0.5
"""How far beyond the rest such a point may lie and still be shown, as a share of their span."""


@dataclass(frozen=True)
class Bounds:
    """The part of the plane that is shown. Each corner is (2,)."""

    low: Floats
    high: Floats

    @classmethod
    def around(cls, points: Floats) -> "Bounds":
        """All of `points`, (n, 2) with n > 0, but for outliers that would flatten the rest."""
        first = np.quantile(points, _TAIL, axis=0, method="lower")
        last = np.quantile(points, 1 - _TAIL, axis=0, method="higher")
        # Where nearly all points coincide, the others are all that there is to see.
        reach = np.where(last > first, _REACH * (last - first), np.inf)
        near = (points >= first - reach) & (points <= last + reach)
        return cls(
            points.min(axis=0, where=near, initial=np.inf),
            points.max(axis=0, where=near, initial=-np.inf),
        )

    def place(self, points: Floats) -> Floats:
        """(n, 2), from 0 to 1 inside the frame. An axis without extent has all at its middle."""
        span = self.high - self.low
        middle = np.full_like(points, 0.5)
        np.divide(points - self.low, span, out=middle, where=span > 0)
        return middle


@dataclass(frozen=True)
class Layer:
    places: Floats
    """(n, 2), as `Frame.place` gives them."""
    colors: Ints
    """(n,), each an index into the palette."""


def inside(places: Floats) -> Ints:
    """The indices of the places that are in the frame."""
    return np.flatnonzero(((places >= 0) & (places <= 1)).all(axis=1))


def draw(
    points: Layer,
    marks: Layer,
    mark: tuple[str, str],
    palette: Sequence[str],
    size: tuple[int, int],
) -> list[Content]:
    """The lines of a window of `size`, as (width, height). `mark` is a symbol and its style.

    A cell has one colour, that of most of its points. A mark that is beyond the frame becomes an
    arrow on its edge, in the mark's own colour.
    """
    width, height = size
    shown = inside(points.places)
    down, across = _dots(points.places[shown], width, height)
    dots = np.zeros((height * braille.DOWN, width * braille.ACROSS), dtype=np.bool_)
    dots[down, across] = True
    votes = np.zeros((height, width, len(palette)), dtype=np.intp)
    np.add.at(votes, (down // braille.DOWN, across // braille.ACROSS, points.colors[shown]), 1)
    cells = [
        [(" ", "") if c == " " else (c, palette[i]) for c, i in zip(line, colors, strict=True)]
        for line, colors in zip(braille.text(dots), votes.argmax(axis=2).tolist(), strict=True)
    ]
    down, across = _dots(marks.places, width, height)
    for place, color, y, x in zip(marks.places, marks.colors, down, across, strict=True):
        arrow = _arrow(*place)
        cells[y // braille.DOWN][x // braille.ACROSS] = (arrow, palette[color]) if arrow else mark
    return [joined(row) for row in cells]


def joined(cells: Sequence[tuple[str, str]]) -> Content:
    """A line of pieces of text and their styles, with one span for each stretch of a style."""
    stretches = groupby(cells, key=lambda cell: cell[1])
    return Content.assemble(*(("".join(c for c, _ in same), style) for style, same in stretches))


def _dots(places: Floats, width: int, height: int) -> tuple[Ints, Ints]:
    """The row from the top and the column of each place's dot, or of the nearest on the edge."""
    last = np.array([width * braille.ACROSS - 1, height * braille.DOWN - 1])
    x, y = np.rint(places.clip(0, 1) * last).astype(np.intp).T
    return last[1] - y, x


def _arrow(x: float, y: float) -> str:
    """Towards a place that is out of the frame. Rounding may put a centroid a hair outside."""
    beyond, arrow = max((-x, "←"), (x - 1, "→"), (-y, "↓"), (y - 1, "↑"))
    return arrow if beyond > 0.01 else ""
