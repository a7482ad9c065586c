"""The help, made from the keys of the screen that asked for it."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from gputui.tui import keys
from gputui.tui.literal import literal
from gputui.tui.screens.dialog import Dialog
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.lines import Lines, hanging

_FRAME_LINES = 4


class KeyTable(Lines, can_focus=True):
    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._described = [(" ".join(keys.names(key)), key.tooltip) for key in bindings]

    def draw(self, width: int, height: int) -> list[Content]:
        margin = max(len(name) for name, _ in self._described) + 2
        return [
            line
            for name, meaning in self._described
            for line in hanging(
                literal(name.ljust(margin), "bold $accent"), Content(meaning), width
            )
        ]

    def on_resize(self) -> None:
        self.call_after_refresh(self._offer_more)

    def _offer_more(self) -> None:
        up, down = (keys.names(move)[0] for move in keys.MOVES[:2])
        more = f" {up} {down} for more" if self.max_scroll_y else ""
        self.screen.query_one(KeyLine).show((keys.CLOSE,), more)


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._described = bindings

    def compose(self) -> ComposeResult:
        yield self.frame("Keys", KeyTable(self._described), offered=(keys.CLOSE,))

    def on_resize(self) -> None:
        self.query_one(KeyTable).styles.max_height = max(self.size.height - _FRAME_LINES, 1)
