"""The fold from a journal to what a screen shows. A live run and an old one take the same path."""

from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import msgspec

from gputui.engine.events import (
    Clusters,
    Command,
    Count,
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
from gputui.engine.runs import columns
from gputui.engine.runs.columns import Series, doubles, ints, singles
from gputui.engine.runs.journal import JournalChunk
from gputui.engine.runs.milestones import Milestones

_RECENT_STEPS = 120
_LOG_LINES = 500


class _Brief(msgspec.Struct, tag_field="event", tag="step", kw_only=True, gc=False):
    """A `Step` without its towers, which take most of the time to decode."""

    seq: Count = 0
    step: Count
    loss: float | None
    lr: float | None
    rate: float | None
    worst_loss: float | None = None
    worst_staleness: Count | None = None
    tokens: Count | None = None
    seconds: float | None = None
    inertia: float | None = None
    metrics: dict[str, float | None] | None = None


def _skimmer() -> msgspec.json.Decoder[Any]:
    kinds: Any = _Brief
    for kind in get_args(Event):
        kinds = kinds if kind is Step else kinds | kind
    return msgspec.json.Decoder(kinds)


_skim = _skimmer()


@dataclass
class History:
    """The live line of a run: whatever a restart abandoned is dropped.

    The first fields are parallel columns, with an entry for each step event.
    """

    steps: "array[int]" = field(default_factory=ints)
    seqs: "array[int]" = field(default_factory=ints)
    losses: "array[float]" = field(default_factory=doubles)
    worst_losses: "array[float]" = field(default_factory=doubles)
    lrs: "array[float]" = field(default_factory=singles)
    rates: "array[float]" = field(default_factory=singles)
    tokens: "array[float]" = field(default_factory=doubles)
    seconds: "array[float]" = field(default_factory=doubles)
    inertias: Series = field(default_factory=Series)
    staleness: Series = field(default_factory=Series)
    """The worst in each step event."""
    metrics: dict[str, Series] = field(default_factory=dict)
    """The model's other figures in training, and those that hooks logged."""
    recent: deque[Step] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))
    """The last step events, whole, oldest first."""
    decisions: list[Decision] = field(default_factory=list)
    milestones: Milestones = field(default_factory=Milestones)
    sample: Sample | None = None
    translations: Translations | None = None
    scatter: Scatter | None = None
    clusters: Clusters | None = None
    log: deque[Started | Decision | Command | Notice | Ended] = field(
        default_factory=lambda: deque(maxlen=_LOG_LINES)
    )
    seq: Count = 0
    """Of the last event folded in."""

    def add(self, event: Event) -> None:
        self._extend([event])

    def add_chunk(self, block: JournalChunk, *, old: bool) -> None:
        """Fold in a part of the journal. The steps of an `old` one are too early to be `recent`."""
        self._extend(block.decode(_skim) if old else block.events())

    def _extend(self, events: Sequence[Any]) -> None:
        steps: list[Step | _Brief] = []
        for event in events:
            if type(event) is _Brief or type(event) is Step:
                steps.append(event)
                if event.metrics:
                    self._measure(event.step, event.metrics)
            elif type(event) is Sample:
                self.sample = event
            elif type(event) is Logged:
                self._measure(event.step, event.metrics)
            else:
                if isinstance(event, Started | Notice):  # these depend on where the run has got to
                    self._advance(steps)
                    steps = []
                self._note(event)
        self._advance(steps)
        if events:
            self.seq = events[-1].seq

    def _advance(self, steps: Sequence[Step | _Brief]) -> None:
        if not steps:
            return
        columns.extend(self.steps, [one.step for one in steps])
        columns.extend(self.seqs, [one.seq for one in steps])
        columns.extend(self.losses, [one.loss for one in steps])
        columns.extend(self.worst_losses, [one.worst_loss for one in steps])
        columns.extend(self.lrs, [one.lr for one in steps])
        columns.extend(self.rates, [one.rate for one in steps])
        columns.extend_total(self.tokens, [one.tokens for one in steps])
        columns.extend_total(self.seconds, [one.seconds for one in steps])
        for one in steps:
            if one.inertia is not None:
                self.inertias.add(one.step, one.inertia)
            if one.worst_staleness is not None:
                self.staleness.add(one.step, one.worst_staleness)
        if isinstance(steps[-1], Step):
            self.recent.extend(one for one in steps[-_RECENT_STEPS:] if isinstance(one, Step))

    def _note(self, event: Event) -> None:
        self.milestones.add(event, self.steps[-1] if self.steps else 0)
        if isinstance(event, Translations):
            self.translations = event
        elif isinstance(event, Scatter):
            self.scatter = event
        elif isinstance(event, Clusters):
            self.clusters = event
        elif not isinstance(event, Neighbours | Step | Logged | Sample):
            self.log.append(event)
            if isinstance(event, Started):
                self._abandon_beyond(event.step)
            elif isinstance(event, Decision):
                self._decide(event)

    def _measure(self, step: int, metrics: dict[str, float | None]) -> None:
        for name, value in metrics.items():
            if name not in self.metrics:
                self.metrics[name] = Series()
            self.metrics[name].add(step, value)

    def _decide(self, decision: Decision) -> None:
        # A worker killed before its first checkpoint has step 0 judged again.
        if decision.step == 0:
            self.decisions.clear()
        self.decisions.append(decision)

    def _abandon_beyond(self, step: int) -> None:
        figures = (self.losses, self.worst_losses, self.lrs, self.rates, self.tokens, self.seconds)
        columns.cut(self.steps, step, self.seqs, *figures)
        for series in (self.inertias, self.staleness, *self.metrics.values()):
            columns.cut(series.steps, step, series.values)
        while self.recent and self.recent[-1].step > step:
            self.recent.pop()
        self.decisions = [decision for decision in self.decisions if decision.step <= step]
        if self.sample and self.sample.step > step:
            self.sample = None
        if self.translations and self.translations.step > step:
            self.translations = None
        if self.clusters and self.clusters.step > step:
            self.clusters = None
