"""A whole chart: curves, marks on them, and labelled axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from textual.content import Content, Span

from gputui.tui.plot import braille
from gputui.tui.plot.axes import LogAxis, ValueAxis, interesting_range
from gputui.tui.plot.braille import Floats
from gputui.tui.plot.canvas import Canvas
from gputui.tui.plot.curves import Curve, Outline
from gputui.tui.plot.x_range import XRange

OFF_SCALE = "↑"
CURSOR = "│"

_LABEL_WIDTH = 4
_RULED_FROM = 12
"""A lower chart has no row to spare for the step axis's line."""
_RAW = " 35%"
"""How faint a line is beside its smoothed self."""


@dataclass(frozen=True)
class Mark:
    place: float
    """In the window's unit."""
    value: float | None
    """None where it was not finite, which counts as off the scale. A flag has none."""
    symbol: str
    style: str


@dataclass(frozen=True)
class Scale:
    """What the value axis spans. Left alone, it fits all that is in the window."""

    settles: bool = False
    """Fit where a loss settles, and let a steep start or a blow-up run off the top."""
    start: float | None = None
    """The value that it falls from, where no mark at step 0 gives that."""
    landmarks: tuple[float, ...] = ()
    """Values that stay on the scale."""
    log: bool = False
    finest: float = 0.01
    """The least that it spans, as a share of its values."""


@dataclass(frozen=True)
class Figure:
    curves: Sequence[Curve]
    window: XRange
    scale: Scale
    marks: Sequence[Mark] = ()
    """Later ones cover earlier ones."""
    flags: Sequence[Mark] = ()
    """Marks on the bottom axis, the weightiest first."""
    smoothing: float = 0.0
    """Its reach, as a share of the width."""


@dataclass(frozen=True)
class Drawing:
    """It holds none of the curves' own memory."""

    lines: list[Content]
    margin: int
    """Cells to the left of the first column."""
    rows: int
    columns: int
    outlines: list[Outline]
    smoothed: list[Floats]

    def with_cursor(self, column: int) -> list[Content]:
        at = self.margin + column
        ruled = [
            Content(
                line.plain[:at] + CURSOR + line.plain[at + 1 :],
                [*line.spans, Span(at, at + 1, "not bold $accent")],
                line.cell_length,
                strip_control_codes=False,
            )
            if line.plain[at] == " "
            else line.stylize("$text on $border", at, at + 1)
            for line in self.lines[: self.rows]
        ]
        return ruled + self.lines[self.rows :]


def draw(figure: Figure, width: int, height: int) -> Drawing | None:
    """None if there is no room, or nothing to draw."""
    ruled = height >= _RULED_FROM or (bool(figure.flags) and height > 4)
    rows, margin, axis = height - 1 - ruled, _LABEL_WIDTH, None
    band = figure.smoothing > 0
    while True:  # once more if the labels turn out to need more room
        if rows < 1 or (columns := width - margin - 1) < 3:
            return None
        outlines = [Outline.of(curve, figure.window, columns, band=band) for curve in figure.curves]
        marks = _inside(figure.marks, figure.window, columns)
        if not (axis := axis or _axis(figure.scale, outlines, [m for _, m in marks], rows)):
            return None
        labels = axis.labels()
        if (needed := max(map(len, labels))) <= margin:
            break
        margin = needed

    canvas = Canvas(rows, columns)
    reach = figure.smoothing * columns * braille.ACROSS
    smoothed = [braille.smooth(one.means, reach) for one in outlines] if reach else []

    def trace(low: Floats, high: Floats, style: str) -> None:
        low, high = (axis.heights_of(ends) * braille.DOWN for ends in (low, high))
        canvas.lay(braille.trace(np.where(np.isnan(low), high, low), high, rows), style)

    for curve, outline in zip(figure.curves, outlines, strict=True):
        trace(outline.low, outline.high, curve.style + (_RAW if reach else ""))
    for curve, values in zip(figure.curves, smoothed, strict=False):
        trace(values, values, curve.style)
    _place(canvas, marks, axis, columns)
    _badge(canvas, figure.curves, smoothed or [one.means for one in outlines], axis)
    lines = [
        Content.assemble((label.rjust(margin), "$muted"), ("┤" if label else "│", "$border"), line)
        for label, line in zip(labels, canvas.lines(), strict=True)
    ]
    lines += _bottom_axis(figure, margin, columns, ruled)
    return Drawing(lines, margin + 1, rows, columns, outlines, smoothed)


def _inside(marks: Sequence[Mark], window: XRange, columns: int) -> list[tuple[int, Mark]]:
    found = window.columns(np.array([mark.place for mark in marks]), columns)
    return [(at, mark) for at, mark in zip(found, marks, strict=True) if 0 <= at < columns]


def _axis(
    scale: Scale, outlines: Sequence[Outline], marks: Sequence[Mark], rows: int
) -> ValueAxis | LogAxis | None:
    if scale.settles and not scale.log:
        start = next((mark.value for mark in marks if mark.place == 0), scale.start)
        later = np.array([mark.value for mark in marks if mark.place], dtype=np.float64)
        span = interesting_range([*(one.low for one in outlines), later], start)
        values = np.array(span or [start], dtype=np.float64)
    else:
        ends = [end for one in outlines for end in (one.low, one.high)]
        values = np.concatenate([*ends, np.array([m.value for m in marks], dtype=np.float64)])
    values = values[np.isfinite(values) & (values > (0 if scale.log else -math.inf))]
    if not len(values):
        return None
    if scale.log:
        return LogAxis.covering(float(values.min()), float(values.max()), rows)
    values = np.append(values, scale.landmarks)
    return ValueAxis.covering(float(values.min()), float(values.max()), rows, scale.finest)


def _place(
    canvas: Canvas, marks: Sequence[tuple[int, Mark]], axis: ValueAxis | LogAxis, columns: int
) -> None:
    values = np.array([mark.value for _, mark in marks], dtype=np.float64)
    heights = np.where(np.isnan(values), axis.rows, np.fmax(axis.heights_of(values), 0)).tolist()
    cells: dict[tuple[int, int], tuple[str, str]] = {}
    for (column, mark), height in zip(marks, heights, strict=True):
        if height < axis.rows:
            cells[axis.rows - 1 - int(height), column] = (mark.symbol, mark.style)
        else:
            cells[0, column] = (mark.symbol, mark.style)
            beside = column + 1 if column + 1 < columns else column - 1
            cells.setdefault((0, beside), (OFF_SCALE, mark.style))
    for (row, column), (symbol, style) in cells.items():
        canvas.put(row, column, symbol, style)


def _badge(
    canvas: Canvas, curves: Sequence[Curve], lines: Sequence[Floats], axis: ValueAxis | LogAxis
) -> None:
    """Each at its own share of the way along its line, so that lines that agree show them all."""
    for number, (curve, values) in enumerate(zip(curves, lines, strict=True), 1):
        heights = axis.heights_of(values)
        if curve.badge and len(shown := np.flatnonzero((heights >= 0) & (heights < axis.rows))):
            for half in (0, 1):
                at = shown[int(len(shown) * (half + number / (len(curves) + 1)) / 2)]
                row = axis.rows - 1 - int(heights[at])
                canvas.put(row, at // braille.ACROSS, curve.badge, f"bold {curve.style}")


def _bottom_axis(figure: Figure, margin: int, columns: int, ruled: bool) -> list[Content]:
    window, rule = figure.window, Canvas(1, columns)
    rule.lay(np.full((1, columns), ord("─"), "<u4"), "$border")
    labels = window.unit.rjust(margin) if ruled else ""
    ticks = window.ticks(columns)
    places = window.columns(np.array([place for place, _ in ticks]), columns)
    for found, (_, label) in zip(places, ticks, strict=True):
        column = min(max(found, 0), columns - 1)
        rule.put(0, column, "┬", "$border")
        start = margin + 1 + min(column - len(label) // 2, columns - len(label))
        if labels.lstrip() == window.unit:  # the first label makes way for the axis's name
            start = max(start, len(labels) + 1)
        if start > len(labels) and start + len(label) <= margin + 1 + columns:
            labels = labels.ljust(start) + label
    # A flag whose cell is taken by one of another kind stands beside it.
    flags = {
        (at, flag.symbol, flag.style): 0 for at, flag in _inside(figure.flags, window, columns)
    }
    for column, symbol, style in flags:
        near = [at for at in (column, column + 1, column - 1) if 0 <= at < columns]
        if free := [at for at in near if rule.holds(0, at) in "─┬"]:
            rule.put(0, free[0], symbol, style)
    line = Content.styled(" " * margin + "└", "$border") + rule.lines()[0]
    return [*([line] if ruled else []), Content.styled(labels, "$muted")]
