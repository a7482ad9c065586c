"""The dialog that asks for confirmation before an action that is slow to undo."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Static

from gputui.tui import keys
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text


class ConfirmDialog(Dialog[bool]):
    """Asks a yes-or-no question, and returns the answer."""

    BINDINGS: ClassVar[list[BindingType]] = [keys.CONFIRM, keys.DECLINE]

    def __init__(self, question: str, detail: str) -> None:
        super().__init__()
        self._question = question
        self._detail = detail

    def compose(self) -> ComposeResult:
        detail = Static(safe_text(self._detail, multiline=True))
        yield self.frame(self._question, detail, footer_keys=(keys.CONFIRM, keys.DECLINE))
