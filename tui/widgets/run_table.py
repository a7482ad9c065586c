"""The table of all runs."""

import time
from collections.abc import Mapping, Sequence

from textual.content import Content

from gputui.tui import formats
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.listing import columns
from gputui.tui.listing.rows import Row
from gputui.tui.listing.selection import Listing
from gputui.tui.widgets import indicators
from gputui.tui.widgets.cursor_list import CursorList
from gputui.tui.widgets.line_view import LazyLines, centred
from gputui.tui.widgets.table import TextTable

_WELCOME = [
    Content.styled("No runs yet. Start one from the shell:", "bold"),
    Content(),
    *(
        Content.assemble((f"{command:25}", "$accent"), purpose)
        for command, purpose in (
            ("gputui demo", "watch a small model learn English"),
            ("gputui run -- COMMAND", "watch and steer a script of your own"),
            ("gputui train my.txt", "train on your own text"),
            ("gputui demo translation", "watch a model learn to translate"),
            ("gputui demo kmeans", "watch k-means find clusters"),
        )
    ),
]


class RunTable(CursorList):
    """Shows a row for each run, one of which is selected."""

    BORDER_TITLE = "runs"

    def __init__(self, marks: Mapping[str, RunTag | None]) -> None:
        super().__init__()
        self._marks = marks
        self._listing: Listing | None = None
        self._rows: Sequence[Row] = ()
        self._filtered = False
        self._wanted: str | None = None
        self._fitted: tuple[int, TextTable] | None = None

    @property
    def row_count(self) -> int:
        return len(self._rows)

    @property
    def selected(self) -> Row | None:
        return self._rows[self.cursor] if self._rows else None

    def select(self, name: str) -> None:
        """Select a run: now if it is listed, or else if the next `show` brings it."""
        if (index := self._places().get(name)) is not None:
            self.action_move(index - self.cursor)
        self._wanted = name

    def _places(self) -> dict[str, int]:
        """Return the index of each name. A folded trial is at its sweep's row."""
        places = {t.status.name: i for i, row in enumerate(self._rows) for t in row.trials}
        return places | {row.status.name: i for i, row in enumerate(self._rows)}

    def show(self, listing: Listing, *, filtered: bool) -> None:
        """Replace the rows. The selection stays on the same run as others come and go."""
        selected, cursor = self.selected, self.cursor
        if listing != self._listing:
            self._fitted = None
        self._listing, self._rows, self._filtered = listing, listing.rows, filtered
        places = self._places()
        for name in filter(None, (selected.status.name if selected else None, self._wanted)):
            cursor = places.get(name, cursor)
        self._wanted = None
        self.show_rows(cursor)

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not (listing := self._listing):
            return []
        if not listing.rows:
            message = [Content.styled("No run matches.", "$muted")] if self._filtered else _WELCOME
            return centred(message, width, height)
        marks, cursor, now = dict(self._marks), self.cursor, time.time()
        margin = 4 if marks else 2
        if not self._fitted or self._fitted[0] != width - margin:
            self._fitted = (width - margin, columns.fit(listing, width - margin))
        table = self._fitted[1]

        def line(index: int) -> Content:
            if not index:
                return columns.heading(table, listing).pad_left(margin)
            row = listing.rows[index - 1]
            text = columns.line(table, listing, row, formats.age(now - row.status.created))
            if row.status.folder in marks:
                tag = marks[row.status.folder]
                sign = (f"{tag.letter} ", f"bold {tag.style}") if tag else ("* ", "bold $accent")
                text = Content.assemble(sign, text)
            elif marks:
                text = text.pad_left(2)
            return indicators.selectable(text, width, selected=index - 1 == cursor)

        return LazyLines(len(listing.rows) + 1, line)

    def action_move(self, lines: int) -> None:
        self._wanted = None if lines else self._wanted
        super().action_move(lines)
