"""A grid of styled characters to draw a chart on."""

import numpy as np
from textual.content import Content, Span

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Codes

_SPACE = ord(" ")


class Canvas:
    """A grid of styled cells, where later drawing covers earlier drawing."""

    def __init__(self, rows: int, columns: int) -> None:
        self._codes: Codes = np.full((rows, columns), _SPACE, "<u4")
        self._style_ids = np.zeros((rows, columns), np.intp)
        self._styles = {"": 0}

    def overlay(self, codes: Codes, style: str) -> None:
        """Draw a picture of the canvas's size. Its blank cells are transparent."""
        filled = codes != _SPACE
        self._codes[filled], self._style_ids[filled] = codes[filled], self._style_id(style)

    def put(self, row: int, column: int, symbol: str, style: str) -> None:
        self._codes[row, column], self._style_ids[row, column] = ord(symbol), self._style_id(style)

    def symbol_at(self, row: int, column: int) -> str:
        return chr(self._codes[row, column])

    def lines(self) -> list[Content]:
        """Return the rows. Blank cells continue the style on their left, to save escape codes."""
        styles, (height, width) = list(self._styles), self._codes.shape
        rows, columns = np.nonzero(self._codes != _SPACE)
        style_ids = self._style_ids[rows, columns]
        changes = np.flatnonzero(np.diff(style_ids + rows * len(styles), prepend=-1))
        spans: list[list[Span]] = [[] for _ in range(height)]
        for row, start, style_id in np.stack([rows, columns, style_ids], axis=1)[changes].tolist():
            if row_spans := spans[row]:
                row_spans[-1] = Span(row_spans[-1].start, start, row_spans[-1].style)
            row_spans.append(Span(start, width, styles[style_id]))
        return [
            Content(braille.line(codes), row_spans, width, strip_control_codes=False)
            for codes, row_spans in zip(self._codes, spans, strict=True)
        ]

    def _style_id(self, style: str) -> int:
        return self._styles.setdefault(style, len(self._styles))
