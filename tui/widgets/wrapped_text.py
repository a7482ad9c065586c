"""The widget that shows a dialog's paragraphs."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.content import Content

from gputui.tui.widgets.line_view import LineView, hanging_indent


class Paragraph(NamedTuple):
    """Text to be wrapped, with an optional prefix."""

    text: Content
    prefix: Content = Content()
    """Shown to the left of the first line. The other lines are indented to match."""


class WrappedText(LineView, can_focus=True):
    """Shows paragraphs wrapped to its width, and scrolls if they do not fit."""

    DEFAULT_CSS = "WrappedText { max-height: 70vh; }"

    def __init__(self, paragraphs: Sequence[Paragraph]) -> None:
        super().__init__()
        self.styles.overflow_y, self.styles.scrollbar_gutter = "auto", "stable"
        self._paragraphs = paragraphs

    def show(self, paragraphs: Sequence[Paragraph]) -> None:
        self._paragraphs = paragraphs
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        return [
            line
            for text, prefix in self._paragraphs
            for line in hanging_indent(prefix, text, width)
        ]
