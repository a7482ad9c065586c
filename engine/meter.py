"""Aggregates the results of single steps into a few `step` events a second."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading
from gputui.engine.events import BatchSlice, Step, Tower

_MIN_REPORT_SECONDS = 0.25
_MAX_REPORT_SECONDS = 2.0
_READING_SECONDS = 1.0

Predictions = Sequence[NDArray[Any]]
"""The labels, outputs and weights that a `Scorer` needs, with the rows on the first axis."""


def join_predictions(parts: Sequence[Predictions]) -> Predictions:
    """Joins the predictions of several towers or steps."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


class BatchLocation(NamedTuple):
    """Says where to find a step's batch again. The fields are those of a `BatchSlice`."""

    epoch: int
    position: int
    plan: int
    """A checksum of the task's training key."""


@dataclass(frozen=True, kw_only=True)
class LearnerActivity:
    """Records what each downpour learner did during a step, on its batch or on later ones."""

    tokens: NDArray[np.float64]
    updates: NDArray[np.float64]
    staleness: NDArray[np.float64]
    """The staleness of those updates, summed."""
    worst_staleness: int
    total_updates: Sequence[int]
    """The number of updates since the worker started."""
    trouble: Sequence[Literal["failed", "timed out"] | None]
    worst_slice: tuple[int, range]
    """The learner that had the highest loss on the step's own batch, and its rows."""
    notices: Sequence[str]


@dataclass(frozen=True)
class StepResult:
    """Holds the losses and timings of one step. Each array has an entry for every tower."""

    rows: Sequence[range]
    """Each tower's rows of the batch. It is empty in downpour, where they are not fixed."""
    losses: NDArray[np.float64]
    """The loss, summed over the tower's real tokens or points."""
    tokens: NDArray[np.float64]
    compute_seconds: NDArray[np.float64]
    """The time until the tower had its gradient."""
    seconds: float
    """The time of the whole step."""
    warm_up: bool = False
    """Whether the time includes tracing and compiling."""
    error: str | None = None
    """Says what was not finite, and where. The weights must then be rolled back."""
    padded_tokens: NDArray[np.float64] | None = None
    """Real tokens plus padding, for tasks that pad their batches."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Each metric, summed over the real tokens of all towers."""
    predictions: Predictions = ()
    learners: LearnerActivity | None = None

    @property
    def loss(self) -> float:
        """The mean loss per token, over all towers."""
        return float(self.losses.sum() / (self.tokens.sum() or 1))

    def worst_rows(self, location: BatchLocation) -> BatchSlice:
        """Finds the tower, and its rows, with the highest mean loss."""
        if self.learners:
            tower, rows = self.learners.worst_slice
        else:
            means = np.nan_to_num(self.losses / np.maximum(self.tokens, 1), nan=math.inf)
            tower = int(np.argmax(np.where(self.tokens > 0, means, -math.inf)))
            rows = self.rows[tower]
        return BatchSlice(tower=tower, rows=(rows.start, rows.stop), **location._asdict())


class _Entry(NamedTuple):
    step: int
    result: StepResult
    location: BatchLocation | None


class Meter:
    """Collects step results, and summarises them as a `Step` event when a report is due."""

    def __init__(
        self,
        devices: Sequence[Device],
        clock: Callable[[], float] = time.monotonic,
        *,
        mean: bool = True,
        report_share: float = 1 / 3600,
        read: Callable[[Device], Reading] = readings.read,
        score: Callable[[Sequence[Predictions]], Mapping[str, float]] | None = None,
    ) -> None:
        """A report has the mean loss of its steps, or its last step's if `mean` is False.

        `report_share` is the time between reports, as a share of the meter's age. At a fixed
        0.25 s, a week's reports would take gigabytes. `score` computes further metrics.
        """
        self._score = score
        self._mean = mean
        self._report_share = report_share
        self._read_device = read
        self._devices = devices
        self._clock = clock
        self._window: list[_Entry] = []
        self._created_at = self._window_opened_at = clock()
        self._readings: list[Reading] = []
        self._read_at = -math.inf

    def add(self, step: int, result: StepResult, location: BatchLocation | None = None) -> None:
        if not self._window:
            self._window_opened_at = self._clock()
        self._window.append(_Entry(step, result, location))

    @property
    def due(self) -> bool:
        """Whether it is time to call `report`."""
        now = self._clock()
        period = (now - self._created_at) * self._report_share
        period = min(max(period, _MIN_REPORT_SECONDS), _MAX_REPORT_SECONDS)
        return bool(self._window) and now - self._window_opened_at >= period

    def report(self) -> Step | None:
        """Summarises the steps added since the last report, if there are any.

        The caller fills in the fields that only it knows, such as the learning rate.
        """
        window, self._window = self._window, []
        if not window:
            return None
        results = [entry.result for entry in window]
        timed = [result for result in results if not result.warm_up] or results
        seconds = sum(result.seconds for result in timed)
        throughput = np.sum([(r.learners or r).tokens for r in timed], axis=0) / seconds
        busy = np.sum([result.compute_seconds for result in timed], axis=0) / seconds

        counted = results if self._mean else results[-1:]
        losses = np.sum([result.losses for result in counted], axis=0)
        tokens = np.sum([result.tokens for result in counted], axis=0)
        padded = [result.padded_tokens for result in counted if result.padded_tokens is not None]
        total_tokens = tokens.sum() or math.nan  # a chunk of sequences may hold no label
        metrics = {
            name: sum(result.metrics[name] for result in counted) / total_tokens
            for name in results[-1].metrics
        }
        if self._score and results[-1].predictions:
            metrics |= self._score([result.predictions for result in counted])

        rows, device_readings = results[-1].rows, self._recent_readings()
        towers = [
            Tower(
                device=device.label,
                loss=_rounded(losses[i] / tokens[i], 8) if tokens[i] else None,
                rate=_rounded(throughput[i], 6),
                rows=(rows[i].start, rows[i].stop) if rows else None,
                busy=_rounded(min(busy[i], 1), 3),
                memory=reading.memory,
                memory_total=reading.memory_total,
                temperature=reading.temperature,
                tokens=int(tokens[i]) if padded else None,
                padded=int(sum(counts[i] for counts in padded)) if padded else None,
            )
            for i, (device, reading) in enumerate(zip(self._devices, device_readings, strict=True))
        ]
        activity = [result.learners for result in results if result.learners]
        if activity:
            _add_learner_activity(towers, activity)
        worst = max(window, key=lambda entry: np.nan_to_num(entry.result.loss, nan=math.inf))
        return Step(
            step=window[-1].step,
            loss=_rounded(losses.sum() / total_tokens, 8),
            lr=None,
            rate=_rounded(throughput.sum(), 6),
            towers=towers,
            worst_loss=_rounded(worst.result.loss, 8),
            worst_step=worst.step,
            worst_rows=worst.result.worst_rows(worst.location) if worst.location else None,
            worst_staleness=max((step.worst_staleness for step in activity), default=None),
            metrics={name: _rounded(value, 6) for name, value in metrics.items()},
        )

    def _recent_readings(self) -> list[Reading]:
        if self._clock() - self._read_at >= _READING_SECONDS:
            self._readings = [self._read_device(device) for device in self._devices]
            self._read_at = self._clock()
        return self._readings


def _add_learner_activity(towers: Sequence[Tower], activity: Sequence[LearnerActivity]) -> None:
    for i, tower in enumerate(towers):
        updates = sum(step.updates[i] for step in activity) or math.nan
        tower.staleness = _rounded(sum(step.staleness[i] for step in activity) / updates, 3)
        tower.updates, tower.trouble = activity[-1].total_updates[i], activity[-1].trouble[i]


def _rounded(value: float, digits: int) -> float | None:
    """Rounds to significant digits. A value that is not finite becomes None, to fit in JSON."""
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
