"""A grid of styled cells. What is drawn later covers what is there."""

import numpy as np
from textual.content import Content, Span

from gputui.tui.plot import braille
from gputui.tui.plot.braille import Codes

_SPACE = ord(" ")


class Canvas:
    def __init__(self, rows: int, columns: int) -> None:
        self._codes: Codes = np.full((rows, columns), _SPACE, "<u4")
        self._inks = np.zeros((rows, columns), np.intp)
        self._styles = {"": 0}

    def lay(self, codes: Codes, style: str) -> None:
        """A picture of the canvas's size, whose blank cells let the rest through."""
        inked = codes != _SPACE
        self._codes[inked], self._inks[inked] = codes[inked], self._ink(style)

    def put(self, row: int, column: int, symbol: str, style: str) -> None:
        self._codes[row, column], self._inks[row, column] = ord(symbol), self._ink(style)

    def holds(self, row: int, column: int) -> str:
        return chr(self._codes[row, column])

    def lines(self) -> list[Content]:
        """Blank cells take the style to their left: each change of style costs the terminal."""
        styles, (height, width) = list(self._styles), self._codes.shape
        rows, columns = np.nonzero(self._codes != _SPACE)
        inks = self._inks[rows, columns]
        changes = np.flatnonzero(np.diff(inks + rows * len(styles), prepend=-1))
        spans: list[list[Span]] = [[] for _ in range(height)]
        for row, start, ink in np.stack([rows, columns, inks], axis=1)[changes].tolist():
            if own := spans[row]:
                own[-1] = Span(own[-1].start, start, own[-1].style)
            own.append(Span(start, width, styles[ink]))
        return [
            Content(braille.line(codes), own, width, strip_control_codes=False)
            for codes, own in zip(self._codes, spans, strict=True)
        ]

    def _ink(self, style: str) -> int:
        return self._styles.setdefault(style, len(self._styles))
