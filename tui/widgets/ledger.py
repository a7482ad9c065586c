"""The ledger: what the gate made of each round."""

from collections.abc import Callable, Hashable
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.engine.runs.rollback import OVERRULED
from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED, REJECTED
from gputui.tui.widgets.line_view import hanging
from gputui.tui.widgets.panel import LineCache, Panel
from gputui.tui.widgets.table import Cell, Column, TextTable

MAX_ROUNDS = 1000

_LONGEST_NAME = 10


class Ledger(Panel):
    BORDER_TITLE = "decisions"
    EMPTY = "no round judged yet"
    PINNED = 1
    FOLLOWS = True
    BINDINGS: ClassVar[list[BindingType]] = [actions.DECISION]

    class Chosen(Message):
        def __init__(self, decision: Decision) -> None:
            super().__init__()
            self.decision = decision

    def __init__(self) -> None:
        super().__init__()
        self._typeset = LineCache[Decision]()
        self._heights: dict[int, int] = {}
        self._rows: list[tuple[Decision, range]] = []
        """Each decision that is shown, and which lines are its own."""
        self._selected: int | None = None
        """By `seq`. While none is, the ledger follows its last line."""

    def set_out(
        self,
        table: TextTable,
        shown: list[Decision],
        layout: Hashable,
        entry: Callable[[Decision], list[Content]],
    ) -> list[Content]:
        def measured(decision: Decision) -> list[Content]:
            own = entry(decision)
            self._heights[decision.seq] = len(own)
            return own

        lines = [table.heading(), *self._typeset.lines(shown, layout, measured)]
        self._rows, start = [], self.PINNED
        for decision in shown:
            own = range(start, start := start + self._heights[decision.seq])
            self._rows.append((decision, own))
            if decision.seq == self._selected:
                lines[own.start] = Content.styled(lines[own.start].plain, "reverse $accent")
        if self._cursor is None:
            self._selected = None
        return lines

    def tell_of(self, rounds: list[Decision]) -> None:
        hint = Content(f"{keys.names(actions.DECISION)[0]} acts on it")
        self.caption(tally(rounds) if self._selected is None else hint)

    @property
    def _cursor(self) -> int | None:
        return next((i for i, (d, _) in enumerate(self._rows) if d.seq == self._selected), None)

    def action_move(self, lines: int) -> None:
        """Moving down from the last line lets go of the selection."""
        cursor = self._cursor
        index = max((len(self._rows) if cursor is None else cursor) + lines, 0)
        self._select(index if index < len(self._rows) else None)

    def action_decision(self) -> None:
        if self._rows:
            cursor = self._cursor
            self.post_message(self.Chosen(self._rows[-1 if cursor is None else cursor][0]))

    def on_click(self, event: events.Click) -> None:
        if (spot := event.get_content_offset(self)) is not None:
            line = self.index_at(spot.y)
            index = next((i for i, (_, own) in enumerate(self._rows) if line in own), None)
            if index is not None and index == self._cursor:
                self.action_decision()
            else:
                self._select(index)

    def _select(self, index: int | None) -> None:
        self._selected = None if index is None else self._rows[index][0].seq
        self._following = index is None
        self.redraw()
        if index is not None:
            own = self._rows[index][1]
            self.reveal(own.start, len(own))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self._following and self._selected is None

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        decisions = view.history.decisions
        self.tell_of([decision for decision in decisions if not _baseline(decision)])
        if not decisions:
            return []
        last, shown = decisions[-1], decisions[-MAX_ROUNDS:]
        judged = last.metric
        scores = ["bleu"] if view.status.task == "translation" else []
        scores += ["accuracy"] * any("accuracy" in one.scores for one in shown[-8:])
        scores += [] if judged in ("loss", *scores) else [judged]
        sets = _sets(shown, scores[-1] if scores else "loss")
        self.set_class(bool(sets), "-sets")
        table = TextTable.fitted(_columns(last, scores, sets), width - 1)  # clear of the scroll bar

        def entry(decision: Decision) -> list[Content]:
            row = table.row(_cells(decision, judged, scores, sets))
            if decision.accepted and not (_baseline(decision) and decision.step):
                return [row]
            return [row, *hanging(Content("  "), safe_text(decision.reason, "$muted"), width)]

        return self.set_out(table, shown, (table, width, judged), entry)


def _baseline(decision: Decision) -> bool:
    """It scores weights for later rounds to beat: at step 0, on new data, or on request."""
    overruled = decision.reason.startswith(OVERRULED)
    return decision.accepted and (decision.train_loss is None or overruled)


def verdict(decision: Decision) -> tuple[str, str]:
    """Its symbol and colour."""
    return (ACCEPTED, "$good") if decision.accepted else (REJECTED, "$bad")


def tally(rounds: list[Decision]) -> Content:
    judged = [decision.accepted for decision in rounds]
    if not judged:
        return Content()
    return Content(f"{judged.count(True):,} accepted, {judged.count(False):,} rejected")


def _sets(decisions: list[Decision], wanted: str) -> dict[str, str]:
    """The named sets of the last round that was scored, and which figure to show of each."""
    latest = next((one.sets for one in reversed(decisions) if one.valid_loss is not None), {})
    return {name: wanted if wanted in scored else "loss" for name, scored in latest.items()}


def _columns(last: Decision, scores: list[str], sets: dict[str, str]) -> list[Column]:
    """`best` stands to the right of the figure that rounds are judged on."""
    validation = []
    for name in ("loss", *scores):
        title = {"loss": "valid", "accuracy": "acc"}.get(name, formats.metric(name))
        lesser = name not in ("loss", scores[-1] if scores else "")
        validation.append(
            Column(name, 5 + (name == "accuracy"), title, grows=2, optional=2 if lesser else 0)
        )
        if name == last.metric:
            validation.append(Column("best", 5 + (name == "accuracy"), grows=2, optional=1))
    named = [
        Column(f"set {name}", 5, _set_title(name, figure), grows=2, optional=4 + rank)
        for rank, (name, figure) in enumerate(sets.items())
    ]
    return [
        Column("round", 2 + len(str(last.round)), left=True),
        Column("step", len(f"{last.step:,}"), grows=2, optional=4 + len(sets)),
        Column("train", 5, grows=2, optional=3),
        *validation,
        *named,
        Column("lr", 6, grows=2),
    ]


def _set_title(name: str, figure: str) -> str:
    title = safe_text(name).truncate(_LONGEST_NAME, ellipsis=True).plain
    return title if figure == "loss" else f"{title} {formats.metric(figure)}"


def _cells(
    decision: Decision, judged: str, scores: list[str], sets: dict[str, str]
) -> dict[str, Cell]:
    symbol, color = verdict(decision)
    best = decision.best_loss if judged == "loss" else decision.best_score
    cells: dict[str, Cell] = {
        "round": Content.assemble((symbol, color), f" {decision.round}"),
        "step": f"{decision.step:,}",
        "train": formats.loss(decision.train_loss),
        # A best by another metric, from before that was changed, does not belong in the column.
        "best": formats.of_metric(judged, best) if decision.metric == judged else "",
        "lr": formats.learning_rate(decision.lr),
    }
    for name in ("loss", *scores):
        text = formats.of_metric(
            name, decision.valid_loss if name == "loss" else decision.scores.get(name)
        )
        cells[name] = Content.styled(text, color) if name == decision.metric else text
    for name, figure in sets.items():
        cells[f"set {name}"] = formats.of_metric(figure, decision.sets.get(name, {}).get(figure))
    return cells
