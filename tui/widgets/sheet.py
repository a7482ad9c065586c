"""A dialog's text, which scrolls where the window is too low for it."""

from collections.abc import Callable, Sequence

from textual.content import Content

from gputui.tui.widgets.lines import Lines


class Sheet(Lines, can_focus=True):
    def __init__(self, write: Callable[[int], Sequence[Content]], beside: int) -> None:
        """`write` gives the lines for a width. The rest of the dialog takes `beside` lines."""
        super().__init__()
        self._write = write
        self._beside = beside
        self.styles.overflow_y = "auto"
        self.styles.scrollbar_gutter = "stable"

    def draw(self, width: int, height: int) -> Sequence[Content]:
        return self._write(width)

    def on_resize(self) -> None:
        self.styles.max_height = max(self.app.size.height - self._beside, 2)
