"""Joins the ranks' reports of each step, and turns those steps into `step` events."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import psutil

from gputui.engine.devices import readings
from gputui.engine.devices.device import Device, Reading, cpus
from gputui.engine.events import Step
from gputui.engine.meter import Meter, StepResult
from gputui.engine.tasks.script.messages import RankStep

_MAX_INCOMPLETE_STEPS = 1000


@dataclass(frozen=True)
class ScriptStep:
    """One optimiser step, with the report of each rank by its number."""

    step: int
    ranks: dict[int, RankStep]

    @property
    def first(self) -> RankStep:
        """The lowest rank's report, which stands for all in what the ranks share."""
        return self.ranks[min(self.ranks)]

    @property
    def loss(self) -> float | None:
        """The mean of the ranks' losses, or None if no loss was seen."""
        losses = [report.loss for report in self.ranks.values() if report.loss is not None]
        return sum(losses) / len(losses) if losses else None


class StepMerger:
    """Holds each step until all ranks have reported it."""

    def __init__(self) -> None:
        self._incomplete: dict[int, dict[int, RankStep]] = defaultdict(dict)
        self._last = -1

    def add(self, rank: int, report: RankStep) -> None:
        if report.step > self._last:
            self._incomplete[report.step][rank] = report

    def take_complete(self, connected: Collection[int]) -> Iterator[ScriptStep]:
        """Yield, in order, the steps for which no report is awaited from the `connected` ranks."""
        for step in sorted(self._incomplete):
            awaited = any(rank not in self._incomplete[step] for rank in connected)
            if awaited and len(self._incomplete) <= _MAX_INCOMPLETE_STEPS:
                return
            self._last = step
            yield ScriptStep(step, self._incomplete.pop(step))


class StepReporter:
    """Summarises steps as `step` events, with a tower for each rank. Throughput is in steps."""

    def __init__(self, devices: Sequence[Device], pids: Sequence[int | None]) -> None:
        """`pids` has the process of each rank, where that is known."""
        ranks, gpus = len(pids), [device for device in devices if device.kind == "gpu"]
        self._towers = [gpus[rank % len(gpus)] for rank in range(ranks)] if gpus else cpus(ranks)
        self._pids = pids
        self._meter = Meter(self._towers, read=self._read_device)
        self._window: list[ScriptStep] = []
        self._seconds = 0.0

    @property
    def due(self) -> bool:
        return self._meter.due

    def add(self, step: ScriptStep) -> None:
        reports = [step.ranks.get(rank) for rank in range(len(self._towers))]
        losses = [report and report.loss for report in reports]
        busy = [
            report.busy if report and report.busy is not None else math.nan for report in reports
        ]
        result = StepResult(
            rows=[],
            losses=np.array([loss or 0.0 for loss in losses]),
            tokens=np.array([float(loss is not None) for loss in losses]),
            compute_seconds=np.array(busy),
            seconds=max(step.first.seconds, 1e-9),
        )
        self._meter.add(step.step, result)
        self._window.append(step)

    def report(self, seconds_before: float) -> Step | None:
        """Summarise the steps since the last report. Earlier steps took `seconds_before`."""
        window, self._window = self._window, []
        if not (event := self._meter.report()):
            return None
        seconds = sum(step.first.seconds for step in window)
        event.lr, event.seconds = _finite(window[-1].first.lr), round(seconds_before + seconds, 3)
        event.rate = round(len(window) / seconds, 6) if seconds else None
        for tower in event.towers:
            tower.rate = event.rate
        if all(step.loss is None for step in window):
            event.worst_loss = event.worst_step = None
        figures = defaultdict(list)
        for step in window:
            if step.first.grad_norm is not None:
                figures["grad_norm"].append(step.first.grad_norm)
            for name, value in step.first.metrics.items():
                figures[name].append(value)
        event.metrics = {name: _finite(sum(v) / len(v)) for name, v in figures.items()}
        return event

    def _read_device(self, device: Device) -> Reading:
        if device.kind == "gpu":
            return readings.read(device)
        with contextlib.suppress(psutil.Error):
            if pid := self._pids[device.index]:
                return Reading(psutil.Process(pid).memory_info().rss, psutil.virtual_memory().total)
        return Reading()


def _finite(value: float | None) -> float | None:
    return float(f"{value:.8g}") if value is not None and math.isfinite(value) else None
