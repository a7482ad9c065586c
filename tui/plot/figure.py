"""A whole chart: a curve, marks on it, and labelled axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from textual.content import Content

from gputui.tui.plot import braille
from gputui.tui.plot.axes import ValueAxis, interesting_range, step_ticks
from gputui.tui.plot.braille import Floats

OFF_SCALE = "↑"

_LABEL_WIDTH = 4
_RULED_FROM = 12
"""A lower chart has no row to spare for the step axis's line."""
_SPIKE = 6.0
"""How many median deviations above the usual a peak must stand, to be drawn."""


@dataclass(frozen=True)
class Curve:
    """Three of (points,). Each point sums up a window of steps, by its mean and its peak."""

    steps: Floats
    means: Floats
    peaks: Floats
    style: str
    start: float | None = None
    """The value that it falls from, where no mark at step 0 gives that."""
    landmark: float | None = None
    """A value that stays on the scale, however far below it the curve settles."""
    span: tuple[float, float] | None = None
    """The least and greatest values to show, for a curve that does not fall and settle."""


@dataclass(frozen=True)
class Mark:
    step: int
    value: float | None
    """None where it was not finite, which counts as off the scale."""
    symbol: str
    style: str


def draw(curve: Curve, marks: Sequence[Mark], limit: int, width: int, height: int) -> list[Content]:
    """Steps 0 to `limit`, as `height` lines. No lines if there is no room, or nothing to draw."""
    ruled = height >= _RULED_FROM
    rows = height - 1 - ruled
    if rows < 1 or width < _LABEL_WIDTH + 4:
        return []
    columns = width - _LABEL_WIDTH - 1
    low, high = _outline(curve, limit, columns)
    if (span := curve.span or _span(low, marks, curve.start)) is None:
        return []
    axis = ValueAxis.covering(span[0], max(span[1], curve.landmark or 0), rows)
    labels = axis.labels()
    margin = max(_LABEL_WIDTH, *map(len, labels))
    if margin > _LABEL_WIDTH:
        if (columns := width - margin - 1) < 3:
            return []
        low, high = _outline(curve, limit, columns)

    dots = braille.trace(
        axis.heights_of(low) * braille.DOWN, axis.heights_of(high) * braille.DOWN, rows
    )
    placed = _place(marks, axis, limit, columns)
    lines = [
        Content.assemble(
            (label.rjust(margin), "$muted"),
            ("┤" if label else "│", "$border"),
            _overlay(line, curve.style, marked),
        )
        for label, line, marked in zip(labels, dots, placed, strict=True)
    ]
    return lines + _step_axis(limit, margin, columns, ruled)


def _outline(curve: Curve, limit: int, columns: int) -> tuple[Floats, Floats]:
    """The bottom and top of the line in each column of dots: the mean, up to any spike."""
    edges = np.linspace(0, limit, columns * braille.ACROSS + 1, dtype=np.float64)
    means, tops = braille.downsample(curve.steps, curve.means, curve.peaks, edges)
    # Every column peaks somewhat above its mean. Drawing them all would blur the line to a band.
    excess = tops - means
    if not len(known := excess[np.isfinite(excess)]):
        return means, means
    usual = np.median(known)
    spread = max(np.median(abs(known - usual)), usual / 10)
    return means, np.where(excess > usual + _SPIKE * spread, tops, means)


def _span(low: Floats, marks: Sequence[Mark], start: float | None) -> tuple[float, float] | None:
    start = next((mark.value for mark in marks if mark.step == 0), start)
    later = np.array([mark.value for mark in marks if mark.step], dtype=np.float64)
    return interesting_range([low, later], start) or (None if start is None else (start, start))


def _column(step: int, limit: int, columns: int) -> int:
    return min(step * columns // limit, columns - 1)


def _place(
    marks: Sequence[Mark], axis: ValueAxis, limit: int, columns: int
) -> list[dict[int, tuple[str, str]]]:
    """For each row from the top, the symbols and their styles by column. Later marks win."""
    rows: list[dict[int, tuple[str, str]]] = [{} for _ in range(axis.rows)]
    for mark in marks:
        column = _column(mark.step, limit, columns)
        height = axis.rows if mark.value is None else axis.height_of(mark.value)
        if height < axis.rows:
            rows[-1 - max(int(height), 0)][column] = (mark.symbol, mark.style)
        else:
            rows[0][column] = (mark.symbol, mark.style)
            beside = column + 1 if column + 1 < columns else column - 1
            rows[0].setdefault(beside, (OFF_SCALE, mark.style))
    return rows


def _overlay(line: str, style: str, marked: dict[int, tuple[str, str]]) -> Content:
    parts, done = [], 0
    for column, mark in sorted(marked.items()):
        parts += [(line[done:column], style), mark]
        done = column + 1
    return Content.assemble(*parts, (line[done:], style))


def _step_axis(limit: int, margin: int, columns: int, ruled: bool) -> list[Content]:
    rule, labels = ["─"] * columns, "step".rjust(margin) if ruled else ""
    for step, label in step_ticks(limit, columns):
        column = _column(step, limit, columns)
        rule[column] = "┬"
        start = margin + 1 + min(column - len(label) // 2, columns - len(label))
        if start > len(labels):
            labels = labels.ljust(start) + label
    lines = [Content.styled(" " * margin + "└" + "".join(rule), "$border")] if ruled else []
    return [*lines, Content.styled(labels, "$muted")]
