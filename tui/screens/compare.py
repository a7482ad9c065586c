"""The screen that compares runs."""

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
    """Shows several runs on one chart, above the settings in which they differ."""

    BINDINGS: ClassVar[list[BindingType]] = [*charts.ON_COMPARISON, *keys.MOVES[:2]]

    def __init__(self, runs: Mapping[RunTag, Run]) -> None:
        super().__init__([ChartedRun(run, tag) for tag, run in runs.items()], charts.ON_COMPARISON)
        self._config_diff = ConfigDiff()
        self._last_log_seqs: list[int] = []

    def extra_widgets(self) -> list[Widget]:
        return [self._config_diff]

    def redraw(self) -> None:
        super().redraw()
        runs = self._state.runs
        # Settings change only through a command, and each command's reply is in the log.
        last_log_seqs = [
            charted.history.log[-1].seq if charted.history.log else 0 for charted in runs
        ]
        if last_log_seqs != self._last_log_seqs and all(
            charted.view or charted.read_error for charted in runs
        ):
            self._last_log_seqs = last_log_seqs
            self._read_settings(runs)

    @work(exclusive=True, group="settings")
    async def _read_settings(self, runs: Sequence[ChartedRun]) -> None:
        configs: list[tuple[ChartedRun, Values]] = []
        for charted in runs:
            with contextlib.suppress(GputuiError, OSError):  # the header reports the error
                configs.append((charted, flatten(await charted.run.config())))
        self._config_diff.show(configs)

    def action_move(self, lines: int) -> None:
        self._config_diff.action_move(lines)
