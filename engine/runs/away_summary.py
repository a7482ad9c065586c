"""What happened to a run since some event of its journal."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gputui.engine.events import Decision, Ended, Started
from gputui.engine.runs.history import History
from gputui.engine.runs.milestones import Milestone, NeighbourSighting

_DROP, _RECOVERY = 0.8, 0.9
"""Shares of the usual throughput."""
_LEAST_SPAN = 8
"""Step events whose median is taken together: some two seconds."""
_MOST_SPANS = 4000
_LASTING = 3
"""Spans that a drop must last, and that the usual pace is first learnt from."""
_MEMORY = 20
"""Spans that the usual pace follows."""
_LEAD, _LAG = 120.0, 30.0
"""Seconds of training by which a process may come before a drop, or be noticed after it."""


@dataclass(frozen=True)
class ThroughputDrop:
    step: int
    recovered_step: int | None
    """The step by which it had recovered."""
    usual_throughput: float
    throughput: float
    sightings: list[NeighbourSighting]
    """The processes that came to the run's cards at about that time."""


@dataclass(frozen=True)
class AwaySummary:
    steps: tuple[int, int]
    decisions: list[Decision]
    milestones: list[Milestone]
    drops: list[ThroughputDrop]
    ended: Ended | None

    @classmethod
    def since(cls, history: History, seq: int) -> "AwaySummary":
        first = bisect_right(history.seqs, seq)
        steps = history.steps
        endings = [e for e in history.log if e.seq > seq and isinstance(e, Ended | Started)]
        return cls(
            (steps[first - 1] if first else 0, steps[-1] if steps else 0),
            [one for one in history.decisions if one.seq > seq and one.step],
            [one for one in history.milestones.entries if one.seq > seq],
            list(_drops(history, first)),
            endings[-1] if endings and isinstance(endings[-1], Ended) else None,
        )

    def __bool__(self) -> bool:
        return bool(self.decisions or self.milestones or self.drops or self.ended)


def _drops(history: History, first: int) -> Iterator[ThroughputDrop]:
    """From the step event at index `first`. Other towers have another pace, which is no drop."""
    if history.inertias.steps:  # steps that report an inertia differ in how much work they do
        return
    steps, count = history.steps, len(history.steps)
    span = max(_LEAST_SPAN, math.ceil((count - first) / _MOST_SPANS))
    start = max(first - _MEMORY * span, 0)
    resizes = (one.step for one in history.milestones.entries if one.kind == "resize")
    edges = sorted({start, count, *(max(bisect_right(steps, step), start) for step in resizes)})
    for begin, end in pairwise(edges):
        rates = np.array(history.rates[begin : end - (end - begin) % span]).reshape(-1, span)
        for low, high, usual, rate in _slow(np.median(rates, axis=1).tolist()):
            # The span in which it fell may still have had the usual median.
            near = range(begin + max(low - 1, 0) * span, begin + (low + 1) * span)
            index = next((i for i in reversed(near) if history.rates[i] >= _DROP * usual), near[0])
            index = min(index + 1, near[-1])
            if index >= first:
                until = steps[min(begin + high * span, end - 1)]
                over = high < len(rates) or end < count
                yield ThroughputDrop(
                    steps[index], until if over else None, usual, rate, _came(history, index)
                )


def _slow(rates: list[float]) -> Iterator[tuple[int, int, float, float]]:
    """Each slow stretch's start and end, the pace before it, and its own."""
    usual, learnt, at = 0.0, 0, 0
    while at < len(rates):
        if learnt >= _LASTING and rates[at] < _DROP * usual:
            start = at
            while at < len(rates) and not rates[at] >= _RECOVERY * usual:
                at += 1
            rate = float(np.nanmedian(rates[start:at]))
            if at - start >= _LASTING and rate < _DROP * usual:
                yield start, at, usual, rate
            continue
        if math.isfinite(rates[at]):
            learnt += 1
            usual += (rates[at] - usual) / min(learnt, _MEMORY)
        at += 1


def _came(history: History, index: int) -> list[NeighbourSighting]:
    def seconds(seq: int) -> float:
        return history.seconds[max(bisect_right(history.seqs, seq) - 1, 0)]

    step, fell = history.steps[index], history.seconds[index]
    return [
        visit
        for visit in history.milestones.sightings
        if -_LAG <= fell - seconds(visit.seq) <= _LEAD
        and (visit.left is None or visit.left >= step)
    ]
