"""The loss chart: the training curve, with a mark for each of the gate's decisions."""

import numpy as np
from textual.content import Content

from gputui.engine.client import History, View
from gputui.engine.events import Decision
from gputui.tui.plot import figure
from gputui.tui.plot.axes import step_limit
from gputui.tui.widgets.gauges import REJECTED, VALID
from gputui.tui.widgets.panel import Panel


class LossChart(Panel, can_focus=False):
    BORDER_TITLE = "loss (nats/byte)"
    EMPTY = "no steps yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        history, status = view.history, view.status
        # Views of the history's own memory. They must not outlive this call, or it cannot grow.
        curve = figure.Curve(
            steps=np.asarray(history.steps, dtype=np.float64),
            means=np.frombuffer(history.losses),
            peaks=np.frombuffer(history.worst_losses),
            style="$train",
        )
        # Rejections go last, so that they show where marks share a cell.
        marks = [_mark(d) for d in sorted(history.decisions, key=lambda d: not d.accepted)]
        last = max([*history.steps[-1:], *(d.step for d in history.decisions[-1:])], default=0)
        limit = step_limit(last, status.total_steps if status.live else last)
        self.caption(_legend(history))
        lines = figure.draw(curve, marks, limit, width, height)
        return lines or ([Content()] if history.steps else [])  # no room is not "no steps"


def _mark(decision: Decision) -> figure.Mark:
    symbol, style = (VALID, "$good") if decision.accepted else (REJECTED, "bold $bad")
    return figure.Mark(decision.step, decision.valid_loss, symbol, style)


def _legend(history: History) -> Content:
    entries = [("─", "$train", "train")] if history.recent else []
    if history.decisions:
        entries.append((VALID, "$good", "valid"))
    if not all(decision.accepted for decision in history.decisions):
        entries.append((REJECTED, "$bad", "rejected"))
    return Content("  ").join(
        Content.assemble((symbol, style), f" {word}") for symbol, style, word in entries
    )
