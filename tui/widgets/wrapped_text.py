"""Paragraphs in a dialog, wrapped to its width. They scroll if they are many."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.content import Content

from gputui.tui.widgets.line_view import LineView, hanging


class Paragraph(NamedTuple):
    text: Content
    lead: Content = Content()
    """What hangs to its left."""


class WrappedText(LineView, can_focus=True):
    DEFAULT_CSS = "WrappedText { max-height: 70vh; }"

    def __init__(self, paragraphs: Sequence[Paragraph]) -> None:
        super().__init__()
        self.styles.overflow_y, self.styles.scrollbar_gutter = "auto", "stable"
        self._paragraphs = paragraphs

    def show(self, paragraphs: Sequence[Paragraph]) -> None:
        self._paragraphs = paragraphs
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        return [line for text, lead in self._paragraphs for line in hanging(lead, text, width)]
