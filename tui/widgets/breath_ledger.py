"""The ledger panel of a k-means run."""

from itertools import pairwise

from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.tui import formats
from gputui.tui.text import safe_text
from gputui.tui.widgets.ledger import MAX_ROUNDS, Ledger, verdict
from gputui.tui.widgets.table import Column, TextTable


class BreathLedger(Ledger):
    """Lists plain Lloyd's result, and then each round of breathing k-means with its gain."""

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        decisions = view.history.decisions
        self.update_caption([decision for decision in decisions if decision.breath])
        if not decisions:
            return []
        last, shown = decisions[-1], decisions[-MAX_ROUNDS:]
        columns = (
            Column("round", 2 + len(str(last.round)), left=True),
            Column("step", len(f"{last.step:,}"), grows=1, optional=2),
            Column("breath", 6, grows=1, optional=1),
            Column("inertia", 10, grows=1),
            Column("vs best", 8, grows=1),
            Column("reason", 20, "", left=True, grows=60, optional=3),
        )
        table = TextTable.fitted(columns, width - 1)  # clear of the scroll bar
        to_beat = {this.seq: before.best_loss for before, this in pairwise(decisions)}
        return self.layout_rows(table, shown, table, lambda d: [_row(d, to_beat.get(d.seq), table)])


def _row(decision: Decision, to_beat: float | None, table: TextTable) -> Content:
    symbol, color = verdict(decision)
    # Plain Lloyd starts afresh, perhaps on new points, so it is not compared with an earlier best.
    change = formats.change(decision.valid_loss, to_beat) if decision.breath else ""
    return table.row(
        {
            "round": Content.assemble((symbol, color), f" {decision.round}"),
            "step": f"{decision.step:,}",
            "breath": f"{decision.breath:,}" if decision.breath else "",
            "inertia": formats.significant(decision.inertia),
            "vs best": Content.styled(change, color),
            "reason": safe_text(decision.reason, "$muted"),
        }
    )
