"""The fold from a journal to what a screen shows. A live run and an old one take the same path."""

import math
from array import array
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field

from gputui.engine.events import (
    Clusters,
    Command,
    Decision,
    Ended,
    Event,
    Logged,
    Neighbours,
    Notice,
    Sample,
    Scatter,
    Started,
    Step,
    Translations,
)

_RECENT_STEPS = 120
_LOG_LINES = 500


@dataclass
class Series:
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


@dataclass
class History:
    """The live line of a run: whatever a restart abandoned is dropped.

    The curve is held in parallel columns, since it grows without limit. NaN marks a gap.
    """

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    losses: "array[float]" = field(default_factory=lambda: array("d"))
    worst_losses: "array[float]" = field(default_factory=lambda: array("d"))
    metrics: dict[str, Series] = field(default_factory=dict)
    """The model's other figures in training, and those that hooks logged."""
    recent: deque[Step] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))
    """The last step events, whole, oldest first."""
    decisions: list[Decision] = field(default_factory=list)
    sample: Sample | None = None
    translations: Translations | None = None
    scatter: Scatter | None = None
    clusters: Clusters | None = None
    log: deque[Started | Decision | Command | Notice | Ended] = field(
        default_factory=lambda: deque(maxlen=_LOG_LINES)
    )
    seq: int = 0
    """Of the last event folded in."""

    def add(self, event: Event) -> None:
        self.seq = event.seq
        if isinstance(event, Step):
            self.steps.append(event.step)
            self.losses.append(math.nan if event.loss is None else event.loss)
            self.worst_losses.append(math.nan if event.worst_loss is None else event.worst_loss)
            self.recent.append(event)
            self._measure(event)
        elif isinstance(event, Logged):
            self._measure(event)
        elif isinstance(event, Sample):
            self.sample = event
        elif isinstance(event, Translations):
            self.translations = event
        elif isinstance(event, Scatter):
            self.scatter = event
        elif isinstance(event, Clusters):
            self.clusters = event
        elif not isinstance(event, Neighbours):
            self.log.append(event)
            if isinstance(event, Started):
                self._abandon_beyond(event.step)
            elif isinstance(event, Decision):
                self._decide(event)

    def _measure(self, event: Step | Logged) -> None:
        for name, value in event.metrics.items():
            if name not in self.metrics:
                self.metrics[name] = Series()
            self.metrics[name].steps.append(event.step)
            self.metrics[name].values.append(math.nan if value is None else value)

    def _decide(self, decision: Decision) -> None:
        # A worker killed before its first checkpoint has step 0 judged again.
        if decision.step == 0:
            self.decisions.clear()
        self.decisions.append(decision)

    def _abandon_beyond(self, step: int) -> None:
        keep = bisect_right(self.steps, step)
        del self.steps[keep:], self.losses[keep:], self.worst_losses[keep:]
        for series in self.metrics.values():
            keep = bisect_right(series.steps, step)
            del series.steps[keep:], series.values[keep:]
        while self.recent and self.recent[-1].step > step:
            self.recent.pop()
        self.decisions = [decision for decision in self.decisions if decision.step <= step]
        if self.sample and self.sample.step > step:
            self.sample = None
        if self.translations and self.translations.step > step:
            self.translations = None
        if self.clusters and self.clusters.step > step:
            self.clusters = None
