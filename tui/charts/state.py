"""The state of a full-screen chart: the user's choices, and the drawing that results from them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from gputui.tui.charts import metrics, points
from gputui.tui.charts.charted_run import ChartedRun
from gputui.tui.charts.metrics import Metric
from gputui.tui.charts.viewport import Viewport
from gputui.tui.plot import braille, figure
from gputui.tui.plot.axes import step_limit
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Drawing, Figure, Mark, Scale
from gputui.tui.plot.x_range import RunUnit, Unit, XRange

SMOOTHINGS = (0.0, 0.01, 0.03, 0.08)
"""The widths of smoothing that the user cycles through, as fractions of the chart's width."""

_DEFAULT_COLUMNS = 80


class ChartState:
    """Holds the chosen metric, axes, zoom and smoothing, and caches the drawing."""

    def __init__(self, runs: Sequence[ChartedRun]) -> None:
        self.runs = runs
        self.metrics: list[Metric] = []
        self.viewport = Viewport(XRange(0, 10))
        self.smoothing = SMOOTHINGS[0]
        self.log_y = False
        self.show_towers = False
        self.drawing: Drawing | None = None
        self.flags: list[tuple[Mark, str]] = []
        self.compared_metric = ""
        """The metric that a comparison shows until the user chooses another."""
        self.end_range: tuple[float, float] | None = None
        """The values at which that metric's curves end."""
        self._metric_name = ""
        self._drawing_key: Hashable = None

    @property
    def metric(self) -> Metric | None:
        chosen = (metric for metric in self.metrics if metric.name == self._metric_name)
        return next(chosen, self.metrics[0] if self.metrics else None)

    @property
    def unit(self) -> Unit:
        return self.viewport.full_range.unit

    @property
    def by_tower(self) -> bool:
        tower_field = self.metric and self.metric.tower_field
        return bool(tower_field) and (self.show_towers or tower_field == "busy")

    @property
    def columns(self) -> int:
        return self.drawing.columns if self.drawing else _DEFAULT_COLUMNS

    def named_curves(self) -> dict[str, Curve]:
        if not (metric := self.metric):
            return {}
        per_run = (run.curves(metric, self.unit, self.by_tower) for run in self.runs)
        return {name: curve for curves in per_run for name, curve in curves.items()}

    def curves(self) -> list[Curve]:
        return list(self.named_curves().values())

    def cursor_or_latest(self) -> float | None:
        """Return the x of the cursor, or of the latest point if there is no cursor."""
        if self.viewport.cursor is not None:
            return self.viewport.cursor
        return ends[1] if (ends := points.ends(self.curves())) else None

    def update(self) -> None:
        """Take in the runs' new data."""
        self.metrics = metrics.available(run.view for run in self.runs if run.view)
        if len(self.runs) > 1:
            self.metrics = [metric for metric in self.metrics if metric.tower_field != "busy"]
        self.metrics.sort(key=lambda metric: metric.name != self.compared_metric)
        self._update_full_range(self.viewport.full_range)
        if self.viewport.cursor is None and (latest := self.cursor_or_latest()) is not None:
            self.viewport.reveal(latest)

    def cycle_metric(self, direction: int) -> None:
        if metric := self.metric:
            index = self.metrics.index(metric) + direction
            self._metric_name = self.metrics[index % len(self.metrics)].name

    def smooth(self) -> None:
        """Switch to the next width of smoothing."""
        self.smoothing = SMOOTHINGS[(SMOOTHINGS.index(self.smoothing) + 1) % len(SMOOTHINGS)]

    def next_unit(self) -> bool:
        """Switch the x axis to the next unit, keeping the same steps in view.

        Returns False if the runs have no other unit in common.
        """
        started = [run for run in self.runs if run.history.steps]
        units = [
            u for u in get_args(RunUnit) if u == self.unit or all(r.has_unit(u) for r in started)
        ]
        if len(units) < 2 or not started:
            return False
        viewport, unit = self.viewport, units[(units.index(self.unit) + 1) % len(units)]
        longest = max(started, key=lambda run: run.history.steps[-1])
        xs = np.array([viewport.x_range.low, viewport.x_range.high, viewport.cursor or 0])
        steps = longest.converter(self.unit).to_steps(xs).round(6)
        low, high, cursor = longest.converter(unit).to_x(steps).tolist()
        viewport.cursor = None if viewport.cursor is None else cursor
        self._change_axis(replace(viewport.x_range, low=low, high=high, unit=unit))
        return True

    def toggle_log_x(self) -> None:
        x_range = self.viewport.x_range
        self._change_axis(replace(x_range, log=not x_range.log))

    def seek(self, direction: int) -> bool:
        """Move the cursor to the next spike or flag in view. Returns False if there is none."""
        if not (drawing := self.drawing):
            return False
        viewport, columns = self.viewport, drawing.columns
        x_range, flagged = viewport.x_range, np.array([flag.x for flag, _ in self.flags])
        stops = dict(zip(x_range.columns(flagged, columns), flagged.tolist(), strict=True))
        centres = x_range.at((np.arange(columns) + 0.5) / columns)
        for outline in drawing.outlines:
            spikes = np.flatnonzero(outline.spikes) // braille.ACROSS
            stops |= {column: float(centres[column]) for column in spikes.tolist()}
        start_column = -1 if direction > 0 else columns
        if viewport.cursor is not None:
            start_column = x_range.columns(np.array([viewport.cursor]), columns)[0]
        before, curves = viewport.cursor, self.curves()
        for column in sorted(stops, reverse=direction < 0):
            if 0 <= column < columns and (column - start_column) * direction > 0:
                if stops[column] == centres[column]:
                    viewport.snap_cursor(curves, stops[column], columns)
                else:
                    viewport.put(stops[column])
                if before is None or ((viewport.cursor or 0) - before) * direction > 0:
                    return True
        viewport.cursor = before
        return False

    def draw(self, width: int, height: int) -> Drawing | None:
        """Return the drawing, which is cached. Moving the cursor does not invalidate it."""
        metric, x_range = self.metric, self.viewport.x_range
        versions = [(run.history.seq, run.towers and run.towers.seq, run.tag) for run in self.runs]
        choices = (metric and metric.name, x_range, self.smoothing, self.log_y, self.by_tower)
        if metric and (key := (*versions, *choices, width, height)) != self._drawing_key:
            prominent = [run for run in self.runs if not run.dimmed]
            self.flags = [flag for run in prominent for flag in run.flags(self.unit)]
            whole = not (self.viewport.zoomed or self.log_y)
            span = self.end_range if whole and metric.name == self.compared_metric else None
            scale = Scale(
                fit_plateau=metric.decreasing and not self.viewport.zoomed,
                must_include=(0,) if metric.from_zero else (),
                span=span,
                log=self.log_y,
                min_span=1e-5,
            )
            # With several runs, round marks would bury the lines. `valid loss` shows them.
            first = self.runs[0]
            train_points = metrics.for_run(metric, first.view).train_points
            crowded = len(self.runs) > 1 and train_points(first.history)
            marks = (
                [] if crowded else [m for run in prominent for m in run.marks(metric, self.unit)]
            )
            if span:  # every run starts off the scale, which needs no arrow
                marks = [m for m in marks if m.value is None or span[0] <= m.value <= span[1]]
            flags = [flag for flag, _ in self.flags]
            chart = Figure(self.curves(), x_range, scale, marks, flags, self.smoothing)
            self.drawing, self._drawing_key = figure.draw(chart, width, height), key
        return self.drawing

    def _change_axis(self, x_range: XRange) -> None:
        viewport = self.viewport
        self._update_full_range(x_range)
        low = max(x_range.low, viewport.full_range.low)
        viewport.zoomed = (
            replace(x_range, low=low) if viewport.zoomed and low < x_range.high else None
        )
        if viewport.cursor is not None:
            viewport.cursor = max(viewport.cursor, viewport.full_range.low)

    def _update_full_range(self, template: XRange) -> None:
        """Fit the full range to the runs.

        For a live run it grows in jumps, to hold the chart still.
        """
        low, high = math.inf, 0.0
        for run in (*self.runs, *(run.parent for run in self.runs if run.parent)):
            history, status = run.history, run.view and run.view.status
            has_values = history.steps or history.metrics or metrics.last_step(history)
            if not (status and has_values and run.has_unit(template.unit)):
                continue
            ends = [history.steps[0] if history.steps else 0, metrics.last_step(history)]
            first, end = run.converter(template.unit).to_x(np.array(ends)).tolist()
            if status.live:
                end = step_limit(
                    math.ceil(end), status.total_steps if template.unit == "step" else None
                )
            low, high = min(low, first or 1), max(high, end)
        high = high or 10
        self.viewport.full_range = replace(
            template, low=min(low, high / 10) if template.log else 0, high=high
        )
