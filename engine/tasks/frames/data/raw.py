"""Holds the frames of one file as the user laid them out, and reads them in blocks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables.matrix import block_rows
from gputui.engine.io.tables.raw_table import RawTable
from gputui.engine.text import printable

ArrayLayout = Literal["frames", "padded", "sequences"]
"""What an array's rows are: frames, sequences padded to [longest, ...], or one value a sequence."""


@dataclass(frozen=True)
class RawArray:
    """The features or the labels of one file."""

    description: str
    """How messages refer to the array."""
    values: NDArray[Any]
    layout: ArrayLayout = "frames"
    names: tuple[str, ...] = ()
    """The column names, if the array came from a table."""
    convert: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    """Turns a block of rows of `values` into frames, if it is not that already."""
    image_shape: tuple[int, ...] = ()
    """What `convert` decodes each row to, if `values` only numbers image files."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one frame's values. A scalar counts as (1,)."""
        if self.image_shape:
            return self.image_shape
        if self.names:
            return (len(self.names),)
        return self.values.shape[1 + (self.layout == "padded") :] or (1,)


@dataclass(frozen=True)
class RawFrames:
    """One file's features and labels, before they are checked and stored."""

    path: Path
    features: RawArray
    labels: RawArray
    lengths: Indices | None = None
    """The frames in each sequence, or None if there are no sequences."""
    label_texts: list[str] | None = None
    """The text that each label's number stands for, if a table's labels are text."""
    order: Indices | None = None
    """The row of each frame, if rows were dropped, or those of a sequence are not together."""
    mappable: tuple[Path, int] | None = None
    """The user's file and where the features start in it, if they can be mapped as they are."""
    notices: list[str] = field(default_factory=list)
    table: RawTable | None = None
    named_inputs: dict[str, RawArray] = field(default_factory=dict)
    named_targets: dict[str, RawArray] = field(default_factory=dict)
    """All of them, if there are several. `features` and `labels` are then the first."""
    weights: dict[str, RawArray] = field(default_factory=dict)
    """The sample weights by target, or under "" for all targets."""
    unlabelled: bool = False
    """There are no labels, and `labels` only repeats the features."""
    row_names: Sequence[str] = ()
    """The file of each image."""

    @property
    def inputs(self) -> dict[str, RawArray]:
        return self.named_inputs or {"": self.features}

    @property
    def targets(self) -> dict[str, RawArray]:
        return {} if self.unlabelled else self.named_targets or {"": self.labels}

    def for_target(self, name: str) -> "RawFrames":
        return replace(self, labels=self.targets[name])

    @cached_property
    def starts(self) -> Indices:
        return starts_of(np.zeros(0, np.int64) if self.lengths is None else self.lengths)

    def __len__(self) -> int:
        if self.lengths is not None:
            return int(self.starts[-1])
        return len(self.features.values if self.order is None else self.order)

    @property
    def files(self) -> tuple[tuple[str, int], ...]:
        """The name of each file, and its number of rows or frames."""
        return self.table.files if self.table else ((printable(self.path.name), len(self)),)

    def blocks(self, array: RawArray) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yields the index of each block's first frame, and its [frames, *shape] values."""
        step = block_rows(math.prod(array.shape) * -(-array.values.itemsize // 8))
        for start in range(0, len(self), step):
            stop = min(start + step, len(self))
            if array.layout == "frames":
                rows = slice(start, stop) if self.order is None else self.order[start:stop]
                block = array.values[rows]
            else:
                sequences, times = locate(self.starts, np.arange(start, stop))
                block = array.values[(sequences, times) if array.layout == "padded" else sequences]
            block = array.convert(block) if array.convert else block
            yield start, np.asarray(block).reshape(-1, *array.shape)

    def describe_row(self, array: RawArray, frame: int) -> str:
        """Says where a frame is in the user's file, for a message."""
        if self.row_names:
            return f"{array.description}/{self.row_names[frame]}"
        if array.layout == "frames":
            row = frame if self.order is None else self.order[frame]
            return f"{array.description}, row {row + 1:,}"
        sequence, time = (int(each[0]) + 1 for each in locate(self.starts, np.array([frame])))
        within = f", frame {time:,}" if array.layout == "padded" else ""
        return f"{array.description}, row {sequence:,}{within}"


def starts_of(lengths: Indices) -> Indices:
    """Returns the first frame of each sequence, and then the count of all frames."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def locate(starts: Indices, frames: Indices) -> tuple[Indices, Indices]:
    """Returns each frame's sequence, and its offset within that sequence."""
    sequences = np.searchsorted(starts, frames, "right") - 1
    return sequences, frames - starts[sequences]
