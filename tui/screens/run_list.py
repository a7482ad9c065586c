"""The screen that lists all runs."""

import asyncio
from collections import Counter
from dataclasses import replace
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Input, Static

from gputui.engine import client
from gputui.engine.client.run_list import RunListReader
from gputui.engine.files import text_to_path
from gputui.engine.text import printable
from gputui.tui import keys
from gputui.tui.charts.run_selection import MAX_MARKS, RunSelection
from gputui.tui.keys import charts, logs
from gputui.tui.run_traits import require_known_task
from gputui.tui.screens.chart import ChartScreen
from gputui.tui.screens.compare import CompareScreen
from gputui.tui.screens.logs import LogScreen
from gputui.tui.screens.run import RunScreen
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.run_table import RunTable

_POLL_SECONDS = 1.0
_FOOTER_KEYS = (
    keys.OPEN,
    *charts.ARRANGE_LIST,
    keys.NEW,
    keys.GPUS,
    logs.OPEN,
    keys.HELP,
    keys.LEAVE,
)
_WHILE_TYPING = (replace(keys.SUBMIT, description="keep"), replace(charts.CLEAR, show=True))


class RunListScreen(Screen[None]):
    """Polls the runs and lists them, with keys to open, sort, filter, mark and compare them."""

    BINDINGS: ClassVar[list[BindingType]] = [*keys.ON_RUN_LIST, *charts.ARRANGE_LIST, logs.OPEN]
    AUTO_FOCUS = "RunTable"
    DEFAULT_CSS = """
    RunListScreen { overflow: hidden; }
    RunListScreen #filter {
        margin: 0 1;
        padding: 0 1;
        background: $surface;
        background-tint: $surface 0%;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(BRAND, id="summary")
        self._list_reader = RunListReader()
        self._runs: list[client.Status] | None = None
        self._selection = RunSelection()
        self._table = RunTable(self._selection.marks)
        self._footer = KeyLine(_FOOTER_KEYS)

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._table
        yield self._footer

    def select(self, run: client.Run) -> None:
        """Put the cursor on a run, for when the user comes back from its screen."""
        self._table.select(printable(run.name))

    def on_screen_resume(self) -> None:
        self._poll()

    def on_screen_suspend(self) -> None:
        self.workers.cancel_node(self)

    @work(exclusive=True)
    async def _poll(self) -> None:
        while True:
            self._runs = runs = await self._list_reader.read()
            for gone in self._selection.marks.keys() - {run.folder for run in runs}:
                del self._selection.marks[gone]
            self._show()
            counts = Counter(run.state for run in runs)
            tally = " · ".join(f"{count} {state}" for state, count in sorted(counts.items()))
            if (summary := BRAND + safe_text(tally, "$muted")) != self._summary.content:
                self._summary.update(summary)
            await asyncio.sleep(_POLL_SECONDS)

    def _show(self) -> None:
        if (runs := self._runs) is None:
            return
        selection = self._selection
        listed = selection.arrange(runs)
        self._table.show(listed, filtered=bool(runs))
        notes = []
        if selection.words:
            notes.append(f"{len(listed)} of {len(runs)} match “{selection.words}”")
        if selection.marks:
            notes.append(f"{len(selection.marks)} marked")
        if selection.reverse:
            notes.append(f"by {selection.order}, reversed")
        elif selection.order != "age":
            notes.append(f"by {selection.order}")
        self._table.set_caption(safe_text(" · ".join(notes)))

    async def _open(self, *folders: str) -> list[client.Run]:
        """Open the runs. Returns none if any fails, or if an earlier press has opened a screen."""
        try:
            runs = [await client.open_run(text_to_path(folder)) for folder in folders]
            for run in runs:
                await require_known_task(run)
        except client.GputuiError as error:
            toast(self.app, str(error), "error")
            return []
        return runs if self.is_active else []

    async def action_open(self) -> None:
        if (selected := self._table.selected) and (runs := await self._open(selected.folder)):
            self.app.push_screen(RunScreen(*runs))

    async def on_run_table_chosen(self) -> None:
        await self.action_open()

    async def action_logs(self) -> None:
        if (selected := self._table.selected) and (runs := await self._open(selected.folder)):
            self.app.push_screen(LogScreen(*runs))

    def action_mark(self) -> None:
        if selected := self._table.selected:
            if self._selection.toggle(selected):
                self._show()
            else:
                toast(self.app, f"up to {MAX_MARKS} runs can be compared: unmark one first")

    async def action_compare(self) -> None:
        """Compare the marked runs. A single marked run is compared with the selected one."""
        marks, selected = self._selection.marks, self._table.selected
        if len(marks) == 1 and selected and selected.folder not in marks:
            self.action_mark()
        tags = dict(marks)
        if len(tags) > 1:
            if runs := await self._open(*tags):
                self.app.push_screen(CompareScreen(runs, list(tags.values())))
        elif selected and (runs := await self._open(selected.folder)):
            self.app.push_screen(ChartScreen(*runs))

    def action_order(self) -> None:
        self._selection.next_order()
        self._show()

    def action_reverse_order(self) -> None:
        self._selection.reverse = not self._selection.reverse
        self._show()

    async def action_filter(self) -> None:
        hint = "words of a name, state, task, model or device"
        field = Input(self._selection.words, hint, compact=True, id="filter")
        await self.mount(field, before=self._footer)
        self.set_focus(field)
        self._footer.show(_WHILE_TYPING)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != charts.FILTER.action or not self.query(Input)

    def on_input_changed(self, event: Input.Changed) -> None:
        # Use the field's value: writing back the event's older one would cause an endless loop of
        # changes.
        field = event.input
        self._selection.words = field.value = printable(field.value)  # a paste may hold anything
        self._show()

    async def on_input_submitted(self) -> None:
        self.set_focus(self._table)
        self._footer.show(_FOOTER_KEYS)
        await self.query(Input).remove()

    async def action_clear_filter(self) -> None:
        if not (self._selection.words or self.query(Input)):
            self._selection.marks.clear()
        await self.on_input_submitted()
        self._selection.words = ""
        self._show()
