"""Each tower's figures over a whole run. They cost far more to read than the rest of a history."""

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
    steps: "array[int]" = field(default_factory=columns.ints)
    figures: dict[str, dict[TowerMetric, "array[float]"]] = field(default_factory=dict)
    """By device, in the order that they joined. Each column is as long as `steps`."""
    seq: int = 0

    def add_chunk(self, block: JournalChunk, *, old: bool) -> None:
        events = [one for one in block.decode(_decoder) if one.towers or one.event == "started"]
        for devices, alike in groupby(events, lambda one: [tower.device for tower in one.towers]):
            if devices:
                self._advance(devices, list(alike))
            else:
                columns.cut(self.steps, min(one.step for one in alike), *self._columns())
        if events:
            self.seq = events[-1].seq

    def _advance(self, devices: list[str], events: list[_Event]) -> None:
        for device, place in {device: i for i, device in enumerate(devices)}.items():
            towers, own = [one.towers[place] for one in events], self.figures.setdefault(device, {})
            for figure in get_args(TowerMetric):
                values = [getattr(tower, figure) for tower in towers]
                if figure not in own and values.count(None) < len(values):
                    own[figure] = _gap(len(self.steps))
                if figure in own:
                    columns.extend(own[figure], values)
        self.steps.fromlist([one.step for one in events])
        for column in self._columns():
            column.extend(_gap(len(self.steps) - len(column)))

    def _columns(self) -> list["array[float]"]:
        return [column for own in self.figures.values() for column in own.values()]


def _gap(length: int) -> "array[float]":
    return array("f", [math.nan]) * length
