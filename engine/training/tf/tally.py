"""Downpour's figures. A step is a batch, and other batches' updates land while it is under way."""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gputui.engine.meter import LearnerActivity, StepResult
from gputui.engine.training.tf.downpour.learners import Result
from gputui.engine.training.tf.feed import Placed


class BatchTally:
    """What has come back of one batch."""

    def __init__(self, batch: Placed, towers: int, metrics: int) -> None:
        self.batch = batch
        self.slices = sum(map(bool, batch.rows))
        self.losses, self.tokens, self.places = np.zeros((3, towers))
        self.metrics = np.zeros(metrics)
        self.fault: str | None = None
        self.worst = (-np.inf, 0, batch.rows[0])

    def add(self, index: int, result: Result) -> None:
        tower, (_, loss, *metrics) = result.tower, result.figures
        tokens = self.batch.tokens[index]
        self.losses[tower] += loss
        self.tokens[tower] += tokens
        self.places[tower] += self.batch.places[index]
        self.metrics += metrics
        mean = np.nan_to_num(loss / max(tokens, 1), nan=np.inf)
        if mean > self.worst[0]:
            self.worst = (mean, tower, self.batch.rows[index])


class LearnerTally:
    """What the learners have done since the last step ended, on whichever batches."""

    def __init__(self, towers: int, metrics: Sequence[str], *, padded: bool) -> None:
        self._metrics = metrics
        self._padded = padded
        self._totals = np.zeros(towers, np.int64)
        self.trouble: list[Literal["failed", "timed out"] | None] = [None] * towers
        self.warm_up = False
        self.restart()

    def restart(self) -> None:
        self._since = time.perf_counter()
        self._tokens, self._compute, self._updates, self._stale = np.zeros((4, len(self._totals)))
        self._worst = 0

    def add(self, result: Result, tokens: float, staleness: int) -> None:
        tower = result.tower
        self._totals[tower] += 1
        self._tokens[tower] += tokens
        self._compute[tower] += result.seconds
        self._updates[tower] += 1
        self._stale[tower] += staleness
        self._worst = max(self._worst, staleness)

    def close(self, batch: BatchTally, notices: Sequence[str]) -> StepResult:
        pace = LearnerActivity(
            tokens=self._tokens,
            updates=self._updates,
            staleness=self._stale,
            worst_staleness=self._worst,
            total_updates=self._totals.tolist(),
            trouble=list(self.trouble),
            worst_slice=batch.worst[1:],
            notices=notices,
        )
        measured = StepResult(
            *((), batch.losses, batch.tokens, self._compute, time.perf_counter() - self._since),
            *(self.warm_up, batch.fault, batch.places if self._padded else None),
            dict(zip(self._metrics, batch.metrics.tolist(), strict=True)),
            pace,
        )
        self.warm_up = False
        self.restart()
        return measured
