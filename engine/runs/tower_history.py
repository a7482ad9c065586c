"""Collects each tower's metrics over a whole run. They cost far more to read than a `History`."""

import math
from array import array
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, get_args

import msgspec

from gputui.engine.runs import columns
from gputui.engine.runs.journal import JournalChunk

TowerMetric = Literal["loss", "rate", "busy", "staleness"]


class _Tower(msgspec.Struct, gc=False):
    device: str
    loss: float | None = None
    rate: float | None = None
    busy: float | None = None
    staleness: float | None = None


class _Event(msgspec.Struct, gc=False):
    event: str
    seq: int = 0
    step: int = 0
    towers: tuple[_Tower, ...] = ()


_decoder = msgspec.json.Decoder(_Event)


@dataclass
class TowerHistory:
    """Each tower's metrics at every step event, without the steps that a restart abandoned."""

    steps: "array[int]" = field(default_factory=columns.ints)
    figures: dict[str, dict[TowerMetric, "array[float]"]] = field(default_factory=dict)
    """The columns by device, in the order that devices joined. Each is as long as `steps`."""
    seq: int = 0

    def add_chunk(self, chunk: JournalChunk, *, old: bool) -> None:
        events = [
            event for event in chunk.decode(_decoder) if event.towers or event.event == "started"
        ]
        for devices, group in groupby(
            events, lambda event: [tower.device for tower in event.towers]
        ):
            if devices:
                self._add_steps(devices, list(group))
            else:
                columns.cut(self.steps, min(event.step for event in group), *self._columns())
        if events:
            self.seq = events[-1].seq

    def _add_steps(self, devices: list[str], events: list[_Event]) -> None:
        for device, index in {device: i for i, device in enumerate(devices)}.items():
            towers, by_metric = (
                [event.towers[index] for event in events],
                self.figures.setdefault(device, {}),
            )
            for metric in get_args(TowerMetric):
                values = [getattr(tower, metric) for tower in towers]
                if metric not in by_metric and values.count(None) < len(values):
                    by_metric[metric] = _gap(len(self.steps))
                if metric in by_metric:
                    columns.extend(by_metric[metric], values)
        self.steps.fromlist([event.step for event in events])
        for column in self._columns():
            column.extend(_gap(len(self.steps) - len(column)))

    def _columns(self) -> list["array[float]"]:
        return [column for by_metric in self.figures.values() for column in by_metric.values()]


def _gap(length: int) -> "array[float]":
    return array("f", [math.nan]) * length
