"""The config keys in which some runs differ."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from textual.content import Content

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.tui.charts.charted_run import ChartedRun
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LineView
from gputui.tui.widgets.table import Column, TextTable

_NONE = "–"
_LEAST = 6


class ConfigDiff(LineView):
    BORDER_TITLE = "settings that differ"
    PINNED = 1
    DEFAULT_CSS = """
    ConfigDiff {
        max-height: 28vh;
        padding: 0 0 0 1;
        border: round $border;
        border-title-color: $text;
        border-title-style: bold;
        border-subtitle-color: $muted;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.styles.overflow_y, self.styles.scrollbar_gutter = "auto", "stable"
        self._names: list[Content] = []
        self._rows: dict[str, list[str]] = {}

    def show(self, runs: Sequence[tuple[ChartedRun, keys.Values]]) -> None:
        self._names = [
            safe_text(f"{one.tag.letter} {one.run.name}", one.tag.style)
            for one, _ in runs
            if one.tag
        ]
        self._rows = {}
        for name in {name: 0 for _, values in runs for name in values}:
            # A key that a run's task has no use for is no difference.
            used = [
                not one.view or keys.accepts(tasks.get(one.view.status.task), name)
                for one, _ in runs
            ]
            own = [
                values.get(name) if use else None
                for (_, values), use in zip(runs, used, strict=True)
            ]
            if len({repr(value) for value, use in zip(own, used, strict=True) if use}) > 1:
                short = [_written(value, whole=False) for value in own]
                told = len(set(short)) == len(set(map(repr, own)))
                self._rows[name] = short if told else [_written(value, whole=True) for value in own]
        self.caption(Content(f"{len(self._rows)} keys" if len(self._rows) > 1 else ""))
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not self._rows:
            return [Content.styled("none" if self._names else "", "$muted")]
        columns = [Column("key", max(map(len, self._rows)), "", left=True)]
        for place, name in enumerate(self._names):
            wanted = max(name.cell_length, *(len(row[place]) for row in self._rows.values()))
            columns.append(Column(str(place), _LEAST, "", left=True, grows=max(wanted - _LEAST, 0)))
        table = TextTable.fitted(columns, width)
        lines = [table.row({"key": ""} | {str(i): name for i, name in enumerate(self._names)})]
        for key, row in self._rows.items():
            cells = {str(i): partial(_tail, text) for i, text in enumerate(row)}
            lines.append(table.row({"key": safe_text(key, "$muted"), **cells}))
        return lines


def _written(value: object, *, whole: bool) -> str:
    """Paths are cut to their names, unless they are wanted `whole`."""
    if value is None or value in ((), ""):
        return _NONE
    if isinstance(value, tuple):
        return ", ".join(_written(item, whole=whole) for item in value)
    if isinstance(value, str):
        return value if whole or not value.startswith("/") else PurePath(value).name
    return str(value).lower()


def _tail(text: str, width: int) -> Content:
    """Paths differ at their ends."""
    return safe_text(f"…{text[1 - width :]}" if len(text) > width and "/" in text else text)
