"""A screen whose first paint waits for its first frame."""

from typing import TypeVar

from textual.screen import Screen

_Result = TypeVar("_Result")


class DeferredPaintScreen(Screen[_Result]):
    """Textual paints a new screen in full each time that it lays it out, which it does two or
    three times before the widgets have drawn anything."""

    _opened = False

    def _compositor_refresh(self) -> None:
        if self._opened:
            super()._compositor_refresh()

    def _on_timer_update(self) -> None:
        super()._on_timer_update()
        if not self._opened:
            self._opened = True
            if self.is_current:
                self._compositor_refresh()
