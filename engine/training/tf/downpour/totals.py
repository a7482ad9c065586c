"""Adds up the learners' results into a `StepResult` for each batch.

A downpour step is one batch, but updates from other batches are applied while it is under way. So
losses are totalled by batch, and throughput and staleness by time.
"""

import time
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gputui.engine.meter import LearnerActivity, Predictions, StepResult, join_predictions
from gputui.engine.training.tf.downpour.learners import LearnerResult
from gputui.engine.training.tf.shards import ShardedBatch


class BatchTotals:
    """Totals the losses and metrics of one batch, as its slices come back."""

    def __init__(self, batch: ShardedBatch, towers: int, metrics: int) -> None:
        self.batch = batch
        self.slices = sum(map(bool, batch.rows))
        self.losses, self.tokens, self.padded_tokens = np.zeros((3, towers))
        self.metrics = np.zeros(metrics)
        self.predictions: list[Predictions] = []
        self.error: str | None = None
        self.worst_slice = (0, batch.rows[0])
        """The learner with the highest mean loss so far, and its rows."""
        self._worst_loss = -np.inf

    def add(self, slice_index: int, result: LearnerResult) -> None:
        tower, tokens = result.tower, self.batch.tokens[slice_index]
        self.losses[tower] += result.loss
        self.tokens[tower] += tokens
        self.padded_tokens[tower] += self.batch.padded_tokens[slice_index]
        self.metrics += result.metrics
        self.predictions.append(result.predictions)
        mean_loss = np.nan_to_num(result.loss / max(tokens, 1), nan=np.inf)
        if mean_loss > self._worst_loss:
            self._worst_loss, self.worst_slice = mean_loss, (tower, self.batch.rows[slice_index])


class LearnerTotals:
    """Totals what each learner has done since the last step ended, on any batch."""

    def __init__(self, towers: int, metrics: Sequence[str], *, padded: bool) -> None:
        self._metrics = metrics
        self._padded = padded
        self._total_updates = np.zeros(towers, np.int64)
        self.trouble: list[Literal["failed", "timed out"] | None] = [None] * towers
        self.warm_up = False
        self.restart()

    def restart(self) -> None:
        self._started_at = time.perf_counter()
        towers = len(self._total_updates)
        self._tokens, self._seconds, self._updates, self._staleness = np.zeros((4, towers))
        self._worst_staleness = 0

    def add(self, result: LearnerResult, tokens: float, staleness: int) -> None:
        tower = result.tower
        self._total_updates[tower] += 1
        self._tokens[tower] += tokens
        self._seconds[tower] += result.seconds
        self._updates[tower] += 1
        self._staleness[tower] += staleness
        self._worst_staleness = max(self._worst_staleness, staleness)

    def end_step(self, batch: BatchTotals, notices: Sequence[str]) -> StepResult:
        """Reports the step that finished `batch`, and starts the next step's totals."""
        activity = LearnerActivity(
            tokens=self._tokens,
            updates=self._updates,
            staleness=self._staleness,
            worst_staleness=self._worst_staleness,
            total_updates=self._total_updates.tolist(),
            trouble=list(self.trouble),
            worst_slice=batch.worst_slice,
            notices=notices,
        )
        result = StepResult(
            rows=(),
            losses=batch.losses,
            tokens=batch.tokens,
            compute_seconds=self._seconds,
            seconds=time.perf_counter() - self._started_at,
            warm_up=self.warm_up,
            error=batch.error,
            padded_tokens=batch.padded_tokens if self._padded else None,
            metrics=dict(zip(self._metrics, batch.metrics.tolist(), strict=True)),
            predictions=join_predictions(batch.predictions),
            learners=activity,
        )
        self.warm_up = False
        self.restart()
        return result
