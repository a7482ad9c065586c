"""The frames of one file as the user has laid them out, read in order a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables.table import block_rows

ArrayLayout = Literal["frames", "padded", "sequences"]
"""An array has a row for each frame, [sequences, longest, ...], or a row for each sequence."""


@dataclass(frozen=True)
class RawArray:
    """The features or the labels."""

    called: str
    values: NDArray[Any]
    layout: ArrayLayout = "frames"
    names: tuple[str, ...] = ()
    """A table's, for the columns."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one frame's. A lone value counts as a list of one."""
        return self.values.shape[1 + (self.layout == "padded") :] or (1,)


@dataclass(frozen=True)
class RawFrames:
    path: Path
    features: RawArray
    labels: RawArray
    lengths: Indices | None = None
    words: list[str] | None = None
    """The text that each label stands for, where a table's are numbered."""
    order: Indices | None = None
    """The row of each frame, where the rows of a sequence are not together."""
    mappable: tuple[Path, int] | None = None
    """The user's file and where the features start in it, if they can be mapped as they are."""
    notices: list[str] = field(default_factory=list)

    @cached_property
    def starts(self) -> Indices:
        return starts_of(np.zeros(0, np.int64) if self.lengths is None else self.lengths)

    def __len__(self) -> int:
        return len(self.features.values) if self.lengths is None else int(self.starts[-1])

    def blocks(self, of: RawArray) -> Iterator[tuple[int, NDArray[Any]]]:
        """[frames, *shape], each with the index of its first frame."""
        step = block_rows(math.prod(of.shape) * -(-of.values.itemsize // 8))
        for start in range(0, len(self), step):
            stop = min(start + step, len(self))
            if of.layout == "frames":
                rows = slice(start, stop) if self.order is None else self.order[start:stop]
                block = of.values[rows]
            else:
                sequences, times = locate(self.starts, np.arange(start, stop))
                block = of.values[(sequences, times) if of.layout == "padded" else sequences]
            yield start, np.asarray(block).reshape(-1, *of.shape)

    def place(self, of: RawArray, frame: int) -> str:
        """Where a frame is, for a message."""
        if of.layout == "frames":
            row = frame if self.order is None else self.order[frame]
            return f"{of.called}, row {row + 1:,}"
        sequence, time = (int(each[0]) + 1 for each in locate(self.starts, np.array([frame])))
        return f"{of.called}, row {sequence:,}" + f", frame {time:,}" * (of.layout == "padded")


def starts_of(lengths: Indices) -> Indices:
    """[sequences + 1]: the first frame of each, and then the count of all frames."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def locate(starts: Indices, frames: Indices) -> tuple[Indices, Indices]:
    """Each frame's sequence, and its time within that."""
    sequences = np.searchsorted(starts, frames, "right") - 1
    return sequences, frames - starts[sequences]
