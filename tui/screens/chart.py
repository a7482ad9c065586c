"""A chart on a screen of its own, to zoom into and read from."""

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
from gputui.engine.runs.history_reader import Fold
from gputui.engine.runs.tower_history import TowerHistory
from gputui.tui import keys
from gputui.tui.charts.charted_run import ChartedRun
from gputui.tui.charts.state import ChartState
from gputui.tui.keys import charts
from gputui.tui.screens.batch import BatchDialog
from gputui.tui.screens.deferred_paint import DeferredPaintScreen
from gputui.tui.text import toast
from gputui.tui.widgets.footer import KeyLine
from gputui.tui.widgets.full_chart import ChartHeader, Plot, Readout

_ZOOM = 2.0
_FRAME_SECONDS = 0.45
_TOWER_SECONDS = 0.5


class BaseChartScreen(DeferredPaintScreen[None]):
    """What one run's chart and a comparison share."""

    def __init__(self, subjects: Sequence[ChartedRun], offered: Sequence[Binding]) -> None:
        super().__init__()
        self._seen = seen = ChartState(subjects)
        self._plot = Plot(seen)
        self._parts = (ChartHeader(seen), self._plot, Readout(seen))
        self._offered = (*offered, keys.HELP, keys.LEAVE)
        self._news = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield from self._parts
        yield from self.beneath()
        yield KeyLine(self._offered)

    def beneath(self) -> list[Widget]:
        return []

    def on_mount(self) -> None:
        for subject in self._seen.subjects:
            self._follow(subject)
        self._keep_up()

    @work
    async def _follow(self, subject: ChartedRun) -> None:
        try:
            async for subject.view in subject.run.watch():  # noqa: B020
                self._news.set()
        except (GputuiError, OSError):
            subject.lost = f"{subject.run.name} can no longer be read"
            self._news.set()

    @work
    async def _keep_up(self) -> None:
        """However many runs have news, it is drawn about twice a second at most."""
        while await self._news.wait():
            self._news.clear()
            self._seen.update()
            self.redraw()
            await asyncio.sleep(_FRAME_SECONDS)

    def redraw(self) -> None:
        for part in self._parts:
            part.redraw()

    def on_plot_pointed(self, event: Plot.Pointed) -> None:
        self._seen.viewport.settle(self._seen.curves(), event.place, self._seen.columns)
        self.redraw()

    def action_next_metric(self) -> None:
        self._seen.turn(1)
        self.redraw()

    def action_previous_metric(self) -> None:
        self._seen.turn(-1)
        self.redraw()

    def action_cursor_left(self) -> None:
        self._seen.viewport.move(self._seen.curves(), -1, self._seen.columns)
        self.redraw()

    def action_cursor_right(self) -> None:
        self._seen.viewport.move(self._seen.curves(), 1, self._seen.columns)
        self.redraw()

    def action_seek(self, direction: int) -> None:
        if not self._seen.seek(direction):
            toast(self.app, f"no spike or mark further {'right' if direction > 0 else 'left'} here")
        self.redraw()

    def action_to_end(self, direction: int) -> None:
        self._seen.viewport.to_end(self._seen.curves(), direction)
        self.redraw()

    def action_zoom_in(self) -> None:
        self._seen.viewport.zoom(self._seen.curves(), _ZOOM)
        self.redraw()

    def action_zoom_out(self) -> None:
        self._seen.viewport.zoom(self._seen.curves(), 1 / _ZOOM)
        self.redraw()

    def action_pan(self, direction: int) -> None:
        self._seen.viewport.pan(self._seen.curves(), direction, self._seen.columns)
        self.redraw()

    def action_whole_run(self) -> None:
        self._seen.viewport.zoomed = self._seen.viewport.cursor = None
        self.redraw()

    def action_smooth(self) -> None:
        self._seen.smooth()
        self.redraw()

    def action_x_axis(self) -> None:
        if not self._seen.next_unit():
            toast(self.app, "there are only steps to chart against: no tokens or times are known")
        self.redraw()

    def action_log_y(self) -> None:
        self._seen.log_y = not self._seen.log_y
        self.redraw()

    def action_log_x(self) -> None:
        self._seen.toggle_log_x()
        self.redraw()

    def action_leave_chart(self) -> None:
        self.app.pop_screen()


class ChartScreen(BaseChartScreen):
    BINDINGS: ClassVar[list[BindingType]] = [*charts.ON_CHART]

    def __init__(self, run: Run) -> None:
        self._subject = ChartedRun(run)
        super().__init__([self._subject], charts.ON_CHART)

    def redraw(self) -> None:
        if self._seen.by_tower and self._subject.towers is None:
            fold = self._subject.run.fold_towers()
            self._subject.towers, self._plot.reading = fold.history, 0.0
            self._read_towers(fold)
        super().redraw()

    @work
    async def _read_towers(self, fold: Fold[TowerHistory]) -> None:
        with contextlib.suppress(OSError):  # the header says so
            while True:
                before = (fold.history.seq, self._plot.reading)
                caught_up = await fold.catch_up(_TOWER_SECONDS)
                self._plot.reading = None if caught_up else fold.done
                if (fold.history.seq, self._plot.reading) != before:
                    self._news.set()
                await asyncio.sleep(_TOWER_SECONDS if caught_up else 0)

    def action_tower_lines(self) -> None:
        seen = self._seen
        if seen.metric and seen.metric.tower in (None, "busy"):
            known = "only" if seen.metric.tower else "not"
            toast(self.app, f"{seen.metric.name} is {known} known tower by tower")
        else:
            seen.wants_towers = not seen.wants_towers
            self.redraw()

    def action_batch(self) -> None:
        if (place := self._seen.place()) is None:
            toast(self.app, "there is no step here to look into")
            return
        step = round(float(self._subject.ruler(self._seen.unit).step(np.array([place]))[0]))
        self.app.push_screen(BatchDialog(self._subject.run, step))
