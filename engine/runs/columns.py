"""Stores metrics by step in compact arrays, since a long run has millions. NaN marks a gap."""

import math
import struct
from array import array
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import numpy as np


def ints() -> "array[int]":
    return array("q")


def doubles() -> "array[float]":
    return array("d")


def singles() -> "array[float]":
    return array("f")


def extend(column: "array[Any]", values: list[Any]) -> None:
    """Append values to a column, with NaN for None."""
    try:
        # This is several times as fast as `fromlist`.
        column.frombytes(struct.pack(f"{len(values)}{column.typecode}", *values))
    except (struct.error, OverflowError):
        column.fromlist([math.nan if value is None else value for value in values])


def extend_total(column: "array[float]", values: list[Any]) -> None:
    """Append values to a running total, which stays unchanged where a value is None."""
    start = len(column)
    extend(column, values)
    tail = np.frombuffer(column)[max(start - 1, 0) :]
    np.fmax.accumulate(tail, out=tail)
    if len(tail) and math.isnan(tail[0]):
        tail[np.isnan(tail)] = 0


def cut(steps: "array[int]", step: int, *columns: "array[Any]") -> None:
    """Drop the entries after `step` from `steps` and from its parallel columns."""
    keep = bisect_right(steps, step)
    for column in (steps, *columns):
        del column[keep:]


@dataclass
class Series:
    """One metric's `values`, and the `steps` at which it was measured."""

    steps: "array[int]" = field(default_factory=ints)
    values: "array[float]" = field(default_factory=doubles)

    def add(self, step: int, value: float | None) -> None:
        self.steps.append(step)
        self.values.append(math.nan if value is None else value)
