"""A chart being explored: the user's choices, and the drawing that follows from them."""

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
from gputui.tui.plot.x_range import Unit, XRange

SMOOTHINGS = (0.0, 0.01, 0.03, 0.08)
"""Shares of the chart's width."""

_UNDRAWN_COLUMNS = 80


class ChartState:
    def __init__(self, subjects: Sequence[ChartedRun]) -> None:
        self.subjects = subjects
        self.metrics: list[Metric] = []
        self.viewport = Viewport(XRange(0, 10))
        self.smoothing = SMOOTHINGS[0]
        self.log_y = False
        self.wants_towers = False
        self.drawing: Drawing | None = None
        self.flags: list[tuple[Mark, str]] = []
        self._chosen = ""
        self._drawn: Hashable = None

    @property
    def metric(self) -> Metric | None:
        chosen = (metric for metric in self.metrics if metric.name == self._chosen)
        return next(chosen, self.metrics[0] if self.metrics else None)

    @property
    def unit(self) -> Unit:
        return self.viewport.whole.unit

    @property
    def by_tower(self) -> bool:
        tower = self.metric and self.metric.tower
        return bool(tower) and (self.wants_towers or tower == "busy")

    @property
    def columns(self) -> int:
        return self.drawing.columns if self.drawing else _UNDRAWN_COLUMNS

    def named_curves(self) -> dict[str, Curve]:
        if not (metric := self.metric):
            return {}
        own = (subject.curves(metric, self.unit, self.by_tower) for subject in self.subjects)
        return {name: curve for curves in own for name, curve in curves.items()}

    def curves(self) -> list[Curve]:
        return list(self.named_curves().values())

    def place(self) -> float | None:
        """Of the cursor, or else of the latest point."""
        if self.viewport.cursor is not None:
            return self.viewport.cursor
        return ends[1] if (ends := points.ends(self.curves())) else None

    def update(self) -> None:
        """The runs have moved on."""
        self.metrics = metrics.of(subject.view for subject in self.subjects if subject.view)
        if len(self.subjects) > 1:
            self.metrics = [metric for metric in self.metrics if metric.tower != "busy"]
        self._measure(self.viewport.whole)
        if self.viewport.cursor is None and (latest := self.place()) is not None:
            self.viewport.reveal(latest)

    def turn(self, direction: int) -> None:
        if metric := self.metric:
            turn = self.metrics.index(metric) + direction
            self._chosen = self.metrics[turn % len(self.metrics)].name

    def smooth(self) -> None:
        self.smoothing = SMOOTHINGS[(SMOOTHINGS.index(self.smoothing) + 1) % len(SMOOTHINGS)]

    def next_unit(self) -> bool:
        """False if there is no other that all the runs count. The view stays on the same steps."""
        trained = [subject for subject in self.subjects if subject.history.steps]
        units = [u for u in get_args(Unit) if u == self.unit or all(s.counts(u) for s in trained)]
        if len(units) < 2 or not trained:
            return False
        viewport, unit = self.viewport, units[(units.index(self.unit) + 1) % len(units)]
        longest = max(trained, key=lambda subject: subject.history.steps[-1])
        places = np.array([viewport.window.low, viewport.window.high, viewport.cursor or 0])
        steps = longest.ruler(self.unit).step(places).round(6)
        low, high, cursor = longest.ruler(unit).place(steps).tolist()
        viewport.cursor = None if viewport.cursor is None else cursor
        self._reframe(replace(viewport.window, low=low, high=high, unit=unit))
        return True

    def toggle_log_x(self) -> None:
        window = self.viewport.window
        self._reframe(replace(window, log=not window.log))

    def seek(self, direction: int) -> bool:
        """To the next spike or flag in the window. False if there is none."""
        if not (drawing := self.drawing):
            return False
        viewport, columns = self.viewport, drawing.columns
        window, flagged = viewport.window, np.array([flag.place for flag, _ in self.flags])
        stops = dict(zip(window.columns(flagged, columns), flagged.tolist(), strict=True))
        middles = window.at((np.arange(columns) + 0.5) / columns)
        for outline in drawing.outlines:
            spikes = np.flatnonzero(outline.striking) // braille.ACROSS
            stops |= {column: float(middles[column]) for column in spikes.tolist()}
        here = -1 if direction > 0 else columns
        if viewport.cursor is not None:
            here = window.columns(np.array([viewport.cursor]), columns)[0]
        before, curves = viewport.cursor, self.curves()
        for column in sorted(stops, reverse=direction < 0):
            if 0 <= column < columns and (column - here) * direction > 0:
                if stops[column] == middles[column]:
                    viewport.settle(curves, stops[column], columns)
                else:
                    viewport.put(stops[column])
                if before is None or ((viewport.cursor or 0) - before) * direction > 0:
                    return True
        viewport.cursor = before
        return False

    def draw(self, width: int, height: int) -> Drawing | None:
        """A move of the cursor draws nothing anew."""
        metric, window = self.metric, self.viewport.window
        seen = [(one.history.seq, one.towers and one.towers.seq) for one in self.subjects]
        choices = (metric and metric.name, window, self.smoothing, self.log_y, self.by_tower)
        if metric and (wanted := (*seen, *choices, width, height)) != self._drawn:
            self.flags = [flag for subject in self.subjects for flag in subject.flags(self.unit)]
            scale = Scale(
                settles=metric.falls and not self.viewport.zoomed,
                landmarks=(0,) if metric.floor else (),
                log=self.log_y,
                finest=1e-5,
            )
            # Among several runs, each one's rounds would bury the lines. `valid loss` has them.
            crowded = len(self.subjects) > 1 and metric.trained(self.subjects[0].history)
            marks = (
                [] if crowded else [m for s in self.subjects for m in s.marks(metric, self.unit)]
            )
            flags = [flag for flag, _ in self.flags]
            wholly = Figure(self.curves(), window, scale, marks, flags, self.smoothing)
            self.drawing, self._drawn = figure.draw(wholly, width, height), wanted
        return self.drawing

    def _reframe(self, window: XRange) -> None:
        viewport = self.viewport
        self._measure(window)
        low = max(window.low, viewport.whole.low)
        viewport.zoomed = (
            replace(window, low=low) if viewport.zoomed and low < window.high else None
        )
        if viewport.cursor is not None:
            viewport.cursor = max(viewport.cursor, viewport.whole.low)

    def _measure(self, like: XRange) -> None:
        """The whole grows in round jumps while a run is live, so that the chart holds still."""
        low, high = math.inf, 0.0
        for subject in self.subjects:
            history, status = subject.history, subject.view and subject.view.status
            if not (status and history.steps and subject.counts(like.unit)):
                continue
            last = max([history.steps[-1], *(one.step for one in history.decisions[-1:])])
            first, end = subject.ruler(like.unit).place(np.array([history.steps[0], last])).tolist()
            if status.live:
                end = step_limit(
                    math.ceil(end), status.total_steps if like.unit == "step" else None
                )
            low, high = min(low, first or 1), max(high, end)
        high = high or 10
        self.viewport.whole = replace(like, low=min(low, high / 10) if like.log else 0, high=high)
