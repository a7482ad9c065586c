"""The frame that every dialog shares."""

from collections.abc import Sequence
from typing import TypeVar

from rich.console import RenderableType
from textual.binding import Binding
from textual.containers import Vertical
from textual.renderables.background_screen import BackgroundScreen
from textual.screen import ModalScreen
from textual.widget import Widget

from gputui.tui.screens.deferred_paint import DeferredPaintScreen
from gputui.tui.text import safe_text
from gputui.tui.widgets.backdrop import Backdrop
from gputui.tui.widgets.footer import KeyLine

_Result = TypeVar("_Result")


class Dialog(ModalScreen[_Result], DeferredPaintScreen[_Result]):
    """A box over the screen, which goes on updating behind it."""

    def render(self) -> RenderableType:
        behind = super().render()
        if isinstance(behind, BackgroundScreen):
            return Backdrop(behind)  # type: ignore[return-value]  # a widget may give a Visual
        return behind

    def frame(self, title: str, *body: Widget, offered: Sequence[Binding]) -> Widget:
        box = Vertical(*body, KeyLine(offered), id="frame")
        box.border_title = safe_text(title)
        return box
