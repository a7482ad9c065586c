"""Measured steps, gathered into a few step events a second."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading
from gputui.engine.events import Spot, Step, Tower

_REPORT_SECONDS = (0.25, 2.0)
_REPORT_SHARE = 1 / 3600
"""Of a worker's age. Reports thin out within those bounds, or a week's would take gigabytes."""
_READING_SECONDS = 1.0


class Place(NamedTuple):
    """Where a step's batch is, as in a `Spot`."""

    epoch: int
    position: int
    plan: int


@dataclass(frozen=True)
class Pace:
    """Downpour: what each learner did during a step, on its batch or on later ones."""

    tokens: NDArray[np.float64]
    updates: NDArray[np.float64]
    staleness: NDArray[np.float64]
    """Summed over those updates."""
    worst_staleness: int
    totals: Sequence[int]
    """Updates since the worker started."""
    trouble: Sequence[Literal["failed", "timed out"] | None]
    worst_slice: tuple[int, range]
    """Of the step's own batch: the learner that met the highest loss, and in which rows."""
    notices: Sequence[str]


@dataclass(frozen=True)
class Measured:
    """One step. Each array has an entry for every tower."""

    rows: Sequence[range]
    """Empty where towers have no rows of their own."""
    losses: NDArray[np.float64]
    """Summed over the tower's real tokens, or its points."""
    tokens: NDArray[np.float64]
    compute: NDArray[np.float64]
    """Seconds until the tower had its gradient."""
    seconds: float
    """For the whole step."""
    warm_up: bool = False
    """The time includes tracing and compiling."""
    fault: str | None = None
    """What was not finite, and where. The weights can no longer be trusted."""
    padded: NDArray[np.float64] | None = None
    """Tokens and padding, where batches hold any."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Summed over the real tokens of all towers."""
    pace: Pace | None = None

    @property
    def loss(self) -> float:
        return float(self.losses.sum() / (self.tokens.sum() or 1))

    def spot(self, place: Place) -> Spot:
        """Of the rows with the highest loss."""
        if self.pace:
            tower, rows = self.pace.worst_slice
        else:
            means = np.nan_to_num(self.losses / np.maximum(self.tokens, 1), nan=math.inf)
            tower = int(np.argmax(np.where(self.tokens > 0, means, -math.inf)))
            rows = self.rows[tower]
        return Spot(tower=tower, rows=(rows.start, rows.stop), **place._asdict())


class Meter:
    def __init__(
        self,
        devices: Sequence[Device],
        clock: Callable[[], float] = time.monotonic,
        *,
        mean: bool = True,
        read: Callable[[Device], Reading] = readings.read,
    ) -> None:
        """A report's losses are the `mean` over its steps, or else its last step's."""
        self._mean = mean
        self._read_one = read
        self._devices = devices
        self._clock = clock
        self._window: list[tuple[int, Measured, Place | None]] = []
        self._born = self._opened = clock()
        self._readings: list[Reading] = []
        self._read_at = -math.inf

    def add(self, step: int, measured: Measured, place: Place | None = None) -> None:
        if not self._window:
            self._opened = self._clock()
        self._window.append((step, measured, place))

    @property
    def due(self) -> bool:
        now = self._clock()
        period = min(
            max((now - self._born) * _REPORT_SHARE, _REPORT_SECONDS[0]), _REPORT_SECONDS[1]
        )
        return bool(self._window) and now - self._opened >= period

    def report(self) -> Step | None:
        """The steps added since the last report, if any. The caller fills in what it knows."""
        window, self._window = self._window, []
        if not window:
            return None
        steps = [measured for _, measured, _ in window]
        timed = [measured for measured in steps if not measured.warm_up] or steps
        seconds = sum(measured.seconds for measured in timed)
        counted = steps if self._mean else steps[-1:]
        losses = np.sum([measured.losses for measured in counted], axis=0)
        tokens = np.sum([measured.tokens for measured in counted], axis=0)
        rates = np.sum([(measured.pace or measured).tokens for measured in timed], axis=0) / seconds
        busy = np.sum([measured.compute for measured in timed], axis=0) / seconds
        padded = [measured.padded for measured in counted if measured.padded is not None]
        count = tokens.sum() or math.nan  # a chunk of sequences may hold no label
        sums = {name: sum(m.metrics[name] for m in counted) for name in steps[-1].metrics}
        worst_step, worst, place = max(
            window, key=lambda item: np.nan_to_num(item[1].loss, nan=math.inf)
        )
        rows = steps[-1].rows
        towers = [
            Tower(
                device=device.label,
                loss=_tidy(losses[i] / tokens[i], 8) if tokens[i] else None,
                rate=_tidy(rates[i], 6),
                rows=(rows[i].start, rows[i].stop) if rows else None,
                busy=_tidy(min(busy[i], 1), 3),
                memory=reading.memory,
                memory_total=reading.memory_total,
                temperature=reading.temperature,
                tokens=int(tokens[i]) if padded else None,
                padded=int(sum(places[i] for places in padded)) if padded else None,
            )
            for i, (device, reading) in enumerate(zip(self._devices, self._read(), strict=True))
        ]
        paces = [measured.pace for measured in steps if measured.pace]
        for i, tower in enumerate(towers if paces else ()):
            updates = sum(pace.updates[i] for pace in paces) or math.nan
            tower.staleness = _tidy(sum(pace.staleness[i] for pace in paces) / updates, 3)
            tower.updates, tower.trouble = paces[-1].totals[i], paces[-1].trouble[i]
        return Step(
            step=window[-1][0],
            loss=_tidy(losses.sum() / count, 8),
            lr=None,
            rate=_tidy(rates.sum(), 6),
            towers=towers,
            worst_loss=_tidy(worst.loss, 8),
            worst_step=worst_step,
            worst_rows=worst.spot(place) if place else None,
            worst_staleness=max((pace.worst_staleness for pace in paces), default=None),
            metrics={name: _tidy(total / count, 6) for name, total in sums.items()},
        )

    def _read(self) -> list[Reading]:
        if self._clock() - self._read_at >= _READING_SECONDS:
            self._readings = [self._read_one(device) for device in self._devices]
            self._read_at = self._clock()
        return self._readings


def _tidy(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
