"""The full-screen chart, with zoom and a cursor."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget

from gputui.engine.client import GputuiError, Run
from gputui.engine.runs.history_reader import HistoryReader
from gputui.engine.runs.tower_history import TowerHistory
from gputui.tui import keys
from gputui.tui.charts.charted_run import ChartedRun
from gputui.tui.charts.metrics import last_step
from gputui.tui.charts.state import ChartState
from gputui.tui.keys import charts
from gputui.tui.run_traits import traits_of
from gputui.tui.screens.batch import BatchDialog
from gputui.tui.screens.deferred_paint import DeferredPaintScreen
from gputui.tui.text import toast
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.full_chart import ChartHeader, Plot, Readout

_ZOOM = 2.0
_FRAME_SECONDS = 0.45
_TOWER_SECONDS = 0.5


class BaseChartScreen(DeferredPaintScreen[None]):
    """The widgets and key actions that the chart of one run and the comparison screen share."""

    def __init__(self, runs: Sequence[ChartedRun], footer_keys: Sequence[Binding]) -> None:
        super().__init__()
        self._state = state = ChartState(runs)
        self._plot = Plot(state)
        self._header = ChartHeader(state)
        self._parts = (self._header, self._plot, Readout(state))
        self._footer_keys = (*footer_keys, keys.HELP, keys.LEAVE)
        self._updated = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield from self._parts
        yield from self.extra_widgets()
        yield KeyLine(self._footer_keys)

    def extra_widgets(self) -> list[Widget]:
        """Return the widgets that go between the chart and the footer."""
        return []

    def on_mount(self) -> None:
        self.run_worker(self.follow())
        self._redraw_on_updates()

    async def follow(self) -> None:
        """Keep the runs' views up to date, and set `_updated` after each change."""
        raise NotImplementedError

    @work
    async def _redraw_on_updates(self) -> None:
        """Redraw when any run has new data, but at most about twice a second."""
        while await self._updated.wait():
            self._updated.clear()
            self._state.update()
            self.redraw()
            await asyncio.sleep(_FRAME_SECONDS)

    def redraw(self) -> None:
        for part in self._parts:
            part.redraw()

    def on_plot_clicked(self, event: Plot.Clicked) -> None:
        self._state.viewport.snap_cursor(self._state.curves(), event.x, self._state.columns)
        self.redraw()

    def action_next_metric(self) -> None:
        self._state.cycle_metric(1)
        self.redraw()

    def action_previous_metric(self) -> None:
        self._state.cycle_metric(-1)
        self.redraw()

    def action_cursor_left(self) -> None:
        self._state.viewport.move(self._state.curves(), -1, self._state.columns)
        self.redraw()

    def action_cursor_right(self) -> None:
        self._state.viewport.move(self._state.curves(), 1, self._state.columns)
        self.redraw()

    def action_seek(self, direction: int) -> None:
        if not self._state.seek(direction):
            toast(self.app, f"no spike or mark further {'right' if direction > 0 else 'left'} here")
        self.redraw()

    def action_to_end(self, direction: int) -> None:
        self._state.viewport.to_end(self._state.curves(), direction)
        self.redraw()

    def action_zoom_in(self) -> None:
        self._state.viewport.zoom(self._state.curves(), _ZOOM)
        self.redraw()

    def action_zoom_out(self) -> None:
        self._state.viewport.zoom(self._state.curves(), 1 / _ZOOM)
        self.redraw()

    def action_pan(self, direction: int) -> None:
        self._state.viewport.pan(self._state.curves(), direction, self._state.columns)
        self.redraw()

    def action_whole_run(self) -> None:
        self._state.viewport.zoomed = self._state.viewport.cursor = None
        self.redraw()

    def action_smooth(self) -> None:
        self._state.smooth()
        self.redraw()

    def action_x_axis(self) -> None:
        if not self._state.next_unit():
            toast(self.app, "there are only steps to chart against: no tokens or times are known")
        self.redraw()

    def action_log_y(self) -> None:
        self._state.log_y = not self._state.log_y
        self.redraw()

    def action_log_x(self) -> None:
        self._state.toggle_log_x()
        self.redraw()

    def action_leave_chart(self) -> None:
        self.app.pop_screen()


class ChartScreen(BaseChartScreen):
    """The chart of one run, which can also show a line for each tower, and a step's batch."""

    BINDINGS: ClassVar[list[BindingType]] = [*charts.ON_CHART]

    def __init__(self, run: Run) -> None:
        self._charted = ChartedRun(run)
        super().__init__([self._charted], charts.ON_CHART)

    async def follow(self) -> None:
        charted = self._charted
        try:
            async for charted.view in charted.run.watch():  # noqa: B020
                self._updated.set()
        except (GputuiError, OSError):
            charted.read_error = f"{charted.run.name} can no longer be read"
            self._updated.set()

    def redraw(self) -> None:
        if self._state.by_tower and self._charted.towers is None:
            reader = self._charted.run.tower_history_reader()
            self._charted.towers, self._plot.load_progress = reader.history, 0.0
            self._read_towers(reader)
        offered = [key for key in self._footer_keys if self.check_action(key.action, ())]
        for footer in self.query(KeyLine):
            footer.show(offered)
        super().redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        view = self._charted.view
        return action != charts.BATCH.action or not (
            view and traits_of(view.status).towers_are_ranks
        )

    @work
    async def _read_towers(self, reader: HistoryReader[TowerHistory]) -> None:
        with contextlib.suppress(OSError):  # the header reports the error
            while True:
                before = (reader.history.seq, self._plot.load_progress)
                caught_up = await reader.catch_up(_TOWER_SECONDS)
                self._plot.load_progress = None if caught_up else reader.fraction_read
                if (reader.history.seq, self._plot.load_progress) != before:
                    self._updated.set()
                await asyncio.sleep(_TOWER_SECONDS if caught_up else 0)

    def action_tower_lines(self) -> None:
        state = self._state
        if state.metric and state.metric.tower_field in (None, "busy"):
            qualifier = "only" if state.metric.tower_field else "not"
            toast(self.app, f"{state.metric.name} is {qualifier} known tower by tower")
        else:
            state.show_towers = not state.show_towers
            self.redraw()

    def action_batch(self) -> None:
        if (x := self._state.cursor_or_latest()) is None:
            toast(self.app, "there is no step here to look into")
            return
        step = round(float(self._charted.converter(self._state.unit).to_steps(np.array([x]))[0]))
        if (parent := self._charted.parent) and step <= last_step(parent.history):
            toast(self.app, f"step {step:,} is from before the fork: look into it in the parent")
            return
        self.app.push_screen(BatchDialog(self._charted.run, step))
