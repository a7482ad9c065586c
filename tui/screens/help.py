"""The help, made from the keys of the screen that asked for it."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content

from gputui.tui import keys
from gputui.tui.screens.dialog import Dialog
from gputui.tui.widgets.lines import Lines, hanging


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
                Content.styled(name.ljust(margin), "bold $accent"), Content(meaning), width
            )
        ]


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [keys.CLOSE]

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._described = (*bindings, keys.INTERRUPT, *keys.MOVES)

    def compose(self) -> ComposeResult:
        yield self.frame("Keys", KeyTable(self._described), offered=(keys.CLOSE,))
