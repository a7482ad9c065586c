"""Laying bytes out as persistent rows, and sharing the rows among towers.

Row r of one window continues row r of the last, so a model can carry its state along a row.
A window is a pure function of its position: nothing here remembers where a run has got to.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Each row of a scored text starts with no context. Short rows would overstate the loss.
_SHORTEST_SCORED_ROW = 512


class ByteBatch(NamedTuple):
    """Part of a batch. Every array has one entry a row on its first axis."""

    inputs: NDArray[np.int64]
    """[rows, time]"""
    targets: NDArray[np.int64]
    """[rows, time]: the bytes one further on."""
    weights: NDArray[np.float32]
    """[rows, time]: 1 for a real target, 0 for padding."""
    reset: NDArray[np.bool_]
    """[rows]: the row's carried state is zeroed first."""


def updates_in(size: int, batch: int, window: int) -> int:
    return max(size - 1, 0) // (batch * window)


@dataclass(frozen=True)
class TrainingRows:
    """`batch` rows of `updates × window` consecutive bytes. The few left over are not used."""

    text: NDArray[np.uint8]
    shard_starts: NDArray[np.int64]
    batch: int
    window: int

    def __len__(self) -> int:
        return updates_in(len(self.text), self.batch, self.window)

    def starts(self, position: int) -> NDArray[np.int64]:
        """Where in the text each row's window begins."""
        if not 0 <= position < len(self):
            raise IndexError(position)
        return (np.arange(self.batch) * len(self) + position) * self.window

    def __getitem__(self, position: int) -> ByteBatch:
        starts = self.starts(position)
        block = self.text[starts[:, None] + np.arange(self.window + 1)].astype(np.int64)
        # A row is reset in its first window that starts inside a new shard.
        before, now = np.searchsorted(self.shard_starts, [starts - self.window, starts], "right")
        weights = np.ones((self.batch, self.window), np.float32)
        return ByteBatch(block[:, :-1], block[:, 1:], weights, (now != before) | (position == 0))


@dataclass(frozen=True)
class ScoringRows:
    """Every byte of a text but its first as a target, once, in windows padded to `batch` rows."""

    text: NDArray[np.uint8]
    batch: int
    window: int

    @property
    def row_length(self) -> int:
        targets = len(self.text) - 1
        rows = min(self.batch, max(targets // _SHORTEST_SCORED_ROW, 1))
        return -(-targets // rows)

    def __len__(self) -> int:
        return -(-self.row_length // self.window)

    def __getitem__(self, position: int) -> ByteBatch:
        if not 0 <= position < len(self):
            raise IndexError(position)
        length, last = self.row_length, len(self.text) - 1
        columns = position * self.window + np.arange(self.window + 1)
        offsets = np.arange(self.batch)[:, None] * length + columns
        block = self.text[np.minimum(offsets, last)].astype(np.int64)
        real = (columns[1:] <= length) & (offsets[:, 1:] <= last)
        reset = np.full(self.batch, position == 0)
        return ByteBatch(block[:, :-1], block[:, 1:], real.astype(np.float32), reset)
