"""Draws a result against one setting, with a symbol for each trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from textual.content import Content

from gputui.engine.comparison.differences import format_setting
from gputui.engine.sweeps.space import Space
from gputui.tui.plot.axes import ValueAxis
from gputui.tui.plot.canvas import Canvas
from gputui.tui.plot.figure import OFF_SCALE, Mark
from gputui.tui.text import safe_text

_BELOW_SCALE = "↓"


@dataclass(frozen=True)
class SettingAxis:
    """The x axis of a swept setting, which has a list of choices or a range."""

    space: Space

    def share(self, value: Any) -> float:
        """Return how far across the axis one of the space's values is."""
        if choices := self.space.choices:
            return (choices.index(value) + 0.5) / len(choices)
        low, high, at = map(math.log if self.space.log else float, (*self.space.ends, value))
        return (at - low) / (high - low)

    def ticks(self) -> Sequence[object]:
        """Return the values to label, the most important first."""
        if choices := self.space.choices:
            return [choices[0], choices[-1], *choices[1:-1]]
        low, high = self.space.ends
        if not self.space.log:
            return [low, high, (low + high) // 2 if isinstance(low, int) else (low + high) / 2]
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        return [low, high, *(float(f"1e{power}") for power in powers)]


def draw(
    marks: Sequence[Mark], x_axis: SettingAxis, span: tuple[float, float], width: int, height: int
) -> list[Content]:
    """Draw marks whose `x` runs from 0 to 1, the later on top. Beyond `span` they are arrows."""
    if (rows := height - 2) < 1:
        return []
    axis = ValueAxis.covering(*span, rows, 1e-5)
    labels = axis.labels()
    margin = max(map(len, labels))
    if (columns := width - margin - 1) < 3:
        return []
    canvas = Canvas(rows, columns)
    for mark in marks:
        level = math.floor(axis.height_of(mark.value or 0))
        symbol = OFF_SCALE if level >= rows else _BELOW_SCALE if level < 0 else mark.symbol
        row = rows - 1 - min(max(level, 0), rows - 1)
        canvas.put(row, round(mark.x * (columns - 1)), symbol, mark.style)
    lines = [
        Content.assemble((label.rjust(margin), "$muted"), ("┤" if label else "│", "$border"), line)
        for label, line in zip(labels, canvas.lines(), strict=True)
    ]
    rule, names = _bottom_axis(x_axis, columns)
    return [*lines, Content.styled(f"{'':{margin}}└{rule}", "$border"), names.pad_left(margin + 1)]


def _bottom_axis(axis: SettingAxis, columns: int) -> tuple[str, Content]:
    rule, placed = ["─"] * columns, dict[int, Content]()
    longest = max(columns // min(len(axis.space.choices) or 2, 4) - 1, 1)
    for value in axis.ticks():
        column = round(axis.share(value) * (columns - 1))
        label = safe_text(format_setting(value, brief=True)).truncate(longest, ellipsis=True)
        start = min(max(column - label.cell_length // 2, 0), columns - label.cell_length)
        end = start + label.cell_length
        if all(end < at or at + other.cell_length < start for at, other in placed.items()):
            rule[column], placed[start] = "┬", label
    line = Content()
    for start, label in sorted(placed.items()):
        line = line.pad_right(start - line.cell_length) + label
    return "".join(rule), line.stylize("$muted")
