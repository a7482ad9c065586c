"""Asynchronous successive halving: which trials go on past a rung, and which is resumed next.

A rung is a share of a trial's length. Trials are compared there by their best value so far, and
the best third go on. No trial waits for the others: one that is not among the best yet is stopped,
and is resumed if the later results put it there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gputui.engine.sweeps.records import Trial, rank

REDUCTION = 3
"""One trial in this many goes on from a rung, and the next rung is this many times as far."""
ROUNDS = REDUCTION**2
"""The rounds of a trial, so that one ends at each rung."""


def rungs(trials: int) -> list[float]:
    """Choose the rungs. With few trials, a second one would leave nothing to choose between."""
    return [1 / ROUNDS, 1 / REDUCTION] if trials >= ROUNDS else [1 / REDUCTION]


@dataclass(frozen=True)
class Scheduler:
    """Decides from the trials' records alone, so a new driver decides as the last one would."""

    trials: Sequence[Trial]
    planned: int
    maximise: bool

    def may_go_on(self, trial: Trial) -> bool:
        """Whether a trial that is at a rung is to be promoted past it now."""
        return any(trial is other for other in self._promotable(trial.passed))

    def next_to_resume(self) -> Trial | None:
        """Return the stopped trial to promote next: the best, at the highest rung that has one."""
        promotable = (t for rung in reversed(self._rungs) for t in self._promotable(rung))
        return next((trial for trial in promotable if trial.pruned and trial.resumable), None)

    def unfinished_best(self) -> Trial | None:
        """Once nothing else is left to do, return a stopped trial that no finished one beats."""
        scored = [trial for trial in self.trials if trial.value is not None]
        finished = [trial for trial in scored if trial.state == "done"]
        stopped = [t for t in scored if t.pruned and (t.resumable or not finished)]
        best = min(finished + stopped, key=lambda t: rank(t.value, self.maximise), default=None)
        return best if best and best.pruned else None

    def contenders(self) -> set[int]:
        """Return the numbers of the trials at rungs that may yet be promoted."""
        numbers = set()
        for rung in self._rungs:
            field = self._field(rung)
            places = max((len(field) + self._to_come(rung)) // REDUCTION, 1)
            numbers |= {t.number for t in field[:places] if t.passed == rung and t.resumable}
        return numbers

    @property
    def _rungs(self) -> range:
        return range(max((len(trial.rung_values) for trial in self.trials), default=0))

    def _promotable(self, rung: int) -> list[Trial]:
        """Return the trials at this rung that have earned a place beyond it, best first."""
        field = self._field(rung)
        if to_come := self._to_come(rung):
            # An early leader is usually overtaken, so the places are given out slowly at first.
            places = len(field) ** 2 // (REDUCTION * (len(field) + to_come))
        else:
            places = max(len(field) // REDUCTION, 1)
        # Trials improve as the sampler learns, so most of the later ones would earn a place. Once
        # the rung's share of all trials has gone on, only the very best may follow.
        share = max(self.planned // REDUCTION ** (rung + 1), 1)
        if sum(trial.passed > rung for trial in field) >= share:
            places = min(places, max(share // REDUCTION, 1))
        # To stop a trial that cannot resume is final, so it has the benefit of the doubt.
        final_places = math.ceil(len(field) / REDUCTION)
        return [
            trial
            for place, trial in enumerate(field)
            if trial.passed == rung
            and trial.rung_values[rung] is not None
            and place < (places if trial.resumable else final_places)
        ]

    def _field(self, rung: int) -> list[Trial]:
        """Return the trials that compete at a rung, best first."""
        reached = [t for t in self.trials if len(t.rung_values) > rung and not t.is_dropped]
        return sorted(reached, key=lambda trial: rank(trial.rung_values[rung], self.maximise))

    def _to_come(self, rung: int) -> int:
        """Estimate how many more trials will reach a rung."""
        due = {t.number for lower in range(rung) for t in self._promotable(lower) if t.resumable}
        on_the_way = [
            trial
            for trial in self.trials
            if len(trial.rung_values) <= rung
            and not (trial.is_dropped or trial.state == "done")
            and (not trial.pruned or trial.number in due)
        ]
        expected: float = (self.planned - len(self.trials)) / REDUCTION**rung
        expected += sum(REDUCTION ** min(trial.passed - rung, 0) for trial in on_the_way)
        return math.ceil(expected)
