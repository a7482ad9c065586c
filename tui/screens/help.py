"""The help dialog, which lists the keys of the screen that it was opened from."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from gputui.tui import keys
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.line_view import LineView, hanging_indent

_FRAME_LINES = 3
_PAIRED_WIDTH = 72


def _entry(binding: Binding) -> tuple[Content, Content]:
    return safe_text(" ".join(keys.labels(binding)), "bold $accent"), Content(binding.tooltip)


def _aligned(entries: Sequence[tuple[Content, Content]], margin: int) -> list[Content]:
    margin = margin or max(name.cell_length for name, _ in entries) + 1
    lines = [name.truncate(margin, pad=True) + description for name, description in entries]
    return [line.truncate(max(map(len, lines)), pad=True) for line in lines]


class KeyTable(LineView, can_focus=True):
    """A scrollable list of keys and what they do."""

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        moves = [move.id for move in keys.MOVES]
        self._screen_keys = [_entry(key) for key in bindings if key.id not in moves]
        self._moves = [_entry(key) for key in bindings if key.id in moves]

    def draw(self, width: int, height: int) -> list[Content]:
        margin = max(name.cell_length for name, _ in self._screen_keys + self._moves) + 2
        # Movement keys come in pairs with short descriptions, so each pair gets a column if there
        # is room.
        paired = width >= _PAIRED_WIDTH and len(self._moves) == len(keys.MOVES)
        lines = [
            line
            for name, description in (
                self._screen_keys if paired else self._screen_keys + self._moves
            )
            for line in hanging_indent(name.truncate(margin, pad=True), description, width)
        ]
        if paired:
            columns = [
                _aligned(self._moves[first : first + 2], 0 if first else margin)
                for first in (0, 2, 4)
            ]
            lines += [Content("   ").join(row) for row in zip(*columns, strict=True)]
        return lines

    def on_resize(self) -> None:
        self.call_after_refresh(self._update_scroll_hint)

    def _update_scroll_hint(self) -> None:
        up, down = (keys.labels(move)[0] for move in keys.MOVES[:2])
        more = f" {up} {down} for more" if self.max_scroll_y else ""
        self.screen.query_one(KeyLine).show((keys.CLOSE,), more)


class HelpDialog(Dialog[None]):
    """Shows a KeyTable of the given bindings."""

    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._listed_keys = bindings

    def compose(self) -> ComposeResult:
        yield self.frame("Keys", KeyTable(self._listed_keys), footer_keys=(keys.CLOSE,))

    def on_resize(self) -> None:
        self.query_one(KeyTable).styles.max_height = max(self.size.height - _FRAME_LINES, 1)
