"""An epoch as a list of batches, each made when it is asked for."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.mapped import Labels, MappedFrames
from gputui.engine.tasks.frames.data.shuffle import LazyPermutation
from gputui.engine.tasks.frames.data.stored import BufferKind

_AHEAD = 4096
"""Places shuffled at a time: computing a few costs nearly as much."""


class FrameBatch(NamedTuple):
    """Shuffled frames are [rows, ...], and sequences [rows, time, ...]."""

    features: NDArray[np.float32]
    labels: Labels
    """A class's index, or targets on a further axis."""
    weights: NDArray[np.float32]
    """1 for a frame that counts, 0 for padding and for a frame with no label of its own."""
    reset: NDArray[np.bool_]
    """[rows]: the row continues nothing, so its carried state is zeroed first."""


class FrameBatchPlan(ABC):
    """Every frame once. A batch depends only on the data, seed, epoch, shape and position."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _batch(self, position: int) -> FrameBatch: ...

    @abstractmethod
    def members(self, position: int) -> list[Indices]:
        """The frames in each row of a batch."""

    def __getitem__(self, position: int) -> FrameBatch:
        return self._batch(range(len(self))[position])

    def __iter__(self) -> Iterator[FrameBatch]:
        return map(self._batch, range(len(self)))


def make(
    frames: MappedFrames, buffer: BufferKind, config: FramesRunConfig, epoch: int | None = None
) -> FrameBatchPlan:
    """With no epoch, the frames keep their order."""
    count = len(frames) if buffer == "shuffled" else len(frames.lengths)
    shuffle = None if epoch is None else LazyPermutation(count, config.seed, epoch)
    if buffer == "shuffled":
        return _ShuffledPlan(frames, config.train.batch_size, shuffle)
    return _SequencePlan(frames, config.train.batch_size, config.train.seq_length, shuffle)


class _ShuffledPlan(FrameBatchPlan):
    def __init__(self, frames: MappedFrames, rows: int, shuffle: LazyPermutation | None) -> None:
        self._frames, self._rows, self._shuffle = frames, rows, shuffle
        self._recent = (-1, np.zeros(0, np.int64))

    def __len__(self) -> int:
        return -(-len(self._frames) // self._rows)

    def _batch(self, position: int) -> FrameBatch:
        frames, members = self._frames, self._members(position)
        ones = np.ones(len(members), np.float32)
        return FrameBatch(frames.features(members), frames.labels(members), ones, ones.astype(bool))

    def members(self, position: int) -> list[Indices]:
        return list(self._members(position)[:, None])

    def _members(self, position: int) -> Indices:
        span = max(_AHEAD // self._rows, 1) * self._rows
        block, start = divmod(position * self._rows, span)
        known, members = self._recent  # one value, since several threads may ask
        if known != block:
            members = np.arange(block * span, min((block + 1) * span, len(self._frames)))
            members = self._shuffle(members) if self._shuffle else members
            self._recent = (block, members)
        return members[start : start + self._rows]


class _SequencePlan(FrameBatchPlan):
    def __init__(
        self, frames: MappedFrames, slots: int, time: int, shuffle: LazyPermutation | None
    ) -> None:
        self._frames, self._slots, self._time = frames, slots, time
        order = np.arange(len(frames.lengths))
        order = shuffle(order) if shuffle else order
        chunks = -(-frames.lengths[order] // time)
        begin, slot = np.divmod(_turns(chunks, slots), slots)
        self._steps = int((begin + chunks).max())
        # On one line, slot after slot, a binary search finds what each slot holds at a position.
        marks = slot * self._steps + begin
        by_mark = np.argsort(marks, kind="stable")
        self._marks, self._sequences = marks[by_mark], order[by_mark]

    def __len__(self) -> int:
        return self._steps

    def members(self, position: int) -> list[Indices]:
        frames, (sequences, times) = self._frames, self._at(position)
        real = times < frames.lengths[sequences, None]
        return [
            row[own] for row, own in zip(frames.starts[sequences, None] + times, real, strict=True)
        ]

    def _at(self, position: int) -> tuple[Indices, Indices]:
        """Each slot's sequence, and [slots, time] of the times within that."""
        now = np.arange(self._slots) * self._steps + position
        found = np.searchsorted(self._marks, now, "right") - 1
        chunk = now - self._marks[found]
        return self._sequences[found], chunk[:, None] * self._time + np.arange(self._time)

    def _batch(self, position: int) -> FrameBatch:
        frames, (sequences, times) = self._frames, self._at(position)
        lengths = frames.lengths[sequences, None]
        real = times < lengths  # a slot that never had a sequence finds another's, long over
        members = (frames.starts[sequences, None] + times)[real]
        weights = times == lengths - 1 if frames.record.last_only else real
        return FrameBatch(
            _spread(frames.features(members), real),
            _spread(frames.labels(members), real),
            weights.astype(np.float32),
            (times[:, 0] == 0) | ~real[:, 0],
        )


def _turns(chunks: Indices, slots: int) -> Indices:
    """`position × slots + slot` for each sequence, as each takes the first slot to come free."""
    if chunks.min() == chunks.max():
        wave, slot = np.divmod(np.arange(len(chunks)), slots)
        return np.asarray(wave * chunks[0] * slots + slot)
    free, replace = list(range(slots)), heapq.heapreplace
    turns = (replace(free, free[0] + step) for step in (chunks * slots).data)
    return np.fromiter(turns, np.int64, len(chunks))


def _spread(values: NDArray[Any], real: NDArray[np.bool_]) -> NDArray[Any]:
    table = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
    table[real] = values
    return table
