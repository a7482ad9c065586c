"""Choosing among runs: sorting and filtering the list, and marking those to compare."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gputui.engine.client import Status
from gputui.tui.charts.charted_run import RunTag
from gputui.tui.theme import SERIES

MAX_MARKS = len(SERIES)

_URGENCY = (
    *("stalled", "running", "starting", "paused", "queued"),
    *("crashed", "failed", "stopped", "done"),
)
_ORDERS: dict[str, Callable[[Status], Any]] = {
    "age": lambda run: -run.created,
    "name": lambda run: [
        int(part) if i % 2 else part
        for i, part in enumerate(re.split(r"(\d+)", run.name.casefold()))
    ],
    "state": lambda run: _URGENCY.index(run.state),
    "best loss": lambda run: run.best_loss,
    "step": lambda run: -run.step,
    "model": lambda run: run.model,
}
"""Each puts first what is most often looked for."""


@dataclass
class RunSelection:
    order: str = "age"
    reverse: bool = False
    words: str = ""
    marks: dict[str, RunTag] = field(default_factory=dict)
    """By the run's folder."""

    def next_order(self) -> None:
        names = list(_ORDERS)
        self.order, self.reverse = names[(names.index(self.order) + 1) % len(names)], False

    def arrange(self, runs: Iterable[Status]) -> list[Status]:
        """Those that match every word. Runs that lack the figure go last either way."""
        words, rank = self.words.casefold().split(), _ORDERS[self.order]
        kept = [run for run in runs if all(word in _searched(run) for word in words)]
        ranked = sorted(
            (run for run in kept if rank(run) is not None), key=rank, reverse=self.reverse
        )
        return ranked + [run for run in kept if rank(run) is None]

    def toggle(self, run: Status) -> bool:
        """False if all the marks are taken. A run's tag follows from its name, so it is the same
        every day, unless another marked run has it already."""
        if self.marks.pop(run.folder, None):
            return True
        own = zlib.crc32(run.name.encode())
        tags = (RunTag((own + shift) % MAX_MARKS) for shift in range(MAX_MARKS))
        if tag := next((tag for tag in tags if tag not in self.marks.values()), None):
            self.marks[run.folder] = tag
        return tag is not None


def _searched(run: Status) -> str:
    devices = (device.replace(" ", "") for device in run.devices)
    return " ".join([run.name, run.state, run.task, run.model, run.mode, *devices]).casefold()
