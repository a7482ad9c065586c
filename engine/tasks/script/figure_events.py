"""Turns figures whose steps are known into events, of which there may be only so many a second."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading
from gputui.engine.events import Logged, Step, Tower

_BURST_EVENTS = 5000
_EVENTS_PER_SECOND = 4
_PACE_SECONDS = 1.0


class FigureEvents:
    """Makes an event of each addition. Beyond a burst, it merges additions into their means."""

    def __init__(
        self, devices: Sequence[Device], seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """The steps of earlier starts took `seconds`."""
        self._devices = devices
        self._clock = clock
        self._allowance, self._refilled_at = float(_BURST_EVENTS), clock()
        self._events: list[Step | Logged] = []
        self._sums: dict[str, tuple[float, int]] = {}
        self._logged_step = 0
        self._loss_sum, self._losses, self._loss_step = 0.0, 0, 0
        self._worst = (-math.inf, 0)
        self._learning_rate: float | None = None
        self._seconds = seconds
        self._pace: float | None = None
        self._paced_from: tuple[float, int] | None = None
        self._readings = [Reading()] * len(devices)

    def add_figures(self, step: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = (total + value, count + 1)
        self._logged_step = max(self._logged_step, step) if self._allowance < 1 else step
        if figures and self._allowance >= 1:
            self._close_figures()

    def add_loss(self, step: int, loss: float, learning_rate: float | None) -> None:
        self._loss_sum, self._losses, self._loss_step = (
            self._loss_sum + loss,
            self._losses + 1,
            step,
        )
        self._worst = max(self._worst, (math.inf if math.isnan(loss) else loss, step))
        self._learning_rate = learning_rate
        if self._allowance >= 1:
            self._close_loss()

    def take(self, *, flush: bool) -> Iterator[Step | Logged]:
        """Yield the events that are due, or with `flush` all of them."""
        now = self._clock()
        refill = (now - self._refilled_at) * _EVENTS_PER_SECOND
        self._allowance, self._refilled_at = min(self._allowance + refill, _BURST_EVENTS), now
        if flush or self._allowance >= 1:
            self._close_loss()
            self._close_figures()
        events, self._events = self._events, []
        if steps := [event for event in events if isinstance(event, Step)]:
            seconds = self._time_steps(now, steps[-1].step)
            for event in steps:
                event.rate, event.seconds = self._pace, seconds
                event.towers = self._towers(event.loss)
        yield from events

    def _close_figures(self) -> None:
        if self._sums:
            means = {name: _finite(total / count) for name, (total, count) in self._sums.items()}
            self._events.append(Logged(step=self._logged_step, metrics=means))
            self._sums, self._allowance = {}, self._allowance - 1

    def _close_loss(self) -> None:
        if not self._losses:
            return
        event = Step(
            step=self._loss_step,
            loss=_finite(self._loss_sum / self._losses),
            lr=None if self._learning_rate is None else _finite(self._learning_rate),
            rate=None,
            towers=[],
            worst_loss=_finite(self._worst[0]),
            worst_step=self._worst[1],
        )
        self._events.append(event)
        self._loss_sum, self._losses, self._worst = 0.0, 0, (-math.inf, 0)
        self._allowance -= 1

    def _time_steps(self, now: float, step: int) -> float:
        """Update the pace, which is known only from when lines arrive. Returns the time so far."""
        since, first_step = self._paced_from or (now, step)
        is_due = now - since >= _PACE_SECONDS and step > first_step
        if now > since and step > first_step and (is_due or self._pace is None):
            self._pace = float(f"{(step - first_step) / (now - since):.6g}")
        seconds = round(self._seconds + now - since, 3)
        if is_due or self._paced_from is None:
            self._paced_from, self._seconds = (now, step), seconds
            self._readings = [
                readings.read(device) if device.kind == "gpu" else Reading()
                for device in self._devices
            ]
        return seconds

    def _towers(self, loss: float | None) -> list[Tower]:
        return [
            Tower(
                device=device.label,
                loss=loss,
                rate=self._pace,
                memory=reading.memory,
                memory_total=reading.memory_total,
                temperature=reading.temperature,
            )
            for device, reading in zip(self._devices, self._readings, strict=True)
        ]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
