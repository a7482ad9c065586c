"""Turns the figures that a script prints, logs or writes for TensorBoard into events."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gputui.engine.devices.device import Device
from gputui.engine.events import Logged, Notice, Step


class Validation(NamedTuple):
    """The figures of one validation, by their names in `logged` events."""

    step: int
    figures: dict[str, float]


class FigureReporter:
    """Gathers a script's figures from all their sources."""

    def __init__(
        self, *, folder: Path, devices: Sequence[Device], reaper_pid: int, step: int
    ) -> None:
        """The script starts in `folder` under that reaper, with the run at `step`."""
        self.step = step
        """The step that the figures have reached, in a script that has no agent."""
        self._events: list[Logged] = []

    def add_output(self, lines: Sequence[str], step: int | None) -> None:
        """Read lines of output. `step` is the agent's count, or None if there has been no agent."""

    def add_reported(self, values: Mapping[str, float], step: int, *, validation: bool) -> None:
        """Take figures that an agent has reported."""
        self._events.append(Logged(step=step, metrics=dict(values)))

    def take(
        self, step: int | None, *, flush: bool
    ) -> Iterator[Step | Logged | Notice | Validation]:
        """Yield what is due, or with `flush` everything."""
        events, self._events = self._events, []
        yield from events
