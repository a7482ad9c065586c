"""The help, made from the keys of the screen that asked for it."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from gputui.tui import keys
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.line_view import LineView, hanging

_FRAME_LINES = 3
_PAIRED_WIDTH = 72


def _entry(binding: Binding) -> tuple[Content, Content]:
    return safe_text(" ".join(keys.names(binding)), "bold $accent"), Content(binding.tooltip)


def _aligned(entries: Sequence[tuple[Content, Content]], margin: int) -> list[Content]:
    margin = margin or max(name.cell_length for name, _ in entries) + 1
    lines = [name.truncate(margin, pad=True) + meaning for name, meaning in entries]
    return [line.truncate(max(map(len, lines)), pad=True) for line in lines]


class KeyTable(LineView, can_focus=True):
    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        moves = [move.id for move in keys.MOVES]
        self._own = [_entry(key) for key in bindings if key.id not in moves]
        self._moves = [_entry(key) for key in bindings if key.id in moves]

    def draw(self, width: int, height: int) -> list[Content]:
        margin = max(name.cell_length for name, _ in self._own + self._moves) + 2
        # The moves come in pairs, and their words are few: where there is room, a column a pair.
        paired = width >= _PAIRED_WIDTH and len(self._moves) == len(keys.MOVES)
        lines = [
            line
            for name, meaning in (self._own if paired else self._own + self._moves)
            for line in hanging(name.truncate(margin, pad=True), meaning, width)
        ]
        if paired:
            columns = [
                _aligned(self._moves[first : first + 2], 0 if first else margin)
                for first in (0, 2, 4)
            ]
            lines += [Content("   ").join(row) for row in zip(*columns, strict=True)]
        return lines

    def on_resize(self) -> None:
        self.call_after_refresh(self._offer_more)

    def _offer_more(self) -> None:
        up, down = (keys.names(move)[0] for move in keys.MOVES[:2])
        more = f" {up} {down} for more" if self.max_scroll_y else ""
        self.screen.query_one(KeyLine).show((keys.CLOSE,), more)


class HelpDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._described = bindings

    def compose(self) -> ComposeResult:
        yield self.frame("Keys", KeyTable(self._described), offered=(keys.CLOSE,))

    def on_resize(self) -> None:
        self.query_one(KeyTable).styles.max_height = max(self.size.height - _FRAME_LINES, 1)
