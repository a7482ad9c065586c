"""Several runs on one chart, above the settings in which they differ."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual import work
from textual.binding import BindingType
from textual.widget import Widget

from gputui.engine.client import GputuiError, Run
from gputui.engine.config.keys import Values, flatten
from gputui.tui import keys
from gputui.tui.charts.charted_run import ChartedRun, RunTag
from gputui.tui.keys import charts
from gputui.tui.screens.chart import BaseChartScreen
from gputui.tui.widgets.config_diff import ConfigDiff


class CompareScreen(BaseChartScreen):
    BINDINGS: ClassVar[list[BindingType]] = [*charts.ON_COMPARISON, *keys.MOVES[:2]]

    def __init__(self, runs: Mapping[RunTag, Run]) -> None:
        super().__init__([ChartedRun(run, tag) for tag, run in runs.items()], charts.ON_COMPARISON)
        self._differences = ConfigDiff()
        self._logged: list[int] = []

    def beneath(self) -> list[Widget]:
        return [self._differences]

    def redraw(self) -> None:
        super().redraw()
        subjects = self._seen.subjects
        # Settings change only by a command, whose answer is in the log.
        logged = [one.history.log[-1].seq if one.history.log else 0 for one in subjects]
        if logged != self._logged and all(one.view or one.lost for one in subjects):
            self._logged = logged
            self._read_settings(subjects)

    @work(exclusive=True, group="settings")
    async def _read_settings(self, subjects: Sequence[ChartedRun]) -> None:
        found: list[tuple[ChartedRun, Values]] = []
        for subject in subjects:
            with contextlib.suppress(GputuiError, OSError):  # the header says so
                found.append((subject, flatten(await subject.run.config())))
        self._differences.show(found)

    def action_move(self, lines: int) -> None:
        self._differences.action_move(lines)
