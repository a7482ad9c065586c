"""The panels of a run whose program is the user's own, and may report much or nothing at all."""

import numpy as np
from textual.containers import Horizontal, Vertical

from gputui.engine.client import Run, View
from gputui.tui.widgets.chart import LossChart, MetricChart
from gputui.tui.widgets.controls import ControlsLine
from gputui.tui.widgets.ledger import Ledger
from gputui.tui.widgets.log import RunLog
from gputui.tui.widgets.output import LatestOutput
from gputui.tui.widgets.towers import TowerTable


class ProgramPanels(Vertical):
    """Starts with the program's output, and gives each other panel room once it has something.

    The style sheet hides and sizes the panels by the classes that are set here.
    """

    def __init__(self, run: Run) -> None:
        self._controls, self._ledger = ControlsLine(), Ledger()
        super().__init__(
            Horizontal(LossChart(), MetricChart(), self._ledger, id="chart-row"),
            TowerTable(),
            Horizontal(LatestOutput(run), RunLog(), id="text-row"),
            self._controls,
        )

    def show(self, view: View) -> None:
        history = view.history
        has_loss = self.has_class("-loss") or bool(np.isfinite(np.asarray(history.losses)).any())
        self.set_class(has_loss, "-loss")
        is_first_decision = history.decisions and not self.has_class("-decisions")
        self.set_class(bool(history.decisions), "-decisions")
        has_charts = has_loss or bool(history.metrics or history.decisions)
        self.set_class(has_charts, "-charts").set_class(not has_charts, "-no-charts")
        self.set_class(any(step.towers for step in history.recent), "-ranks")
        self._controls.show(view)
        if is_first_decision:  # on other runs' screens, the ledger has the focus from the start
            self.screen.set_focus(self._ledger)
