"""Sorts and filters the list of runs, and tracks which runs are marked for comparison."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gputui.engine.client import Status
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.theme import SERIES

MAX_MARKS = len(SERIES)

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
_SORT_KEYS: dict[str, Callable[[Status], Any]] = {
    "age": lambda run: -run.created,
    "name": lambda run: [
        int(part) if i % 2 else part
        for i, part in enumerate(re.split(r"(\d+)", run.name.casefold()))
    ],
    "state": lambda run: _STATE_ORDER.index(run.state),
    "best loss": lambda run: run.best_loss,
    "step": lambda run: -run.step,
    "model": lambda run: run.model,
}
"""The list's sort orders. Each puts first the runs that are most often looked for."""


@dataclass
class RunSelection:
    """The user's sort order, filter words and marked runs."""

    order: str = "age"
    reverse: bool = False
    words: str = ""
    marks: dict[str, RunTag] = field(default_factory=dict)
    """The tag of each marked run, by its folder."""

    def next_order(self) -> None:
        names = list(_SORT_KEYS)
        self.order, self.reverse = names[(names.index(self.order) + 1) % len(names)], False

    def arrange(self, runs: Iterable[Status]) -> list[Status]:
        """Sort the runs that match every word. Runs with no value to sort by always go last."""
        words, sort_key = self.words.casefold().split(), _SORT_KEYS[self.order]
        matching = [run for run in runs if all(word in _search_text(run) for word in words)]
        ranked = sorted(
            (run for run in matching if sort_key(run) is not None),
            key=sort_key,
            reverse=self.reverse,
        )
        return ranked + [run for run in matching if sort_key(run) is None]

    def toggle(self, run: Status) -> bool:
        """Mark or unmark a run. Returns False if all the tags are taken.

        A run's tag is derived from its name, so it is the same every day, unless another marked run
        already has it.
        """
        if self.marks.pop(run.folder, None):
            return True
        preferred = zlib.crc32(run.name.encode())
        tags = (RunTag((preferred + shift) % MAX_MARKS) for shift in range(MAX_MARKS))
        if tag := next((tag for tag in tags if tag not in self.marks.values()), None):
            self.marks[run.folder] = tag
        return tag is not None


def _search_text(run: Status) -> str:
    devices = (device.replace(" ", "") for device in run.devices)
    return " ".join([run.name, run.state, run.task, run.model, run.mode, *devices]).casefold()
