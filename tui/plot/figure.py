"""Draws a whole chart: curves, marks on them, and labelled axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from textual.content import Content, Span

from gputui.tui.plot import braille
from gputui.tui.plot.axes import LogAxis, ValueAxis, plateau_range
from gputui.tui.plot.braille import Floats
from gputui.tui.plot.canvas import Canvas
from gputui.tui.plot.curves import Curve, Outline
from gputui.tui.plot.x_range import XRange

OFF_SCALE = "↑"
CURSOR = "│"

_LABEL_WIDTH = 4
_MIN_HEIGHT_FOR_RULE = 12
"""A lower chart has no row to spare for the line of the x axis."""
_RAW_OPACITY = " 35%"
"""The opacity of a raw line that is drawn under its smoothed version."""


@dataclass(frozen=True)
class Mark:
    """A symbol at one point of a chart."""

    x: float
    """The position, in the unit of the x axis."""
    value: float | None
    """The y value. It is None for a flag, or if non-finite, which is drawn as off the scale."""
    symbol: str
    style: str


@dataclass(frozen=True)
class Scale:
    """Says what the y axis spans. By default it fits everything in the x range."""

    fit_plateau: bool = False
    """Fit where a loss levels off, and let a steep start or a blow-up run off the top."""
    start: float | None = None
    """The loss before training, which is used if there is no mark at step 0."""
    must_include: tuple[float, ...] = ()
    """Values that must stay on the scale."""
    span: tuple[float, float] | None = None
    """Fit these values, and let the rest run off the scale."""
    log: bool = False
    min_span: float = 0.01
    """The smallest span of the axis, as a fraction of its largest value."""


@dataclass(frozen=True)
class Figure:
    """Everything that is to be drawn on one chart."""

    curves: Sequence[Curve]
    x_range: XRange
    scale: Scale
    marks: Sequence[Mark] = ()
    """Later marks cover earlier ones."""
    flags: Sequence[Mark] = ()
    """Marks on the x axis, the most important first."""
    smoothing: float = 0.0
    """The deviation of the smoothing Gaussian, as a fraction of the width."""


@dataclass(frozen=True)
class Drawing:
    """A drawn chart. It holds no views of the curves' arrays, so it is safe to keep."""

    lines: list[Content]
    margin: int
    """The number of cells to the left of the first column."""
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
    """Draw the figure. Returns None if there is no room, or nothing to draw."""
    ruled = height >= _MIN_HEIGHT_FOR_RULE or (bool(figure.flags) and height > 4)
    rows, margin, axis = height - 1 - ruled, _LABEL_WIDTH, None
    band = figure.smoothing > 0
    while True:  # repeats if the labels turn out to need a wider margin
        if rows < 1 or (columns := width - margin - 1) < 3:
            return None
        outlines = [
            Outline.of(curve, figure.x_range, columns, band=band) for curve in figure.curves
        ]
        marks = _visible_marks(figure.marks, figure.x_range, columns)
        if not (axis := axis or _value_axis(figure.scale, outlines, [m for _, m in marks], rows)):
            return None
        labels = axis.labels()
        if (needed := max(map(len, labels))) <= margin:
            break
        margin = needed

    canvas = Canvas(rows, columns)
    sigma = figure.smoothing * columns * braille.ACROSS
    smoothed = [braille.smooth(one.means, sigma) for one in outlines] if sigma else []

    def trace(low: Floats, high: Floats, style: str) -> None:
        low, high = (axis.heights_of(ends) * braille.DOWN for ends in (low, high))
        canvas.overlay(braille.trace(np.where(np.isnan(low), high, low), high, rows), style)

    for curve, outline in zip(figure.curves, outlines, strict=True):
        trace(outline.low, outline.high, curve.style + (_RAW_OPACITY if sigma else ""))
    for curve, values in zip(figure.curves, smoothed, strict=False):
        trace(values, values, curve.style)
    _draw_marks(canvas, marks, axis, columns)
    _draw_badges(canvas, figure.curves, smoothed or [one.means for one in outlines], axis)
    lines = [
        Content.assemble((label.rjust(margin), "$muted"), ("┤" if label else "│", "$border"), line)
        for label, line in zip(labels, canvas.lines(), strict=True)
    ]
    lines += _bottom_axis(figure, margin, columns, ruled)
    return Drawing(lines, margin + 1, rows, columns, outlines, smoothed)


def _visible_marks(marks: Sequence[Mark], x_range: XRange, columns: int) -> list[tuple[int, Mark]]:
    mark_columns = x_range.columns(np.array([mark.x for mark in marks]), columns)
    return [(at, mark) for at, mark in zip(mark_columns, marks, strict=True) if 0 <= at < columns]


def _value_axis(
    scale: Scale, outlines: Sequence[Outline], marks: Sequence[Mark], rows: int
) -> ValueAxis | LogAxis | None:
    if scale.span:
        values = np.array(scale.span)
    elif scale.fit_plateau and not scale.log:
        start = next((mark.value for mark in marks if mark.x == 0), scale.start)
        later = np.array([mark.value for mark in marks if mark.x], dtype=np.float64)
        span = plateau_range([*(one.low for one in outlines), later], start)
        values = np.array(span or [start], dtype=np.float64)
    else:
        ends = [end for one in outlines for end in (one.low, one.high)]
        values = np.concatenate([*ends, np.array([m.value for m in marks], dtype=np.float64)])
    values = values[np.isfinite(values) & (values > (0 if scale.log else -math.inf))]
    if not len(values):
        return None
    if scale.log:
        return LogAxis.covering(float(values.min()), float(values.max()), rows)
    values = np.append(values, scale.must_include)
    return ValueAxis.covering(float(values.min()), float(values.max()), rows, scale.min_span)


def _draw_marks(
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


def _draw_badges(
    canvas: Canvas, curves: Sequence[Curve], lines: Sequence[Floats], axis: ValueAxis | LogAxis
) -> None:
    """Put each badge at a different point along its line, so that overlapping lines show all."""
    badged = [(curve, values) for curve, values in zip(curves, lines, strict=True) if curve.badge]
    for number, (curve, values) in enumerate(badged, 1):
        heights = axis.heights_of(values)
        if len(shown := np.flatnonzero((heights >= 0) & (heights < axis.rows))):
            for half in (0, 1):
                at = shown[int(len(shown) * (half + number / (len(badged) + 1)) / 2)]
                row = axis.rows - 1 - int(heights[at])
                canvas.put(row, at // braille.ACROSS, curve.badge, f"bold {curve.style}")


def _bottom_axis(figure: Figure, margin: int, columns: int, ruled: bool) -> list[Content]:
    x_range, rule = figure.x_range, Canvas(1, columns)
    rule.overlay(np.full((1, columns), ord("─"), "<u4"), "$border")
    labels = x_range.unit.rjust(margin) if ruled else ""
    ticks = x_range.ticks(columns)
    tick_columns = x_range.columns(np.array([x for x, _ in ticks]), columns)
    for tick_column, (_, label) in zip(tick_columns, ticks, strict=True):
        column = min(max(tick_column, 0), columns - 1)
        rule.put(0, column, "┬", "$border")
        start = margin + 1 + min(column - len(label) // 2, columns - len(label))
        if labels.lstrip() == x_range.unit:  # the first label makes way for the axis's name
            start = max(start, len(labels) + 1)
        if start > len(labels) and start + len(label) <= margin + 1 + columns:
            labels = labels.ljust(start) + label
    # If a flag's cell is taken by a different flag, it goes in a neighbouring cell.
    flags = {
        (at, flag.symbol, flag.style): 0
        for at, flag in _visible_marks(figure.flags, x_range, columns)
    }
    for column, symbol, style in flags:
        near = [at for at in (column, column + 1, column - 1) if 0 <= at < columns]
        if free := [at for at in near if rule.symbol_at(0, at) in "─┬"]:
            rule.put(0, free[0], symbol, style)
    line = Content.styled(" " * margin + "└", "$border") + rule.lines()[0]
    return [*([line] if ruled else []), Content.styled(labels, "$muted")]
