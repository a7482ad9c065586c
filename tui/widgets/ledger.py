"""The ledger panel, which lists the gate's decision on each round, and the guard's actions."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import ClassVar

from textual import events
from textual.binding import BindingType
from textual.content import Content
from textual.message import Message

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.engine.runs.rollback import ACCEPTED_ANYWAY
from gputui.engine.tasks.traits import TaskTraits
from gputui.tui import formats, keys
from gputui.tui.keys import actions
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED, GUARD, REJECTED
from gputui.tui.widgets.line_view import hanging_indent
from gputui.tui.widgets.panel import LineCache, Panel
from gputui.tui.widgets.table import Cell, Column, TextTable

MAX_ROUNDS = 1000

_MAX_SET_NAME = 10
_SHORT_TITLES = {"loss": "valid", "accuracy": "acc", formats.BITS_PER_BYTE: "bits/B"}


class Ledger(Panel):
    """A table with a row for each round. The user can select a round and act on it."""

    BORDER_TITLE = "decisions"
    EMPTY_TEXT = "no round judged yet"
    PINNED_LINES = 1
    FOLLOW_END = True
    BINDINGS: ClassVar[list[BindingType]] = [actions.DECISION]

    class Chosen(Message):
        """Posted when the user asks to act on a round."""

        def __init__(self, decision: Decision) -> None:
            super().__init__()
            self.decision = decision

    def __init__(self) -> None:
        super().__init__()
        self._line_cache = LineCache[Decision]()
        self._heights: dict[int, int] = {}
        self._rows: list[tuple[Decision, range]] = []
        """Each decision that is shown, with the indices of its lines."""
        self._selected: int | None = None
        """The selected decision's `seq`. With no selection, the ledger follows its last line."""

    def layout_rows(
        self,
        table: TextTable,
        shown: list[Decision],
        layout: Hashable,
        entry: Callable[[Decision], list[Content]],
    ) -> list[Content]:
        """Return the heading and each decision's lines, with the selected one highlighted.

        `entry` draws one decision. Its lines are cached until `layout` changes.
        """

        def measured(decision: Decision) -> list[Content]:
            entry_lines = entry(decision)
            self._heights[decision.seq] = len(entry_lines)
            return entry_lines

        lines = [table.heading(), *self._line_cache.lines(shown, layout, measured)]
        self._rows, start = [], self.PINNED_LINES
        for decision in shown:
            line_range = range(start, start := start + self._heights[decision.seq])
            self._rows.append((decision, line_range))
            if decision.seq == self._selected:
                lines[line_range.start] = Content.styled(
                    lines[line_range.start].plain, "reverse $accent"
                )
        if self._cursor is None:
            self._selected = None
        return lines

    def update_caption(self, rounds: list[Decision]) -> None:
        verb = "shows" if self.traits.own_checkpoints else "acts on"
        hint = Content(f"{keys.labels(actions.DECISION)[0]} {verb} it")
        self.set_caption(_tally(rounds) if self._selected is None else hint)

    @property
    def _cursor(self) -> int | None:
        return next((i for i, (d, _) in enumerate(self._rows) if d.seq == self._selected), None)

    def action_move(self, lines: int) -> None:
        """Move the selection. Moving down from the last row clears it."""
        cursor = self._cursor
        index = max((len(self._rows) if cursor is None else cursor) + lines, 0)
        self._select(index if index < len(self._rows) else None)

    def action_decision(self) -> None:
        if self._rows:
            cursor = self._cursor
            self.post_message(self.Chosen(self._rows[-1 if cursor is None else cursor][0]))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            line = self.index_at(offset.y)
            index = next(
                (i for i, (_, line_range) in enumerate(self._rows) if line in line_range), None
            )
            if index is not None and index == self._cursor:
                self.action_decision()
            else:
                self._select(index)

    def _select(self, index: int | None) -> None:
        self._selected = None if index is None else self._rows[index][0].seq
        self._following = index is None
        self.redraw()
        if index is not None:
            line_range = self._rows[index][1]
            self.reveal(line_range.start, len(line_range))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self._following and self._selected is None

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        decisions = view.history.decisions
        self.update_caption([decision for decision in decisions if not _is_baseline(decision)])
        numbered = {decision.seq for decision in view.history.judged}
        if not decisions:
            return []
        shown, rounds = decisions[-MAX_ROUNDS:], view.history.rounds[-MAX_ROUNDS:]
        if not rounds:
            heading = TextTable.fitted([Column("rollbacks", width - 1, left=True)], width - 1)
            return self.layout_rows(heading, shown, heading, partial(_guard_entry, width=width))
        last = rounds[-1]
        gate_metric = last.metric
        scores = _score_columns(self.traits, rounds)
        sets = _sets(rounds, scores[-1] if scores else "loss")
        self.set_class(bool(sets), "-sets")
        columns = _columns(last, max(one.round for one in rounds), scores, sets)
        if self.traits.has_learning_rate:
            columns.append(Column("lr", 6, grows=2))
        table = TextTable.fitted(columns, width - 1)  # clear of the scroll bar

        def entry(decision: Decision) -> list[Content]:
            if decision.by_guard:
                return _guard_entry(decision, width)
            cells = _cells(decision, gate_metric, scores, sets)
            if decision.seq not in numbered:  # it is no new round, and its reason names the old one
                cells["round"] = Content.styled(*verdict(decision))
            row = table.row(cells)
            if decision.accepted and not (_is_baseline(decision) and decision.step):
                return [row]
            return [row, *_reason(decision, width)]

        return self.layout_rows(table, shown, (table, width, gate_metric), entry)


def _guard_entry(decision: Decision, width: int) -> list[Content]:
    """Draw an action of the guard, which has none of a round's columns."""
    row = Content.assemble((f"{GUARD} guard", "$bad"), f" at step {decision.step:,}")
    return [row, *_reason(decision, width)]


def _reason(decision: Decision, width: int) -> list[Content]:
    subject = f"round {decision.round} " if decision.reason.startswith(ACCEPTED_ANYWAY) else ""
    return hanging_indent(Content("  "), safe_text(subject + decision.reason, "$muted"), width)


def _is_baseline(decision: Decision) -> bool:
    """Whether weights were only scored for later rounds to beat.

    That happens at step 0, on new data, and on the user's request.
    """
    overruled = decision.reason.startswith(ACCEPTED_ANYWAY)
    return decision.accepted and (decision.train_loss is None or overruled)


def verdict(decision: Decision) -> tuple[str, str]:
    """Return the symbol and the colour for an accepted or a rejected round, or the guard."""
    if decision.by_guard:
        return GUARD, "$bad"
    return (ACCEPTED, "$good") if decision.accepted else (REJECTED, "$bad")


def _tally(decisions: list[Decision]) -> Content:
    parts = []
    if accepted := [decision.accepted for decision in decisions if not decision.by_guard]:
        parts.append(f"{accepted.count(True):,} accepted, {accepted.count(False):,} rejected")
    if by_guard := len(decisions) - len(accepted):
        parts.append(f"{by_guard:,} {GUARD}" if parts else f"{by_guard:,} by the guard")
    return Content(", ".join(parts))


def _score_columns(traits: TaskTraits, decisions: list[Decision]) -> list[str]:
    """Choose the scores to show beside the loss: the headline one, accuracy, and the gate's."""
    names = [traits.headline_metric] if traits.headline_metric else []
    if any("accuracy" in decision.scores for decision in decisions[-8:]):
        names.append("accuracy")
    names.append(decisions[-1].metric)
    return [name for name in dict.fromkeys(names) if name != "loss"]


def _sets(decisions: list[Decision], preferred: str) -> dict[str, str]:
    """Map each named set of the last scored round to the metric to show for it."""
    if preferred == formats.BITS_PER_BYTE:  # it says no more than the loss, under a longer title
        preferred = "loss"
    latest = next((one.sets for one in reversed(decisions) if one.valid_loss is not None), {})
    return {name: preferred if preferred in scored else "loss" for name, scored in latest.items()}


def _columns(
    last: Decision, highest_round: int, scores: list[str], sets: dict[str, str]
) -> list[Column]:
    """Build the columns. `best` goes to the right of the metric that the gate uses."""
    validation = []
    for name in ("loss", *scores):
        title = _SHORT_TITLES.get(name, formats.metric_title(name))
        width = 6 if name == "accuracy" else 5
        optional = name not in ("loss", scores[-1] if scores else "")
        validation.append(Column(name, width, title, grows=2, optional=2 if optional else 0))
        if name == last.metric:
            validation.append(Column("best", width, grows=2, optional=1))
    named = [
        Column(f"set {name}", 5, _set_title(name, metric), grows=2, optional=4 + rank)
        for rank, (name, metric) in enumerate(sets.items())
    ]
    return [
        Column("round", 2 + len(str(highest_round)), left=True),
        Column("step", len(f"{last.step:,}"), grows=2, optional=4 + len(sets)),
        Column("train", 5, grows=2, optional=3),
        *validation,
        *named,
    ]


def _set_title(name: str, metric: str) -> str:
    title = safe_text(name).truncate(_MAX_SET_NAME, ellipsis=True).plain
    return title if metric == "loss" else f"{title} {formats.metric_title(metric)}"


def _cells(
    decision: Decision, gate_metric: str, scores: list[str], sets: dict[str, str]
) -> dict[str, Cell]:
    symbol, color = verdict(decision)
    best = decision.best_loss if gate_metric == "loss" else decision.best_score
    cells: dict[str, Cell] = {
        "round": Content.assemble((symbol, color), f" {decision.round}"),
        "step": f"{decision.step:,}",
        "train": formats.loss(decision.train_loss),
        # A best value from before the gate's metric was changed does not belong in this column.
        "best": formats.metric_value(gate_metric, best) if decision.metric == gate_metric else "",
        "lr": formats.learning_rate(decision.lr),
    }
    for name in ("loss", *scores):
        text = formats.metric_value(
            name, decision.valid_loss if name == "loss" else decision.scores.get(name)
        )
        cells[name] = Content.styled(text, color) if name == decision.metric else text
    for name, metric in sets.items():
        cells[f"set {name}"] = formats.metric_value(metric, decision.sets.get(name, {}).get(metric))
    return cells
