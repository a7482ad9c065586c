"""The dialog for choosing which metric is charted beside the loss."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content

from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.screens.dialog import Dialog
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import selectable
from gputui.tui.widgets.line_view import LineView, spread


class _MetricList(LineView, can_focus=True):
    DEFAULT_CSS = "#frame _MetricList { max-height: 60vh; overflow-y: auto; }"

    def __init__(self, latest: Mapping[str, float | None], chosen: str) -> None:
        super().__init__()
        self._latest, self._names = latest, list(latest)
        self._cursor = self._names.index(chosen)

    @property
    def selected(self) -> str:
        return self._names[self._cursor]

    def draw(self, width: int, height: int) -> list[Content]:
        return [
            selectable(
                spread(
                    safe_text(formats.metric_title(name)),
                    Content.styled(formats.metric_value(name, value), "$muted"),
                    width - 3,
                ),
                width,
                selected=name == self.selected,
            )
            for name, value in self._latest.items()
        ]

    def on_resize(self) -> None:
        self.call_after_refresh(self.action_move, 0)

    def action_move(self, lines: int) -> None:
        self._cursor = min(max(self._cursor + lines, 0), len(self._names) - 1)
        self.redraw()
        self.reveal(self._cursor)

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.action_move(self.index_at(offset.y) - self._cursor)


class MetricDialog(Dialog[str]):
    """Lists a run's metrics with their latest values, and returns the name of the chosen one."""

    BINDINGS: ClassVar[list[BindingType]] = [actions.GO, keys.CANCEL]

    def __init__(self, latest: Mapping[str, float | None], chosen: str) -> None:
        super().__init__()
        self._list = _MetricList(latest, chosen)

    def compose(self) -> ComposeResult:
        footer_keys = (replace(actions.GO, description="chart it"), keys.CANCEL)
        yield self.frame("Chart a metric", self._list, footer_keys=footer_keys)

    def action_go(self) -> None:
        self.dismiss(self._list.selected)
