"""A base class for screens that avoids painting them before their widgets have drawn."""

from typing import TypeVar

from textual.screen import Screen

_Result = TypeVar("_Result")


class DeferredPaintScreen(Screen[_Result]):
    """A screen that is not painted until its first frame is ready.

    Textual paints a new screen in full each time that it lays it out, which it does two or three
    times before the widgets have drawn anything.
    """

    _first_frame_done = False

    def _compositor_refresh(self) -> None:
        if self._first_frame_done:
            super()._compositor_refresh()

    def _on_timer_update(self) -> None:
        super()._on_timer_update()
        if not self._first_frame_done:
            self._first_frame_done = True
            if self.is_current:
                self._compositor_refresh()
