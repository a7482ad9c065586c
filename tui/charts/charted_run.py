"""A run on a chart: its lines, and the marks that go with them."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from gputui.engine.client import History, Run, View
from gputui.engine.events import Decision
from gputui.engine.runs.milestones import Kind
from gputui.engine.runs.tower_history import TowerHistory
from gputui.tui.charts.metrics import Metric
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Mark
from gputui.tui.plot.x_range import StepConverter, Unit
from gputui.tui.theme import SERIES
from gputui.tui.widgets.indicators import REJECTED, VALID

FLAGS: dict[Kind, tuple[str, str, str]] = {
    "resize": ("T", "bold $accent", "towers"),
    "restart": ("R", "bold $text", "restart"),
    "rejection": (REJECTED, "bold $bad", "rejected"),
    "rate": ("L", "bold $warning", "rate"),
}
"""Each kind's symbol, style and word."""

_TOWER_BADGES = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass(frozen=True)
class RunTag:
    """What tells one run from the others: a letter, and a colour that repeats it."""

    slot: int

    @property
    def letter(self) -> str:
        return chr(ord("A") + self.slot)

    @property
    def style(self) -> str:
        return f"${SERIES[self.slot]}"


@dataclass
class ChartedRun:
    """Curves are views of the history's own memory. Keep none, or it cannot grow."""

    run: Run
    tag: RunTag | None = None
    """Where it is one of several."""
    view: View | None = None
    towers: TowerHistory | None = None
    lost: str = ""
    """Why it can no longer be read."""

    @property
    def history(self) -> History:
        return self.view.history if self.view else History()

    def counts(self, unit: Unit) -> bool:
        """Its steps can be told in this unit."""
        totals = self.history.tokens if unit == "tokens" else self.history.seconds
        return unit == "step" or (bool(totals) and totals[-1] > 0)

    def ruler(self, unit: Unit) -> StepConverter:
        history = self.history
        if unit == "step" or not self.counts(unit):
            return StepConverter()
        totals = history.tokens if unit == "tokens" else history.seconds
        return StepConverter(np.asarray(history.steps), np.asarray(totals))

    def curves(self, metric: Metric, unit: Unit, by_tower: bool) -> dict[str, Curve]:
        """By their names in the legend."""
        if not self.counts(unit):
            return {}
        ruler, dips = self.ruler(unit), not metric.falls
        if by_tower and metric.tower:
            towers, lines = self.towers or TowerHistory(), {}
            for number, (device, own) in enumerate(towers.figures.items()):
                if metric.tower in own:
                    steps, values = np.asarray(towers.steps), np.asarray(own[metric.tower])
                    style = RunTag(number % len(SERIES)).style
                    badge = _TOWER_BADGES[number % len(_TOWER_BADGES)]
                    lines[device] = Curve(steps, values, values, style, dips, ruler, badge)
            return lines
        if points := metric.trained(self.history):
            name, style, (steps, means, peaks) = metric.line, "$train", map(np.asarray, points)
        elif rounds := [
            (step, value) for step, value, _ in self.rounds(metric) if value is not None
        ]:
            name, style = "valid", "$good"
            steps, means = map(np.array, zip(*rounds, strict=True))
            peaks = means
        else:
            return {}
        if self.tag:
            curve = Curve(steps, means, peaks, self.tag.style, dips, ruler, self.tag.letter)
            return {self.run.name: curve}
        return {name: Curve(steps, means, peaks, style, dips, ruler)}

    def rounds(self, metric: Metric) -> list[tuple[int, float | None, Decision]]:
        """Only a loss can have a value that was not finite."""
        if not (judged := metric.judged):
            return []
        found = [(one.step, judged(one), one) for one in self.history.decisions]
        return [one for one in found if one[1] is not None or metric.name == "loss"]

    def marks(self, metric: Metric, unit: Unit) -> list[Mark]:
        """Rejections go last, so that they show where marks share a cell."""
        rounds = sorted(self.rounds(metric), key=lambda one: not one[2].accepted)
        if not self.counts(unit):
            return []
        places = self.ruler(unit).place(np.array([step for step, *_ in rounds])).tolist()
        good, bad = (self.tag.style,) * 2 if self.tag else ("$good", "bold $bad")
        return [
            Mark(place, value, *((VALID, good) if decision.accepted else (REJECTED, bad)))
            for place, (_, value, decision) in zip(places, rounds, strict=True)
        ]

    def flags(self, unit: Unit) -> list[tuple[Mark, str]]:
        """Each with what it stands for, the weightiest first."""
        order = get_args(Kind)
        passed = sorted(self.history.milestones.passed, key=lambda one: order.index(one.kind))
        if not self.counts(unit):
            return []
        places = self.ruler(unit).place(np.array([one.step for one in passed])).tolist()
        whose = f"{self.run.name}: " if self.tag else ""
        return [
            (Mark(place, None, symbol, self.tag.style if self.tag else style), whose + one.text)
            for place, one in zip(places, passed, strict=True)
            for symbol, style, _ in [FLAGS[one.kind]]
        ]
