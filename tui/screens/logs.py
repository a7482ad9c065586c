"""The screen that shows and searches what a run has printed."""

import asyncio
from dataclasses import replace
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Input

from gputui.engine.client import GputuiError, Run
from gputui.engine.text import printable
from gputui.tui import keys
from gputui.tui.keys import logs
from gputui.tui.log_buffer import LogBuffer
from gputui.tui.screens.form import error_message
from gputui.tui.text import toast
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import RunHeader
from gputui.tui.widgets.log_view import LogView

_POLL_SECONDS = 0.2
_BUSY_SECONDS = 0.01
"""The pause between two reads of a long log, in which keys are handled."""
_FOLLOW = replace(keys.MOVES[-1], description="follow", show=True)
_FOOTER_KEYS = (*logs.ON_LOGS[:-1], _FOLLOW, logs.BACK, keys.HELP, keys.LEAVE)
_WHILE_TYPING = (replace(keys.SUBMIT, description="find"), replace(logs.BACK, description="cancel"))


class LogScreen(Screen[None]):
    """Shows a run's header over its logs, and handles the keys that search and scroll them."""

    BINDINGS: ClassVar[list[BindingType]] = [*logs.ON_LOGS]
    AUTO_FOCUS = "LogView"
    DEFAULT_CSS = """
    LogScreen Input {
        margin: 0 1;
        padding: 0 1;
        background: $surface;
        background-tint: $surface 0%;
    }
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._buffer = LogBuffer()
        self._header = RunHeader(run.name)
        self._view = LogView(self._buffer)
        self._footer = KeyLine(_FOOTER_KEYS)

    def compose(self) -> ComposeResult:
        yield from (self._header, self._view, self._footer)

    def on_mount(self) -> None:
        self._follow_status()
        self._follow_logs()

    @work
    async def _follow_status(self) -> None:
        try:
            async for view in self._run.watch():
                self._header.show(view)
        except (GputuiError, OSError) as error:
            self._header.show_unreadable(error_message(error))

    @work
    async def _follow_logs(self) -> None:
        reader, clock = self._run.log_reader(), asyncio.get_running_loop().time
        drawn_at, changed = clock(), True
        while True:
            try:
                update = await asyncio.to_thread(reader.read)
            except OSError as error:
                toast(self.app, error_message(error), "error")
                return
            changed |= self._buffer.add(update)
            if changed and (update.caught_up or clock() - drawn_at > _POLL_SECONDS):
                self._view.empty_text = "nothing has been printed"
                self._view.redraw()
                drawn_at, changed = clock(), False
            await asyncio.sleep(_POLL_SECONDS if update.caught_up else _BUSY_SECONDS)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != logs.SEARCH.action or not self.query(Input)

    async def action_search(self) -> None:
        field = Input(self._buffer.query, "text to find", compact=True)
        await self.mount(field, before=self._footer)
        self.set_focus(field)
        self._footer.show(_WHILE_TYPING)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.input.value = printable(event.input.value)  # a paste may hold anything

    async def on_input_submitted(self, event: Input.Submitted) -> None:
        self._view.search(event.value)
        await self._close_field()

    def action_match(self, direction: int) -> None:
        if not self._buffer.query:
            toast(self.app, f"{keys.labels(logs.SEARCH)[0]} starts a search")
        self._view.go_to_match(direction)

    def action_wrap(self) -> None:
        self._view.toggle_wrap()

    def action_shift(self, direction: int) -> None:
        self._view.shift(direction)

    async def action_leave_logs(self) -> None:
        if self.query(Input):
            await self._close_field()
        elif self._buffer.query:
            self._view.search("")
        else:
            self.app.pop_screen()

    async def _close_field(self) -> None:
        self.set_focus(self._view)
        self._footer.show(_FOOTER_KEYS)
        await self.query(Input).remove()
