"""The frame that every dialog shares."""

from collections.abc import Sequence
from typing import TypeVar

from rich.console import RenderableType
from textual.binding import Binding
from textual.containers import Vertical
from textual.renderables.background_screen import BackgroundScreen
from textual.screen import ModalScreen
from textual.widget import Widget

from gputui.tui.literal import literal
from gputui.tui.screens.opening import Opening
from gputui.tui.widgets.backdrop import Backdrop
from gputui.tui.widgets.footer import KeyLine

_Result = TypeVar("_Result")


class Dialog(ModalScreen[_Result], Opening[_Result]):
    """A box over the screen, which goes on updating behind it."""

    def render(self) -> RenderableType:
        behind = super().render()
        if isinstance(behind, BackgroundScreen):
            return Backdrop(behind)  # type: ignore[return-value]  # a widget may give a Visual
        return behind

    def frame(self, title: str, *body: Widget, offered: Sequence[Binding]) -> Widget:
        box = Vertical(*body, KeyLine(offered), id="frame")
        box.border_title = literal(title)
        return box
