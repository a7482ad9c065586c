"""The ledger: what the gate made of each round."""

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.tui import figures
from gputui.tui.literal import literal
from gputui.tui.widgets.gauges import ACCEPTED, REJECTED
from gputui.tui.widgets.lines import hanging
from gputui.tui.widgets.panel import Panel, Typeset
from gputui.tui.widgets.table import Column, Table

MOST_ROUNDS = 1000


class Ledger(Panel):
    BORDER_TITLE = "decisions"
    EMPTY = "no round judged yet"
    PINNED = 1
    FOLLOWS = True

    def __init__(self) -> None:
        super().__init__()
        self._typeset = Typeset[Decision]()

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        decisions = view.history.decisions
        self.caption(tally([decision for decision in decisions if not _baseline(decision)]))
        if not decisions:
            return []
        last = decisions[-1]
        columns = (
            Column("round", 2 + len(str(last.round)), left=True),
            Column("step", len(f"{last.step:,}"), grows=2, optional=3),
            Column("train", 5, grows=2, optional=2),
            Column("valid", 5, grows=2),
            Column("best", 5, grows=2, optional=1),
            Column("lr", 6, grows=2),
        )
        table = Table.fitted(columns, width - 1)  # clear of the scroll bar
        entries = self._typeset.lines(
            decisions[-MOST_ROUNDS:], (table, width), lambda one: _entry(one, table, width)
        )
        return [table.heading(), *entries]


def _baseline(decision: Decision) -> bool:
    """It scores weights for later rounds to beat: at step 0, or on new validation data."""
    return decision.accepted and decision.train_loss is None


def verdict(decision: Decision) -> tuple[str, str]:
    """Its symbol and colour."""
    return (ACCEPTED, "$good") if decision.accepted else (REJECTED, "$bad")


def tally(rounds: list[Decision]) -> Content:
    judged = [decision.accepted for decision in rounds]
    if not judged:
        return Content()
    return Content(f"{judged.count(True):,} accepted, {judged.count(False):,} rejected")


def _entry(decision: Decision, table: Table, width: int) -> list[Content]:
    symbol, color = verdict(decision)
    row = table.row(
        {
            "round": Content.assemble((symbol, color), f" {decision.round}"),
            "step": f"{decision.step:,}",
            "train": figures.loss(decision.train_loss),
            "valid": Content.styled(figures.loss(decision.valid_loss), color),
            "best": figures.loss(decision.best_loss),
            "lr": figures.learning_rate(decision.lr),
        }
    )
    if decision.accepted and not (_baseline(decision) and decision.step):
        return [row]
    return [row, *hanging(Content("  "), literal(decision.reason, "$muted"), width)]
