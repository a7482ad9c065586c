"""The screen of all runs."""

import asyncio
from collections import Counter
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Static

from gputui.engine import client
from gputui.tui import keys
from gputui.tui.literal import literal, toast
from gputui.tui.screens.help import Help
from gputui.tui.screens.run import RunScreen
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.run_table import RunTable

_POLL_SECONDS = 1.0


class RunList(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.ON_RUN_LIST]

    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(BRAND, id="summary")
        self._table = RunTable()

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._table
        yield KeyLine(keys.ON_RUN_LIST)

    def on_screen_resume(self) -> None:
        self._poll()

    def on_screen_suspend(self) -> None:
        self.workers.cancel_node(self)

    @work(exclusive=True)
    async def _poll(self) -> None:
        while True:
            runs = await client.list_runs()
            self._table.show(runs)
            counts = Counter(run.state for run in runs)
            tally = " · ".join(f"{count} {state}" for state, count in sorted(counts.items()))
            if (summary := BRAND + literal(tally, "$muted")) != self._summary.content:
                self._summary.update(summary)
            await asyncio.sleep(_POLL_SECONDS)

    async def action_open(self) -> None:
        if selected := self._table.selected:
            try:
                run = await client.open_run(selected.name)
            except client.GputuiError as error:
                toast(self.app, str(error), "error")
            else:
                if self.is_active:  # a second press may have been on its way
                    self.app.push_screen(RunScreen(run))

    async def on_run_table_chosen(self) -> None:
        await self.action_open()

    def action_help(self) -> None:
        self.app.push_screen(Help(keys.ON_RUN_LIST))
