"""`History`: what a screen shows of a journal. Live and finished runs are read in the same way."""

from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import msgspec

from gputui.engine.events import (
    Answers,
    Clusters,
    Command,
    Count,
    Decision,
    Ended,
    Event,
    Fit,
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


class _StepWithoutTowers(msgspec.Struct, tag_field="event", tag="step", kw_only=True, gc=False):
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


def _make_fast_decoder() -> msgspec.json.Decoder[Any]:
    union: Any = _StepWithoutTowers
    for kind in get_args(Event):
        union = union if kind is Step else union | kind
    return msgspec.json.Decoder(union)


_fast_decoder = _make_fast_decoder()


@dataclass
class History:
    """A run's metrics and events so far, without the steps that a restart abandoned.

    The fields from `steps` to `seconds` are parallel columns, with an entry for each step event.
    `rates` holds the throughput, and `lrs` the learning rate.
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
    """The worst staleness in each step event."""
    metrics: dict[str, Series] = field(default_factory=dict)
    """The model's other training metrics, and those that hooks logged."""
    recent: deque[Step] = field(default_factory=lambda: deque(maxlen=_RECENT_STEPS))
    """The last step events, with their towers, oldest first."""
    decisions: list[Decision] = field(default_factory=list)
    """The ledger: the rounds, and the guard's actions among them."""
    milestones: Milestones = field(default_factory=Milestones)
    sample: Sample | None = None
    translations: Translations | None = None
    answers: Answers | None = None
    scatter: Scatter | None = None
    clusters: Clusters | None = None
    log: deque[Started | Decision | Command | Notice | Ended] = field(
        default_factory=lambda: deque(maxlen=_LOG_LINES)
    )
    seq: Count = 0
    """The `seq` of the last event that was added."""

    @property
    def rounds(self) -> list[Decision]:
        """The decisions without the guard's."""
        return [decision for decision in self.decisions if not decision.by_guard]

    @property
    def judged(self) -> list[Decision]:
        """The decision that ended each round.

        Later ones with its number, such as a user's rollback, only go back to its weights.
        """
        first: dict[int, Decision] = {}
        for decision in self.rounds:
            first.setdefault(decision.round, decision)
        return list(first.values())

    def add(self, event: Event) -> None:
        """Add the run's next event."""
        self._extend([event])

    def add_chunk(self, block: JournalChunk, *, old: bool) -> None:
        """Add a part of the journal. An `old` one is too early for `recent`, and decodes faster."""
        self._extend(block.decode(_fast_decoder) if old else block.events())

    def _extend(self, events: Sequence[Any]) -> None:
        steps: list[Step | _StepWithoutTowers] = []
        for event in events:
            if type(event) is _StepWithoutTowers or type(event) is Step:
                steps.append(event)
                if event.metrics:
                    self._add_metrics(event.step, event.metrics)
            elif type(event) is Sample:
                self.sample = event
            elif type(event) is Logged:
                self._add_metrics(event.step, event.metrics)
            else:
                if isinstance(event, Started | Notice):  # these need the steps before them
                    self._add_steps(steps)
                    steps = []
                self._add_other(event)
        self._add_steps(steps)
        if events:
            self.seq = events[-1].seq

    def _add_steps(self, steps: Sequence[Step | _StepWithoutTowers]) -> None:
        if not steps:
            return
        columns.extend(self.steps, [event.step for event in steps])
        columns.extend(self.seqs, [event.seq for event in steps])
        columns.extend(self.losses, [event.loss for event in steps])
        columns.extend(self.worst_losses, [event.worst_loss for event in steps])
        columns.extend(self.lrs, [event.lr for event in steps])
        columns.extend(self.rates, [event.rate for event in steps])
        columns.extend_total(self.tokens, [event.tokens for event in steps])
        columns.extend_total(self.seconds, [event.seconds for event in steps])
        for event in steps:
            if event.inertia is not None:
                self.inertias.add(event.step, event.inertia)
            if event.worst_staleness is not None:
                self.staleness.add(event.step, event.worst_staleness)
        if isinstance(steps[-1], Step):
            self.recent.extend(event for event in steps[-_RECENT_STEPS:] if isinstance(event, Step))

    def _add_other(self, event: Event) -> None:
        self.milestones.add(event, self.steps[-1] if self.steps else 0)
        if isinstance(event, Translations):
            self.translations = event
        elif isinstance(event, Answers):
            self.answers = event
        elif isinstance(event, Scatter):
            self.scatter = event
        elif isinstance(event, Clusters):
            self.clusters = event
        elif not isinstance(event, Neighbours | Fit | Step | Logged | Sample):
            if len(self.log) == _LOG_LINES:  # decisions go first, since the ledger has them too
                self.log.remove(next((e for e in self.log if isinstance(e, Decision)), self.log[0]))
            self.log.append(event)
            if isinstance(event, Started):
                self._abandon_beyond(event.step)
            elif isinstance(event, Decision):
                self._add_decision(event)

    def _add_metrics(self, step: int, metrics: dict[str, float | None]) -> None:
        for name, value in metrics.items():
            if name not in self.metrics:
                self.metrics[name] = Series()
            self.metrics[name].add(step, value)

    def _add_decision(self, decision: Decision) -> None:
        # A worker killed before its first checkpoint validates step 0 again when it restarts.
        if decision.step == 0:
            self.decisions.clear()
        self.decisions.append(decision)

    def _abandon_beyond(self, step: int) -> None:
        metrics = (self.losses, self.worst_losses, self.lrs, self.rates, self.tokens, self.seconds)
        columns.cut(self.steps, step, self.seqs, *metrics)
        for series in (self.inertias, self.staleness, *self.metrics.values()):
            columns.cut(series.steps, step, series.values)
        while self.recent and self.recent[-1].step > step:
            self.recent.pop()
        self.decisions = [decision for decision in self.decisions if decision.step <= step]
        if self.sample and self.sample.step > step:
            self.sample = None
        if self.translations and self.translations.step > step:
            self.translations = None
        if self.answers and self.answers.step > step:
            self.answers = None
        if self.clusters and self.clusters.step > step:
            self.clusters = None
