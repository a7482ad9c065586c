"""The table of all runs."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from textual import events
from textual.content import Content
from textual.message import Message

from gputui.tui import formats
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.listing import columns
from gputui.tui.listing.rows import Row
from gputui.tui.listing.selection import Listing
from gputui.tui.widgets import indicators
from gputui.tui.widgets.line_view import LineView, centred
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


class RunTable(LineView, can_focus=True):
    """Shows a row for each run, one of which is selected."""

    BORDER_TITLE = "runs"
    PINNED_LINES = 1

    class Chosen(Message):
        """Posted when the user clicks the run that is already selected."""

    class Moved(Message):
        """Posted when the cursor moves."""

    def __init__(self, marks: Mapping[str, RunTag | None]) -> None:
        super().__init__()
        self._marks = marks
        self._listing: Listing | None = None
        self._rows: Sequence[Row] = ()
        self._filtered = False
        self._cursor = 0
        self._wanted: str | None = None
        self._fitted: tuple[int, TextTable] | None = None

    @property
    def selected(self) -> Row | None:
        return self._rows[self._cursor] if self._rows else None

    def select(self, name: str) -> None:
        """Select a run: now if it is listed, or else if the next `show` brings it."""
        if (index := self._places().get(name)) is not None:
            self.action_move(index - self._cursor)
        self._wanted = name

    def _places(self) -> dict[str, int]:
        """Return the index of each name. A folded trial is at its sweep's row."""
        places = {t.status.name: i for i, row in enumerate(self._rows) for t in row.trials}
        return places | {row.status.name: i for i, row in enumerate(self._rows)}

    def show(self, listing: Listing, *, filtered: bool) -> None:
        """Replace the rows. The selection stays on the same run as others come and go."""
        selected, before = self.selected, self._cursor
        if listing != self._listing:
            self._fitted = None
        self._listing, self._rows, self._filtered = listing, listing.rows, filtered
        places = self._places()
        for name in filter(None, (selected.status.name if selected else None, self._wanted)):
            self._cursor = places.get(name, self._cursor)
        self._wanted = None
        self._cursor = max(min(self._cursor, len(self._rows) - 1), 0)
        self.redraw()
        if self._cursor != before:
            self.reveal(self.PINNED_LINES + self._cursor)

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not (listing := self._listing):
            return []
        if not listing.rows:
            message = [Content.styled("No run matches.", "$muted")] if self._filtered else _WELCOME
            return centred(message, width, height)
        marks, cursor, now = dict(self._marks), self._cursor, time.time()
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

        return _LazyLines(len(listing.rows) + 1, cache(line))

    def action_move(self, lines: int) -> None:
        if self._rows:
            self._wanted = None if lines else self._wanted
            self._cursor = min(max(self._cursor + lines, 0), len(self._rows) - 1)
            self.redraw()
            self.reveal(self.PINNED_LINES + self._cursor)
            self.post_message(self.Moved())

    def on_resize(self) -> None:
        self.call_after_refresh(self.action_move, 0)  # keep the selection in view

    def on_click(self, event: events.Click) -> None:
        if self._rows and (offset := event.get_content_offset(self)):
            index = self.index_at(offset.y) - self.PINNED_LINES
            if index == self._cursor:
                self.post_message(self.Chosen())
            elif 0 <= index < len(self._rows):
                self.action_move(index - self._cursor)


class _LazyLines(Sequence[Content]):
    """A sequence of lines that are built only when they come into view."""

    def __init__(self, count: int, line: Callable[[int], Content]) -> None:
        self._indices, self._line = range(count), line

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        selection = self._indices[index]
        return (
            list(map(self._line, selection))
            if isinstance(selection, range)
            else self._line(selection)
        )
