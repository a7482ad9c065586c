"""Asking before something that is slow to undo."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Static

from gputui.tui import keys
from gputui.tui.literal import literal
from gputui.tui.screens.dialog import Dialog


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [keys.CONFIRM, keys.DECLINE]

    def __init__(self, question: str, detail: str) -> None:
        super().__init__()
        self._question = question
        self._detail = detail

    def compose(self) -> ComposeResult:
        detail = Static(literal(self._detail))
        yield self.frame(self._question, detail, offered=(keys.CONFIRM, keys.DECLINE))
