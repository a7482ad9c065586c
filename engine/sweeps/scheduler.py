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
        rung = trial.passed
        field = self._field(rung)
        if trial not in field or trial.rung_values[rung] is None:
            return False
        if not trial.resumable:  # stopping it would be final, so it has the benefit of the doubt
            places = math.ceil(len(field) / REDUCTION)
        elif to_come := self._to_come(rung):
            # An early leader is usually overtaken, so the places are given out slowly at first.
            places = int(len(field) / REDUCTION * len(field) / (len(field) + to_come))
        else:
            places = max(len(field) // REDUCTION, 1)
        return field.index(trial) < places

    def next_to_resume(self) -> Trial | None:
        """Return the stopped trial to promote next: the best, at the highest rung that has one."""
        waiting = [t for t in self.trials if t.pruned and t.resumable and self.may_go_on(t)]
        return min(
            waiting,
            key=lambda trial: (-trial.passed, rank(trial.rung_values[trial.passed], self.maximise)),
            default=None,
        )

    def unfinished_best(self) -> Trial | None:
        """Once nothing else is left to do, return a stopped trial that no finished one beats."""
        scored = [trial for trial in self.trials if trial.value is not None]
        finished = [trial for trial in scored if trial.state == "done"]
        stopped = [t for t in scored if t.pruned and (t.resumable or not finished)]
        best = min(finished + stopped, key=lambda t: rank(t.value, self.maximise), default=None)
        return best if best and best.pruned else None

    def is_out(self, trial: Trial) -> bool:
        """Whether a stopped trial is too far behind to be promoted, whatever the others do."""
        rung = trial.passed
        field = self._field(rung)
        places = max((len(field) + self._to_come(rung)) // REDUCTION, 1)
        return not trial.resumable or trial not in field or field.index(trial) >= places

    def _field(self, rung: int) -> list[Trial]:
        """Return the trials that compete at a rung, best first."""
        reached = [
            trial for trial in self.trials if len(trial.rung_values) > rung and not trial.is_dropped
        ]
        return sorted(reached, key=lambda trial: rank(trial.rung_values[rung], self.maximise))

    def _to_come(self, rung: int) -> int:
        """Estimate how many more trials will reach a rung."""
        on_the_way = [
            trial
            for trial in self.trials
            if len(trial.rung_values) <= rung
            and not (trial.is_dropped or trial.state == "done")
            and not (trial.pruned and not (trial.resumable and self.may_go_on(trial)))
        ]
        expected: float = (self.planned - len(self.trials)) / REDUCTION**rung
        expected += sum(REDUCTION ** min(trial.passed - rung, 0) for trial in on_the_way)
        return math.ceil(expected)
