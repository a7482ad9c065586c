"""The tables of the runs that hold the machine's GPUs, and of those that wait."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from textual.content import Content

from gputui.engine.client import Holder, QueueReport, Waiter
from gputui.tui import queue_text
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LazyLines, LineView
from gputui.tui.widgets.table import Cell, Column, TextTable

_RIGHT_ALIGNED = ("#", "for", "waited")
_SHORTEST = {"user": 10, "run": 10, "terms": 12, "wants": 12, "devices": 11}
"""The widths to which long text may be cut."""
_LONGEST = 32
_USERS_IN_CAPTION = 4


class _EntryTable(LineView, can_focus=True):
    """A table of the queue's entries, in which the user's own are bold."""

    PINNED_LINES = 1
    TITLE: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[dict[str, str]] = ()
        self._entries: Sequence[Holder | Waiter] = ()

    def _set(self, entries: Sequence[Holder | Waiter], rows: Sequence[dict[str, str]]) -> None:
        self._entries, self.rows = entries, rows
        self.set_title(f"{self.TITLE} · {len(rows):,}")
        counts = Counter(entry.user for entry in entries)
        users = [f"{user} {count:,}" for user, count in counts.most_common(_USERS_IN_CAPTION)]
        more = ["…"] * (len(counts) > _USERS_IN_CAPTION)
        self.set_caption(safe_text(" · ".join(users + more)))
        self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        rows, entries, columns = self.rows, self._entries, []
        for name in rows[0] if rows else ():
            if widest := max(map(cell_len, {row[name] for row in rows})):
                least = min(widest, _SHORTEST.get(name, widest))
                grows = (widest if name == "terms" else min(widest, _LONGEST)) - least
                columns.append(Column(name, least, left=name not in _RIGHT_ALIGNED, grows=grows))
        if not columns:
            return []
        table = TextTable.fitted(columns, width)

        def line(index: int) -> Content:
            if not index:
                return table.heading()
            return table.row(_cells(entries[index - 1], rows[index - 1]))

        return LazyLines(len(rows) + 1, line)


def _cells(entry: Holder | Waiter, row: dict[str, str]) -> dict[str, Cell]:
    own = "bold" if entry.own else ""
    styles = {"#": "$muted", "user": own, "run": "bold $accent", "terms": "$muted"}
    if isinstance(entry, Holder) and entry.recalled:
        styles["terms"] = "$warning"
    elif isinstance(entry, Waiter) and entry.soon:
        styles["starts"] = "$good"
    return {name: safe_text(text, styles.get(name, "")) for name, text in row.items()}


class HolderTable(_EntryTable):
    """Lists each run that holds GPUs."""

    TITLE = "holding"

    def show(self, report: QueueReport) -> None:
        holders = [holder for holder in report.holders if holder.devices != ("CPU",)]
        self._set(holders, [queue_text.holder_row(holder, report) for holder in holders])


class WaiterTable(_EntryTable):
    """Lists the runs that wait, in the order of their turns."""

    TITLE = "waiting"

    def show(self, report: QueueReport) -> None:
        self._set(report.waiting, [queue_text.waiter_row(w, report) for w in report.waiting])


class QueueProblem(LineView):
    """Says why the host's queue cannot be used. It takes no room while it can."""

    def __init__(self) -> None:
        super().__init__()
        self._text = ""

    def show(self, report: QueueReport) -> None:
        self._text = queue_text.problem(report)
        self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        return safe_text(f"! {self._text}", "$warning").wrap(width) if self._text else []
