"""The screen that compares runs."""

import asyncio
from collections.abc import Sequence
from itertools import zip_longest
from typing import ClassVar

from textual.binding import BindingType
from textual.content import Content
from textual.widget import Widget

from gputui.engine.client import Run, SweepStatus, View
from gputui.engine.client.compared_runs import ComparedRunsReader
from gputui.engine.client.compared_trials import compare_by_objective
from gputui.engine.comparison import curves
from gputui.engine.comparison.description import Comparison
from gputui.tui import formats, keys
from gputui.tui.charts import readout
from gputui.tui.charts.charted_run import MAX_CURVES, ChartedRun, RunTag
from gputui.tui.keys import charts
from gputui.tui.screens.chart import BaseChartScreen
from gputui.tui.theme import SERIES
from gputui.tui.widgets.comparison_table import ComparisonTable

_POLL_SECONDS = 0.5


class CompareScreen(BaseChartScreen):
    """Shows several runs on one chart, above their results and the settings in which they differ.

    It takes any number of runs. `tags` has the letter that each is already known by. Unless all
    have one, the best runs get the letters, and the others are dimmed. If the runs are the
    trials of a `sweep`, they are compared by its objective.
    """

    BINDINGS: ClassVar[list[BindingType]] = [*charts.ON_COMPARISON, *keys.MOVES[:2]]

    def __init__(
        self,
        runs: Sequence[Run],
        tags: Sequence[RunTag | None] = (),
        sweep: SweepStatus | None = None,
    ) -> None:
        self._runs = [ChartedRun(run, tag or RunTag(None)) for run, tag in zip_longest(runs, tags)]
        super().__init__(self._runs[:MAX_CURVES], charts.ON_COMPARISON)
        self._ranks_give_tags = any(charted.dimmed for charted in self._runs)
        self._header.heading = f"{len(runs):,} runs"
        self._sweep = sweep
        self._table = ComparisonTable()
        self._in_table: list[ChartedRun] = []

    def extra_widgets(self) -> list[Widget]:
        return [self._table]

    async def follow(self) -> None:
        reader, shown = ComparedRunsReader(), None
        while True:
            whole = await reader.read([charted.run for charted in self._runs], _POLL_SECONDS)
            if reader.changes != shown:
                shown = reader.changes
                self._compare(reader)
                self._updated.set()
            await asyncio.sleep(_POLL_SECONDS if whole else 0)

    def _compare(self, reader: ComparedRunsReader) -> None:
        for charted in self._runs:
            if known := reader.runs.get(charted.run.folder):
                charted.view = View(known.status, known.history)
            failed = charted.run.folder in reader.errors
            charted.read_error = f"{charted.run.name} can no longer be read" if failed else ""
        read = [charted for charted in self._runs if charted.view]
        if not read:
            return
        comparison = self._comparison(reader, read)
        if self._ranks_give_tags:
            read = [read[index] for index in comparison.ranking]
            comparison = self._comparison(reader, read)
            for place, charted in enumerate(read):
                charted.tag = RunTag(place if place < len(SERIES) else None)
            self._state.runs = read[:MAX_CURVES][::-1]  # later curves cover earlier ones
        self._in_table = read
        self._table.compare(comparison, [charted.tag for charted in read if charted.tag])
        self._header.heading = _heading(comparison, len(self._runs))
        if comparison.metric != curves.TRAINING_LOSS:  # a noisy curve's last point says little
            self._state.compared_metric = formats.metric_title(comparison.metric)
            self._state.end_range = comparison.end_range

    def _comparison(self, reader: ComparedRunsReader, read: Sequence[ChartedRun]) -> Comparison:
        runs = [reader.runs[charted.run.folder] for charted in read]
        return compare_by_objective(self._sweep, runs) if self._sweep else Comparison(runs)

    def redraw(self) -> None:
        super().redraw()
        state = self._state
        values = state.metric and readout.line_values(state, state.metric, state.named_curves())
        self._table.show_charted(
            "latest" if state.viewport.cursor is None else "at the cursor",
            [(values or {}).get(charted.run.name, Content()) for charted in self._in_table],
        )

    def action_move(self, lines: int) -> None:
        self._table.action_move(lines)


def _heading(comparison: Comparison, total: int) -> str:
    read = len(comparison.runs)
    parts = [f"{total:,} runs" if read == total else f"{read:,} of {total:,} runs read"]
    parts += [comparison.shared_name, f"the best {MAX_CURVES} are charted" * (read > MAX_CURVES)]
    return " · ".join(filter(None, parts))
