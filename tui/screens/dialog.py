"""The frame that every dialog shares."""

from collections.abc import Sequence
from typing import TypeVar

from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widget import Widget

from gputui.tui.literal import literal
from gputui.tui.widgets.footer import KeyLine

_Result = TypeVar("_Result")


class Dialog(ModalScreen[_Result]):
    """A box over the screen, which goes on updating behind it."""

    def frame(self, title: str, *body: Widget, offered: Sequence[Binding]) -> Widget:
        box = Vertical(*body, KeyLine(offered), id="frame")
        box.border_title = literal(title)
        return box
