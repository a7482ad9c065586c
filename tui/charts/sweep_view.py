"""What the widgets of a sweep's screen share: the trials in order, their curves and their looks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gputui.engine.client import SweepStatus, Trial
from gputui.engine.comparison.curves import VALID_LOSS, Points
from gputui.engine.comparison.differences import short_names
from gputui.engine.sweeps.records import REMOVED
from gputui.tui import formats
from gputui.tui.charts.charted_run import MAX_CURVES

BEST = "◆"
SELECTED = "▸"


@dataclass(frozen=True)
class SweepView:
    """A sweep's status, and the objective's curve for each trial that has been read."""

    status: SweepStatus
    curves: Mapping[str, Points] = field(default_factory=dict)

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials, best first. Those with no result go last."""
        present = (trial for trial in self.status.ranked if trial.state != REMOVED)
        return sorted(present, key=lambda trial: trial.name != self.status.best)

    @cached_property
    def short_names(self) -> dict[str, str]:
        names = [trial.name for trial in self.status.trials]
        return dict(zip(names, short_names(names)[0], strict=True))

    @property
    def objective_title(self) -> str:
        objective = self.status.objective
        return VALID_LOSS if objective == "loss" else formats.metric_title(objective)

    def format(self, value: float | None) -> str:
        """Format a value of the objective."""
        return "" if value is None else formats.result(self.status.objective, value)

    def charted(self, selected: str) -> list[Trial]:
        """Return the trials whose curves are drawn: the selected, the training and the best."""
        started = [trial for trial in self.ranked if trial.step]
        started.sort(key=lambda trial: (trial.name != selected, not trial.live))
        return started[:MAX_CURVES]

    def look(self, trial: Trial, selected: str) -> tuple[int, str, str]:
        """Return a trial's layer, symbol and style on a chart. Higher layers cover lower ones."""
        is_best = trial.name == self.status.best
        if trial.name == selected:
            return 4, BEST if is_best else SELECTED, "bold $accent"
        if is_best:
            return 3, BEST, "bold $good"
        if trial.live:
            return 2, "◐", "$warning"
        return (1, "●", "$train") if trial.state == "done" else (0, "○", "$muted")
