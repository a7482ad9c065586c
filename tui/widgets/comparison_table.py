"""The table of compared runs' results and differing settings."""

from collections.abc import Sequence
from functools import partial

from textual.content import Content

from gputui.engine.comparison.description import Comparison, Row
from gputui.engine.text import pluralize
from gputui.tui import formats
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LazyLines, LineView
from gputui.tui.widgets.table import Cell, Column, TextTable

_MIN_RUN_WIDTH = 9
_MAX_COLUMN_WIDTH = 24
_FIRST_RESULTS = 2
"""Further results follow the settings, so that a low terminal shows some of each."""


class ComparisonTable(LineView):
    """Shows a column for each run. If they are too many for that, each gets a row, best first."""

    BORDER_TITLE = "results, and settings that differ"
    PINNED_LINES = 1
    DEFAULT_CSS = """
    ComparisonTable {
        max-height: 30vh;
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
        self._ranking: Sequence[int] = ()
        self._rows: list[tuple[str, Sequence[Content]]] = []
        self._charted: tuple[str, Sequence[Content]] = ("", ())
        self._differing = 0

    def compare(self, comparison: Comparison, tags: Sequence[RunTag]) -> None:
        """Take new results and settings, to be drawn by the next `show_charted`."""
        self._names = [
            safe_text(f"{tag.letter or ' '} {name}", tag.style if tag.letter else "")
            for tag, name in zip(tags, comparison.names, strict=True)
        ]
        self._ranking, self._differing = comparison.ranking, len(comparison.settings)
        first, others = comparison.results[:_FIRST_RESULTS], comparison.results[_FIRST_RESULTS:]
        rows = [*first, *comparison.settings, *others, *comparison.progress]
        self._rows = [(formats.metric_title(row.title), _cells(row)) for row in rows]

    def show_charted(self, title: str, values: Sequence[Content]) -> None:
        """Draw the table under each run's value on the chart."""
        self._charted = (title, values)
        self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not self._names:
            return []
        rows = [self._charted, *self._rows]
        titles = min(max(len(title) for title, _ in rows), _MAX_COLUMN_WIDTH)
        note = f"{pluralize(self._differing, 'setting')} differ{'s' * (self._differing == 1)}"
        note = note if self._differing else "the settings are the same"
        if titles + len(self._names) * (_MIN_RUN_WIDTH + 2) <= width:
            lines = self._column_for_each_run(rows, titles, width)
        else:
            lines, hidden = self._row_for_each_run(rows, width)
            note += f" · no room for {pluralize(hidden, 'column')}" if hidden else ""
        self.set_caption(Content(note))
        return lines

    def _column_for_each_run(
        self, rows: Sequence[tuple[str, Sequence[Content]]], titles: int, width: int
    ) -> Sequence[Content]:
        columns = [Column("title", titles, "", left=True)]
        for index, name in enumerate(self._names):
            widest = max(name.cell_length, *(cells[index].cell_length for _, cells in rows))
            grows = max(widest - _MIN_RUN_WIDTH, 0)
            columns.append(Column(str(index), _MIN_RUN_WIDTH, "", left=True, grows=grows))
        table = TextTable.fitted(columns, width)
        return [
            table.row({"title": safe_text(title, "$muted")} | _by_position(cells))
            for title, cells in [("", self._names), *rows]
        ]

    def _row_for_each_run(
        self, rows: Sequence[tuple[str, Sequence[Content]]], width: int
    ) -> tuple[Sequence[Content], int]:
        """Return the lines, and the number of columns that there was no room for."""
        named, columns = [("", self._names), *rows], []
        for index, (title, cells) in enumerate(named):
            widest = max(cell.cell_length for cell in cells)
            start = min(widest, _MAX_COLUMN_WIDTH)
            heading = safe_text(title).plain
            columns.append(
                Column(str(index), start, heading, left=True, grows=widest - start, optional=index)
            )
        table, ranking = TextTable.fitted(columns, width), self._ranking

        def line(index: int) -> Content:
            if not index:
                return table.heading()
            return table.row(_by_position([cells[ranking[index - 1]] for _, cells in named]))

        return LazyLines(len(ranking) + 1, line), len(columns) - len(table.columns)


def _cells(row: Row) -> list[Content]:
    if not row.metric:
        return [safe_text(text) for text in row.texts]
    return [
        safe_text(text)
        if value is None
        else safe_text(formats.result(row.metric, value), "bold $good" * (value == row.best))
        for value, text in zip(row.values, row.texts, strict=True)
    ]


def _by_position(cells: Sequence[Content]) -> dict[str, Cell]:
    return {str(index): partial(_tail, cell) for index, cell in enumerate(cells)}


def _tail(text: Content, width: int) -> Content:
    """Truncate a path from the left, since paths tend to differ at their ends."""
    return Content("…") + text[1 - width :] if len(text) > width and "/" in text.plain else text
