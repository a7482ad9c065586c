"""Turns the bytes that a program writes to a terminal into lines of plain text.

A terminal emulator such as pyte keeps a grid of cells, which is a hundred times too slow for a
program that prints a gigabyte. This keeps whole lines, and knows only what progress bars use.
"""

import codecs
import math
import re
import time
from collections.abc import Callable

MAX_LINE_CHARACTERS = 10_000
"""A longer line is broken into several."""
SETTLE_SECONDS = 0.5
"""While a program redraws, a line stays unfinished for this long in case the cursor comes back."""

_MAX_ROWS = 50
"""The cursor cannot go back to more rows than these, as on a screen."""
_STRING = r"\x1b[\]PX^_k]"
"""The start of a title, a link or a clipboard's content. A newline ends one that was left open."""
_CUT_SHORT = re.compile(
    rf"(?P<string>{_STRING})[^\x07\x1b\n]*|\x1b\[[0-?]{{0,64}}[ -/]{{0,4}}|\x1b[ -/]{{0,4}}"
)
_COLOR = re.compile(r"\x1b\[[0-9;:]{0,64}m")
_CONTROL = re.compile(
    r"([\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069](?:"
    r"(?<=\x1b)(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|[\]PX^_k][^\x07\x1b\n]*|[ -/]{0,4}[0-~])"
    r"|(?<=\x08)\x08*|(?<=\x00)\x00*|))"
)
"""One control character or escape sequence. It starts with a class, which is quick to search."""
_MOVE = re.compile(r"\x1b\[(\d{0,6})([A-GJK])")
_HIDE_CURSOR, _SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class TerminalText:
    """Follows the cursor through a program's output, so that a bar ends as its last state.

    The newest lines are unfinished, since the program may still redraw them. Colours and all other
    escape sequences are dropped, and of the control characters only the tab is kept.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._now = clock()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._cut_sequence = ""
        self._finished: list[str] = []
        self._rows = [""]
        self._left_at = [self._now]
        """When the cursor last went down from each row."""
        self._row = self._column = 0
        self._redrawn_at = -math.inf
        self._display_top: int | None = None
        """While the cursor is hidden, the first row of the display that is being redrawn."""
        self._drawn: list[str] = []
        self._changed = False

    @property
    def unfinished(self) -> list[str]:
        """The lines that may still change, without blank ones at the end."""
        rows = list(self._rows)
        while rows and not rows[-1].strip():
            rows.pop()
        return rows

    def feed(self, output: bytes) -> list[str]:
        """Take more output, and return the text of each line, or redraw of a line, that it ends."""
        self._now = self._clock()
        text = self._cut_sequence + self._decoder.decode(output)
        self._cut_sequence = ""
        if (last := text.rfind("\x1b")) >= 0:
            if cut := _CUT_SHORT.fullmatch(text, last):
                text, self._cut_sequence = text[:last], cut["string"] or cut[0]
            text = _COLOR.sub("", text)
        pieces = iter(_CONTROL.split(text.replace("\r\n", "\n")))
        self._write(next(pieces))
        for control, plain in zip(pieces, pieces, strict=True):
            self._obey(control)
            if plain:
                self._write(plain)
        drawn, self._drawn = self._drawn, []
        return drawn

    def end(self) -> list[str]:
        """Finish every line, and return the last one as `feed` would."""
        self._write(self._decoder.decode(b"", final=True))
        self._report_row()
        self._finished += self._rows[: max(self._row, len(self.unfinished))]
        self._rows, self._left_at, self._row, self._column = [""], [self._now], 0, 0
        self._cut_sequence, self._display_top = "", None
        drawn, self._drawn = self._drawn, []
        return drawn

    def take_finished(self, *, settle: bool = True) -> list[str]:
        """Return the lines that have become final. Unless told to `settle`, none waits for time."""
        settled = self._clock() - SETTLE_SECONDS
        count = self._row if self._display_top is None else min(self._row, self._display_top)
        if settle and self._redrawn_at > settled:
            count = next((row for row in range(count) if self._left_at[row] > settled), count)
        self._finish(count)
        finished, self._finished = self._finished, []
        return finished

    def _write(self, text: str) -> None:
        first, *others = text.split("\n")
        self._put(first)
        for index, line in enumerate(others):
            self._new_line()
            at_bottom = self._row == len(self._rows) - 1 and not self._rows[-1]
            if at_bottom and len(others) - index > _MAX_ROWS + 1:
                self._pass_through(others[index:-_MAX_ROWS])
                self._write("\n".join(others[-_MAX_ROWS:]))
                return
            self._put(line)

    def _pass_through(self, lines: list[str]) -> None:
        """Finish, all at once, whole lines that the rest of the output scrolls out of reach."""
        limit = MAX_LINE_CHARACTERS
        if max(map(len, lines)) > limit:
            lines = [
                line[at : at + limit] for line in lines for at in range(0, len(line) or 1, limit)
            ]
        self._finish(self._row)
        self._finished += lines
        self._drawn += lines

    def _put(self, text: str) -> None:
        """Write text with no newline at the cursor. From the first column it replaces the row."""
        done = 0
        while done < len(text):
            if self._column >= MAX_LINE_CHARACTERS:
                self._new_line()
            row, column = self._rows[self._row], self._column
            part = text[done : done + MAX_LINE_CHARACTERS - column]
            done += len(part)
            self._column, self._changed = column + len(part), True
            self._rows[self._row] = (
                row[:column].ljust(column) + part + row[self._column :] if column else part
            )

    def _new_line(self) -> None:
        if not self._rows[self._row] and self._row == len(self._rows) - 1:
            self._changed = True  # an empty line is a line too
        self._report_row()
        self._left_at[self._row] = self._now
        self._row, self._column = self._row + 1, 0
        if self._row == len(self._rows):
            self._rows.append("")
            self._left_at.append(self._now)
            if len(self._rows) > _MAX_ROWS:
                self._finish(1)

    def _report_row(self) -> None:
        if self._changed:
            self._drawn.append(self._rows[self._row])
            self._changed = False

    def _finish(self, count: int) -> None:
        self._finished += self._rows[:count]
        del self._rows[:count], self._left_at[:count]
        self._row -= count
        if self._display_top is not None:
            self._display_top = max(self._display_top - count, 0)

    def _obey(self, control: str) -> None:
        if control == "\r":
            self._go_to_column(0)
        elif control[0] == "\b":
            self._go_to_column(self._column - len(control))
        elif control == _HIDE_CURSOR:
            self._display_top = self._row
        elif control == _SHOW_CURSOR:
            self._display_top = None
        elif move := _MOVE.fullmatch(control):
            self._move(move[2], int(move[1] or 0))

    def _go_to_column(self, column: int) -> None:
        if column < self._column:
            self._report_row()
        self._column = min(max(column, 0), MAX_LINE_CHARACTERS)
        self._redrawn_at = self._now

    def _begin_redraw(self) -> None:
        """Note that a live display now starts at this row, so that the rows above are final."""
        if self._display_top is not None:
            self._display_top = self._row

    def _move(self, letter: str, number: int) -> None:
        """Obey the sequence that ends in this letter, as ECMA-48 defines it."""
        count, column = number or 1, self._column
        match letter:
            case "A" | "F":  # up
                self._report_row()
                self._row = max(self._row - count, 0)
                self._go_to_column(column if letter == "A" else 0)
                self._begin_redraw()
            case "B" | "E":  # down
                for _ in range(min(count, _MAX_ROWS)):
                    self._new_line()
                self._go_to_column(column if letter == "B" else 0)
            case "C" | "D" | "G":  # right, left, or to a column
                self._go_to_column(
                    {"C": column + count, "D": column - count, "G": count - 1}[letter]
                )
            case "K" if number:  # erase the start of the row, or all of it
                self._report_row()
                rest = self._rows[self._row][column:] if number == 1 else ""
                self._rows[self._row] = rest and " " * column + rest
                self._begin_redraw()
            case "K" | "J" if not number:  # erase the rest of the row, or of the screen
                self._rows[self._row] = self._rows[self._row][:column]
                if letter == "J":
                    del self._rows[self._row + 1 :], self._left_at[self._row + 1 :]
