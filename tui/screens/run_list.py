"""The screen that lists all runs."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from textual import work
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.screen import Screen
from textual.widgets import Input, Static

from gputui.engine import client
from gputui.engine.client.run_list import RunListReader
from gputui.engine.client.varied_settings import VariedSettingsReader
from gputui.engine.files import text_to_path
from gputui.engine.runs.listed_settings import Settings
from gputui.engine.text import printable
from gputui.tui import keys
from gputui.tui.keys import run_list
from gputui.tui.keys.contexts import is_displaced
from gputui.tui.listing import offers
from gputui.tui.listing.rows import Row, RowBuilder
from gputui.tui.listing.selection import Listing, RunSelection
from gputui.tui.run_traits import require_known_task
from gputui.tui.screens import run_list_dialogs as dialogs
from gputui.tui.screens.chart import ChartScreen
from gputui.tui.screens.compare import CompareScreen
from gputui.tui.screens.form import error_message
from gputui.tui.screens.logs import LogScreen
from gputui.tui.screens.run import RunScreen
from gputui.tui.text import safe_text, toast
from gputui.tui.widgets.fields import TextField
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.run_preview import RunPreview
from gputui.tui.widgets.run_table import RunTable

_POLL_SECONDS = 1.0
_MIN_HEIGHT_FOR_PREVIEW = 20
_MIN_WIDTH_FOR_PREVIEW = 60
_WHILE_TYPING = (replace(keys.SUBMIT, description="keep"), replace(run_list.CLEAR, show=True))


class RunListScreen(Screen[None]):
    """Polls the runs and lists them, with keys to arrange them and to act on one or on many."""

    BINDINGS: ClassVar[list[BindingType]] = [*run_list.ALL]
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
        self._settings_reader = VariedSettingsReader()
        self._row_builder = RowBuilder()
        self._settings: dict[str, Settings] = {}
        self._rows: list[Row] | None = None
        self._listing = Listing([], [], [])
        self._marked: list[Row] = []
        self._selection = RunSelection()
        self._table = RunTable(self._selection.marks)
        self._preview = RunPreview()
        self._preview.display = False
        self._wants_preview = True
        self._footer = KeyLine(offers.footer_keys(None, [], self._listing))

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._table
        yield self._preview
        yield self._footer

    def select(self, run: client.Run) -> None:
        """Put the cursor on a run, for when the user comes back from its screen."""
        self._table.select(printable(run.name))

    def on_screen_resume(self) -> None:
        self._poll()

    def on_screen_suspend(self) -> None:
        self.workers.cancel_group(self, "poll")
        self._preview.stop_following()

    @work(exclusive=True, group="poll")
    async def _poll(self) -> None:
        while True:
            runs = await self._list_reader.read()
            sweeps = await self._list_reader.read_sweeps()
            if self._rows is None:  # the settings take longer to read, so paint the list first
                self._take(runs, sweeps)
                await self.wait_for_refresh()
            self._settings = await self._settings_reader.read(runs)
            self._take(runs, sweeps)
            await asyncio.sleep(_POLL_SECONDS)

    def _take(self, runs: Sequence[client.Status], sweeps: Sequence[client.SweepStatus]) -> None:
        rows = self._row_builder.build(runs, sweeps, self._settings)
        if rows != self._rows:
            self._rows, self._listing = rows, self._selection.arrange(rows)
        self._show()
        counts = Counter(run.state for run in runs)
        tally = " · ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
        if (summary := BRAND + safe_text(tally, "$muted")) != self._summary.content:
            self._summary.update(summary)

    def _arrange(self) -> None:
        self._listing = self._selection.arrange(self._rows or [])
        self._show()

    def _show(self) -> None:
        if (rows := self._rows) is not None:
            self._marked = self._selection.marked(rows)
            self._table.show(self._listing, filtered=bool(rows))
            self._table.set_caption(safe_text(self._selection.caption(rows, self._listing)))
            self._show_selected()

    def _show_selected(self) -> None:
        row, (width, height) = self._table.selected, self.size
        has_room = height >= _MIN_HEIGHT_FOR_PREVIEW and width >= _MIN_WIDTH_FOR_PREVIEW
        self._preview.display = bool(row and has_room and self._wants_preview)
        if row and self._preview.display and self.is_active:
            self._preview.show(row, self._listing.settings)
        else:
            self._preview.stop_following()
        if not self.query(Input):
            self._footer.show(offers.footer_keys(row, self._marked, self._listing))

    def on_cursor_list_moved(self) -> None:
        self._show_selected()

    def on_resize(self) -> None:
        self._show_selected()

    @property
    def _targets(self) -> list[Row]:
        """The rows that an action applies to: those that are marked, or else the selected one."""
        return self._marked or list(filter(None, [self._table.selected]))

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
        if not (row := self._table.selected):
            return
        if row.sweep:
            await self._open_sweep(row.sweep.name)
        elif runs := await self._open(row.status.folder):
            self.app.push_screen(RunScreen(*runs))

    async def _open_sweep(self, name: str) -> None:
        from gputui.tui.screens.sweep import SweepScreen  # not needed for the first frame

        try:
            sweep = await client.open_sweep(name)
        except client.GputuiError as error:
            toast(self.app, str(error), "error")
            return
        if self.is_active:
            self.app.push_screen(SweepScreen(sweep))

    async def on_cursor_list_chosen(self) -> None:
        await self.action_open()

    async def action_logs(self) -> None:
        if (row := self._table.selected) and row.sweep:
            toast(self.app, "a sweep's logs are those of its trials: select one of them")
        elif row and (runs := await self._open(row.status.folder)):
            self.app.push_screen(LogScreen(*runs))

    def action_mark(self) -> None:
        if row := self._table.selected:
            self._selection.toggle(row.status)
            self._show()

    def action_mark_all(self) -> None:
        self._selection.toggle_all(self._listing.rows)
        self._show()

    async def action_compare(self) -> None:
        """Compare the marked runs. A single marked run is compared with the selected one."""
        selected = self._table.selected
        is_one_run = len(self._marked) == 1 and not self._marked[0].sweep
        if is_one_run and selected and selected not in self._marked:
            self.action_mark()
        rows = [one for row in self._targets for one in (row.trials if row.sweep else [row])]
        folders = [row.status.folder for row in rows]
        sweep = self._targets[0].sweep if len(self._targets) == 1 else None
        if len(runs := await self._open(*folders)) == 1:
            self.app.push_screen(ChartScreen(*runs))
        elif runs:
            tags = list(map(self._selection.marks.get, folders))
            self.app.push_screen(CompareScreen(runs, tags, sweep))

    def action_stop_marked(self) -> None:
        if any(row.status.live for row in self._targets):
            self._act(dialogs.stop)
        elif self._targets:
            toast(self.app, f"nothing to stop: {dialogs.counted(self._targets)} ended already")

    def action_delete(self) -> None:
        if any(not row.status.live for row in self._targets):
            self._act(dialogs.delete)
        elif self._targets:
            toast(self.app, f"stop {dialogs.counted(self._targets)} first", "warning")

    @work(group="action")
    async def _act(self, action: Callable[[App[None], Sequence[Row]], Awaitable[None]]) -> None:
        try:
            await action(self.app, self._targets)
        except (client.GputuiError, OSError) as error:
            toast(self.app, error_message(error), "error")

    def action_tag(self) -> None:
        if self._targets:
            self.app.push_screen(dialogs.TagDialog(self._targets))

    def action_rename(self) -> None:
        if not (row := self._table.selected):
            return
        if obstacle := offers.rename_obstacle(row):
            toast(self.app, f"cannot rename {row.status.name}: {obstacle}", "warning")
        else:
            self.app.push_screen(dialogs.RenameDialog(row), self._select_renamed)

    def _select_renamed(self, name: str | None) -> None:
        if name:
            self._table.select(name)

    def action_unfold(self) -> None:
        if (row := self._table.selected) and row.sweep:
            self._selection.unfolded.add(row.status.name)
            self._arrange()

    def action_fold(self) -> None:
        if row := self._table.selected:
            self._selection.unfolded.discard(row.status.sweep or row.status.name)
            self._arrange()

    def action_preview(self) -> None:
        self._wants_preview = not self._wants_preview
        self._show_selected()

    def action_order(self) -> None:
        self._selection.next_order(self._listing)
        self._arrange()

    def action_reverse_order(self) -> None:
        self._selection.reverse = not self._selection.reverse
        self._arrange()

    async def action_filter(self) -> None:
        hint = "words of a name, state, task, model or device, or tag:TAG"
        field = TextField(hint, value=self._selection.words)
        field.id = "filter"
        # The field's message would come a frame later than this does.
        self.watch(field, "value", self._filter_by, init=False)
        await self.mount(field, before=self._footer)
        self.set_focus(field)
        self._footer.show(_WHILE_TYPING)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == run_list.FILTER.action:
            return not self.query(Input)
        return not is_displaced(action)

    def _filter_by(self, words: str) -> None:
        self._selection.words = words
        self._arrange()

    async def on_input_submitted(self) -> None:
        self.set_focus(self._table)
        await self.query(Input).remove()
        self._show_selected()

    async def action_clear_filter(self) -> None:
        if not (self._selection.words or self.query(Input)):
            self._selection.marks.clear()
        await self.on_input_submitted()
        self._selection.words = ""
        self._arrange()
