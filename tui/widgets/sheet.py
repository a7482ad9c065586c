"""A dialog's text, which scrolls where the window is too low for it."""

from collections.abc import Callable, Sequence

from textual.content import Content

from gputui.tui.widgets.lines import Lines


class Sheet(Lines, can_focus=True):
    DEFAULT_CSS = """
    Sheet { max-height: 55vh; overflow-y: auto !important; scrollbar-gutter: stable; }
    """

    def __init__(self, write: Callable[[int], Sequence[Content]]) -> None:
        """`write` gives the lines for a width."""
        super().__init__()
        self._write = write

    def draw(self, width: int, height: int) -> Sequence[Content]:
        return self._write(width)
