"""Sorts, filters and folds the list of runs, and tracks which rows are marked."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gputui.engine.client import Status
from gputui.tui import formats
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.listing import settings
from gputui.tui.listing.rows import Row
from gputui.tui.run_traits import traits_of
from gputui.tui.theme import SERIES

MAX_LETTERS = len(SERIES)

_STATE_ORDER = (
    "stalled",
    "running",
    "starting",
    "paused",
    "queued",
    "crashed",
    "failed",
    "stopped",
    "done",
)
_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "age": lambda row: -row.status.created,
    "name": lambda row: row.natural_name,
    "state": lambda row: _STATE_ORDER.index(row.status.state),
    "best loss": lambda row: row.status.best_loss,
    "step": lambda row: -row.status.step,
    "model": lambda row: row.status.model,
}
"""The orders that every list has. Each puts first the runs that are most often looked for."""


@dataclass(frozen=True)
class Listing:
    """The rows in the order in which they are shown, and the columns that they call for."""

    rows: list[Row]
    scores: list[str]
    """The headline metrics of the rows' tasks."""
    settings: list[str]
    order: str = "age"
    unfolded: frozenset[str] = frozenset()
    """The names of the sweeps whose trials follow them."""

    def is_nested(self, row: Row) -> bool:
        return row.status.sweep in self.unfolded


@dataclass
class RunSelection:
    """The user's sort order, filter words, unfolded sweeps and marked rows."""

    order: str = "age"
    reverse: bool = False
    words: str = ""
    unfolded: set[str] = field(default_factory=set)
    marks: dict[str, RunTag | None] = field(default_factory=dict)
    """The marked rows by their folders. The first few have the letter that a comparison uses."""

    def next_order(self, listing: Listing) -> None:
        names = list(_SORT_KEYS)
        after_loss = names.index("best loss") + 1
        names[after_loss:after_loss] = [*listing.scores, *listing.settings]
        position = names.index(self.order) if self.order in names else -1
        self.order, self.reverse = names[(position + 1) % len(names)], False

    def arrange(self, rows: Sequence[Row]) -> Listing:
        """List the rows that match every word. Trials that match without their sweep stand alone.

        So an action on a filtered list never reaches a trial that the filter leaves out.
        """
        if words := self.words.casefold().split():
            rows = [
                one
                for row in rows
                for one in ([row] if row.matches(words) else row.trials)
                if one is row or one.matches(words)
            ]
        unfolded = {row.status.name for row in rows if row.sweep} & self.unfolded
        one_of_each_task = {row.status.task: row.status for row in rows}.values()
        scores = sorted({traits_of(run).headline_metric or "" for run in one_of_each_task} - {""})
        listed = []
        for row in self._sorted(rows, scores):
            listed.append(row)
            if row.sweep and row.sweep.name in unfolded:
                listed += self._sorted(row.trials, scores)
        return Listing(listed, scores, settings.differing(listed), self.order, frozenset(unfolded))

    def _sorted(self, rows: Iterable[Row], scores: Sequence[str]) -> list[Row]:
        """Sort rows. Those with no value to sort by always go last."""

        def by_score(row: Row) -> float | None:
            score = row.status.best_scores.get(self.order)
            return score and (-score if self.order in formats.HIGHER_IS_BETTER else score)

        def by_setting(row: Row) -> Any:
            return settings.sort_key(row.settings.get(self.order))

        by_column: Callable[[Row], Any] = by_score if self.order in scores else by_setting
        sort_key = _SORT_KEYS.get(self.order, by_column)
        keyed = [(sort_key(row), row) for row in rows]
        ranked = [pair for pair in keyed if pair[0] is not None]
        ranked.sort(key=lambda pair: pair[0], reverse=self.reverse)
        return [row for _, row in ranked] + [row for value, row in keyed if value is None]

    def toggle(self, run: Status) -> None:
        """Mark or unmark a run."""
        if run.folder in self.marks:
            del self.marks[run.folder]
        else:
            self.marks[run.folder] = _free_tag(run.name, self.marks.values())

    def toggle_all(self, rows: Sequence[Row]) -> None:
        """Mark these rows, or unmark them if all are marked already."""
        unmarked = [row.status.folder for row in rows if row.status.folder not in self.marks]
        self.marks |= dict.fromkeys(unmarked)
        for row in () if unmarked else rows:
            del self.marks[row.status.folder]

    def marked(self, rows: Sequence[Row]) -> list[Row]:
        """Return the marked rows, less the trials of marked sweeps. Stale marks are dropped."""
        if not self.marks:
            return []
        every = {one.status.folder: one for row in rows for one in (row, *row.trials)}
        for gone in self.marks.keys() - every.keys():
            del self.marks[gone]
        marked = [every[folder] for folder in self.marks]
        covered = {trial for row in marked for trial in row.trials}
        return [row for row in marked if row not in covered]

    def caption(self, rows: Sequence[Row], listing: Listing) -> str:
        """Say how the list is filtered, marked and sorted."""
        notes = []
        if self.words:
            found = sum(len(row.trials) or 1 for row in listing.rows if not listing.is_nested(row))
            total = sum(len(row.trials) or 1 for row in rows)
            notes.append(f"{found:,} of {total:,} match “{self.words}”")
        if self.marks:
            notes.append(f"{len(self.marks):,} marked")
        if self.reverse or self.order != "age":
            notes.append(f"by {self.order}" + (", reversed" if self.reverse else ""))
        return " · ".join(notes)


def _free_tag(name: str, taken: Iterable[RunTag | None]) -> RunTag | None:
    """Derive a letter from a run's name, so that it is the same every day unless it is taken."""
    preferred, used = zlib.crc32(name.encode()), set(taken)
    tags = (RunTag((preferred + shift) % MAX_LETTERS) for shift in range(MAX_LETTERS))
    return next((tag for tag in tags if tag not in used), None)
