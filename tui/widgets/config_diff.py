"""The table of the config keys in which compared runs differ."""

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
_MIN_COLUMN_WIDTH = 6


class ConfigDiff(LineView):
    """Shows a row for each key that differs, and a column for each run."""

    BORDER_TITLE = "settings that differ"
    PINNED_LINES = 1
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
            safe_text(f"{charted.tag.letter} {charted.run.name}", charted.tag.style)
            for charted, _ in runs
            if charted.tag
        ]
        self._rows = {}
        for name in {name: 0 for _, values in runs for name in values}:
            # A key that does not apply to a run's task is not counted as a difference.
            used = [
                not charted.view or keys.accepts(tasks.get(charted.view.status.task), name)
                for charted, _ in runs
            ]
            settings = [
                values.get(name) if use else None
                for (_, values), use in zip(runs, used, strict=True)
            ]
            if len({repr(value) for value, use in zip(settings, used, strict=True) if use}) > 1:
                short = [_format_value(value, full_paths=False) for value in settings]
                distinct = len(set(short)) == len(set(map(repr, settings)))
                self._rows[name] = (
                    short
                    if distinct
                    else [_format_value(value, full_paths=True) for value in settings]
                )
        self.set_caption(Content(f"{len(self._rows)} keys" if len(self._rows) > 1 else ""))
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        if not self._rows:
            return [Content.styled("none" if self._names else "", "$muted")]
        columns = [Column("key", max(map(len, self._rows)), "", left=True)]
        for index, name in enumerate(self._names):
            widest = max(name.cell_length, *(len(row[index]) for row in self._rows.values()))
            columns.append(
                Column(
                    str(index),
                    _MIN_COLUMN_WIDTH,
                    "",
                    left=True,
                    grows=max(widest - _MIN_COLUMN_WIDTH, 0),
                )
            )
        table = TextTable.fitted(columns, width)
        lines = [table.row({"key": ""} | {str(i): name for i, name in enumerate(self._names)})]
        for key, row in self._rows.items():
            cells = {str(i): partial(_tail, text) for i, text in enumerate(row)}
            lines.append(table.row({"key": safe_text(key, "$muted"), **cells}))
        return lines


def _format_value(value: object, *, full_paths: bool) -> str:
    """Format a config value. A path is cut to its last name, unless `full_paths` is set."""
    if value is None or value in ((), ""):
        return _NONE
    if isinstance(value, tuple):
        return ", ".join(_format_value(item, full_paths=full_paths) for item in value)
    if isinstance(value, str):
        return value if full_paths or not value.startswith("/") else PurePath(value).name
    return str(value).lower()


def _tail(text: str, width: int) -> Content:
    """Truncate a path from the left, since paths tend to differ at their ends."""
    return safe_text(f"…{text[1 - width :]}" if len(text) > width and "/" in text else text)
