"""Turns one run's history into the curves, marks and flags of a chart."""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from gputui.engine.client import History, Run, View
from gputui.engine.events import Decision
from gputui.engine.runs.milestones import MilestoneKind
from gputui.engine.runs.tower_history import TowerHistory
from gputui.tui.charts.metrics import Metric, for_run
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Mark
from gputui.tui.plot.x_range import StepConverter, Unit
from gputui.tui.theme import SERIES
from gputui.tui.widgets.indicators import DIMMED_STYLE, GUARD, PARENT_STYLE, REJECTED, VALID

FLAGS: dict[MilestoneKind, tuple[str, str, str]] = {
    "resize": ("T", "bold $accent", "towers"),
    "restart": ("R", "bold $text", "restart"),
    "rejection": (REJECTED, "bold $bad", "rejected"),
    "guard": (GUARD, "bold $bad", "guard"),
    "warning": ("!", "bold $warning", "spike"),
    "lr": ("L", "bold $warning", "rate"),
}
"""The symbol, style and legend word for each kind of milestone."""

MAX_CURVES = 48
"""More curves than this would fill a chart, and make it slow to draw."""

_TOWER_BADGES = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass(frozen=True)
class RunTag:
    """The letter and the colour that identify a run in a comparison."""

    slot: int | None
    """None for a run that is drawn in grey, since there are only so many colours."""

    @property
    def letter(self) -> str:
        return "" if self.slot is None else chr(ord("A") + self.slot)

    @property
    def style(self) -> str:
        return DIMMED_STYLE if self.slot is None else f"${SERIES[self.slot]}"


@dataclass
class ChartedRun:
    """A run on a chart.

    Its curves are NumPy views of the history's arrays. Do not keep them: an array cannot grow while
    a view of it exists.
    """

    run: Run
    tag: RunTag | None = None
    """Set when the run is one of several."""
    view: View | None = None
    towers: TowerHistory | None = None
    read_error: str = ""
    """Why the run can no longer be read, if it cannot."""

    @property
    def history(self) -> History:
        return self.view.history if self.view else History()

    @property
    def dimmed(self) -> bool:
        return self.tag is not None and self.tag.slot is None

    @property
    def parent(self) -> "ChartedRun | None":
        """What a fork has from its parent. A comparison leaves that out, as it has no letter."""
        if self.tag or not (self.view and self.view.parent):
            return None
        return ChartedRun(self.run, view=View(self.view.status, self.view.parent))

    def has_unit(self, unit: Unit) -> bool:
        """Whether the run's steps can be converted to this unit."""
        totals = self.history.tokens if unit == "tokens" else self.history.seconds
        return unit == "step" or (bool(totals) and totals[-1] > 0)

    def converter(self, unit: Unit) -> StepConverter:
        history = self.history
        if unit == "step" or not self.has_unit(unit):
            return StepConverter()
        totals = history.tokens if unit == "tokens" else history.seconds
        return StepConverter(np.asarray(history.steps), np.asarray(totals))

    def curves(self, metric: Metric, unit: Unit, by_tower: bool) -> dict[str, Curve]:
        """Return the metric's curves, by their names in the legend."""
        curves = self._own_curves(metric, unit, by_tower)
        if parent := self.parent:
            for curve in parent.curves(metric, unit, by_tower).values():
                curves["parent"] = replace(curve, style=PARENT_STYLE)
        return curves

    def _own_curves(self, metric: Metric, unit: Unit, by_tower: bool) -> dict[str, Curve]:
        if not self.has_unit(unit):
            return {}
        converter, show_dips = self.converter(unit), not metric.decreasing
        if by_tower and metric.tower_field:
            towers, lines = self.towers or TowerHistory(), {}
            for number, (device, fields) in enumerate(towers.figures.items()):
                if metric.tower_field in fields:
                    steps, values = np.asarray(towers.steps), np.asarray(fields[metric.tower_field])
                    style = RunTag(number % len(SERIES)).style
                    badge = _TOWER_BADGES[number % len(_TOWER_BADGES)]
                    lines[device] = Curve(steps, values, values, style, show_dips, converter, badge)
            return lines
        if points := for_run(metric, self.view).train_points(self.history):
            name, style, (steps, means, peaks) = metric.line_name, "$train", map(np.asarray, points)
        elif rounds := [
            (step, value) for step, value, _ in self.rounds(metric) if value is not None
        ]:
            name, style = "valid", "$good"
            steps, means = map(np.array, zip(*rounds, strict=True))
            peaks = means
        else:
            return {}
        if self.tag:
            curve = Curve(
                steps, means, peaks, self.tag.style, show_dips, converter, self.tag.letter
            )
            return {self.run.name: curve}
        return {name: Curve(steps, means, peaks, style, show_dips, converter)}

    def rounds(self, metric: Metric) -> list[tuple[int, float | None, Decision]]:
        """Return each round's step, value and decision. Only a loss may be None, if non-finite."""
        if not (round_value := for_run(metric, self.view).round_value):
            return []
        return [
            (decision.step, value, decision)
            for decision in self.history.rounds
            if (value := round_value(decision)) is not None or metric.name == "loss"
        ]

    def marks(self, metric: Metric, unit: Unit) -> list[Mark]:
        """Return a mark for each round.

        Rejections go last, so they win where marks share a cell.
        """
        rounds = sorted(self.rounds(metric), key=lambda one: not one[2].accepted)
        if not self.has_unit(unit):
            return []
        xs = self.converter(unit).to_x(np.array([step for step, *_ in rounds])).tolist()
        good, bad = (self.tag.style,) * 2 if self.tag else ("$good", "bold $bad")
        earlier = self.parent.marks(metric, unit) if self.parent else []
        return [replace(mark, style=PARENT_STYLE) for mark in earlier] + [
            Mark(x, value, *((VALID, good) if decision.accepted else (REJECTED, bad)))
            for x, (_, value, decision) in zip(xs, rounds, strict=True)
        ]

    def flags(self, unit: Unit) -> list[tuple[Mark, str]]:
        """Return a flag for each milestone with its description, the most important first."""
        order = get_args(MilestoneKind)
        passed = sorted(self.history.milestones.entries, key=lambda one: order.index(one.kind))
        if not self.has_unit(unit):
            return []
        xs = self.converter(unit).to_x(np.array([one.step for one in passed])).tolist()
        prefix = f"{self.run.name}: " if self.tag else ""
        return [
            (Mark(x, None, symbol, self.tag.style if self.tag else style), prefix + one.text)
            for x, one in zip(xs, passed, strict=True)
            for symbol, style, _ in [FLAGS[one.kind]]
        ]
