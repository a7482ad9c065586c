"""The base class of a list with a heading, in which one row is selected."""

from textual import events
from textual.message import Message

from gputui.tui.widgets.line_view import LineView


class CursorList(LineView, can_focus=True):
    """Moves `cursor` by key and by mouse. A subclass draws a heading, and `row_count` rows."""

    PINNED_LINES = 1

    class Chosen(Message):
        """Posted when the user clicks the row that is already selected."""

    class Moved(Message):
        """Posted when the cursor moves."""

    def __init__(self, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.cursor = 0

    @property
    def row_count(self) -> int:
        raise NotImplementedError

    def show_rows(self, cursor: int) -> None:
        """Draw new rows, with the cursor as near to this one as they allow."""
        before, self.cursor = self.cursor, max(min(cursor, self.row_count - 1), 0)
        self.redraw()
        if self.cursor != before:
            self.reveal(self.PINNED_LINES + self.cursor)

    def action_move(self, lines: int) -> None:
        if self.row_count:
            self.show_rows(self.cursor + lines)
            self.reveal(self.PINNED_LINES + self.cursor)
            self.post_message(self.Moved())

    def on_resize(self) -> None:
        self.call_after_refresh(self.action_move, 0)  # keep the selection in view

    def on_click(self, event: events.Click) -> None:
        if self.row_count and (offset := event.get_content_offset(self)):
            index = self.index_at(offset.y) - self.PINNED_LINES
            if index == self.cursor:
                self.post_message(self.Chosen())
            elif 0 <= index < self.row_count:
                self.action_move(index - self.cursor)
