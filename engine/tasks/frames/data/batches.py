"""Plans an epoch of frames as a list of batches, each built when it is asked for."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.shuffle import LazyPermutation
from gputui.engine.tasks.frames.data.stored import BufferKind
from gputui.engine.training.nested import map_arrays

_SHUFFLE_BLOCK = 4096
"""The number of frames shuffled at a time, since computing only a few costs nearly as much."""


class FrameBatch(NamedTuple):
    """A batch of shuffled frames, [rows, ...], or of sequences, [rows, time, ...]."""

    features: Any
    """An array, or a dict of them for named inputs. `FrameSchema.inputs` describes them."""
    labels: Any
    """An array, or a dict of them for named targets. `FrameSchema.targets` describes them."""
    weights: NDArray[np.float32]
    """1 for a frame that counts, 0 for padding and for a frame with no label of its own."""
    reset: NDArray[np.bool_]
    """[rows]: the row continues nothing, so its carried state is zeroed first."""
    sample_weights: Any = None
    """None, an array, or a dict by target. It has the shape of `weights`, followed by the
    target's axes if each position has its own weight. Class weights are multiplied in."""
    divisors: NDArray[np.float32] | None = None
    """The same in each row: what the loss's parts are divided by. The objective fills this in."""


class FrameBatchPlan(ABC):
    """The batches of one epoch, which hold every frame once.

    A batch depends only on the data, the seed, the epoch, the batch shape and its position.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _batch(self, position: int) -> FrameBatch: ...

    @abstractmethod
    def members(self, position: int) -> list[Indices]:
        """Returns the indices of the frames in each row of a batch."""

    def __getitem__(self, position: int) -> FrameBatch:
        return self._batch(range(len(self))[position])

    def __iter__(self) -> Iterator[FrameBatch]:
        return map(self._batch, range(len(self)))


def plan_batches(
    frames: MappedFrames, buffer: BufferKind, config: FramesRunConfig, epoch: int | None = None
) -> FrameBatchPlan:
    """Plans an epoch's batches. With no epoch, the frames keep their order."""
    count = len(frames) if buffer == "shuffled" else len(frames.lengths)
    shuffle = None if epoch is None else LazyPermutation(count, config.seed, epoch)
    if buffer == "shuffled":
        return _ShuffledPlan(frames, config.train.batch_size, shuffle)
    return _SequencePlan(frames, config.train.batch_size, config.train.seq_length, shuffle)


class _ShuffledPlan(FrameBatchPlan):
    """Batches of independent frames, one in each row."""

    def __init__(self, frames: MappedFrames, rows: int, shuffle: LazyPermutation | None) -> None:
        self._frames, self._rows, self._shuffle = frames, rows, shuffle
        self._cached = (-1, np.zeros(0, np.int64))

    def __len__(self) -> int:
        return -(-len(self._frames) // self._rows)

    def _batch(self, position: int) -> FrameBatch:
        frames, members = self._frames, self._members(position)
        ones = np.ones(len(members), np.float32)
        features, labels, sample_weights = frames.batch_fields(members)
        return FrameBatch(features, labels, ones, ones.astype(bool), sample_weights)

    def members(self, position: int) -> list[Indices]:
        return list(self._members(position)[:, None])

    def _members(self, position: int) -> Indices:
        span = max(_SHUFFLE_BLOCK // self._rows, 1) * self._rows
        block, start = divmod(position * self._rows, span)
        cached_block, members = self._cached  # one attribute, since several threads may ask
        if cached_block != block:
            members = np.arange(block * span, min((block + 1) * span, len(self._frames)))
            members = self._shuffle(members) if self._shuffle else members
            self._cached = (block, members)
        return members[start : start + self._rows]


class _SequencePlan(FrameBatchPlan):
    """Batches in which each row, or slot, streams whole sequences, `time` frames at a step."""

    def __init__(
        self, frames: MappedFrames, slots: int, time: int, shuffle: LazyPermutation | None
    ) -> None:
        self._frames, self._slots, self._time = frames, slots, time
        order = np.arange(len(frames.lengths))
        order = shuffle(order) if shuffle else order
        chunks = -(-frames.lengths[order] // time)
        begin, slot = np.divmod(_assign_slots(chunks, slots), slots)
        self._steps = int((begin + chunks).max())
        # With the slots' timelines end to end, one binary search finds what each holds at a step.
        start_keys = slot * self._steps + begin
        by_key = np.argsort(start_keys, kind="stable")
        self._start_keys, self._sequences = start_keys[by_key], order[by_key]

    def __len__(self) -> int:
        return self._steps

    def members(self, position: int) -> list[Indices]:
        frames, (sequences, times) = self._frames, self._sequences_at(position)
        real = times < frames.lengths[sequences, None]
        return [
            row[mask]
            for row, mask in zip(frames.starts[sequences, None] + times, real, strict=True)
        ]

    def _sequences_at(self, position: int) -> tuple[Indices, Indices]:
        """Returns each slot's sequence, and the [slots, time] offsets of the frames within it."""
        keys = np.arange(self._slots) * self._steps + position
        current = np.searchsorted(self._start_keys, keys, "right") - 1
        chunk = keys - self._start_keys[current]
        return self._sequences[current], chunk[:, None] * self._time + np.arange(self._time)

    def _batch(self, position: int) -> FrameBatch:
        frames, (sequences, times) = self._frames, self._sequences_at(position)
        lengths = frames.lengths[sequences, None]
        real = times < lengths  # a slot that never had a sequence finds another's, long over
        members = (frames.starts[sequences, None] + times)[real]
        weights = times == lengths - 1 if frames.record.last_only else real
        scatter = partial(_scatter, real=real)
        features, labels, sample_weights = map_arrays(scatter, frames.batch_fields(members))
        reset = (times[:, 0] == 0) | ~real[:, 0]
        return FrameBatch(features, labels, weights.astype(np.float32), reset, sample_weights)


def _assign_slots(chunks: Indices, slots: int) -> Indices:
    """Assigns each sequence to the first slot that comes free.

    Returns `position × slots + slot` for each, where `position` is the batch that it starts in.
    """
    if chunks.min() == chunks.max():
        turn, slot = np.divmod(np.arange(len(chunks)), slots)
        return np.asarray(turn * chunks[0] * slots + slot)
    free, replace = list(range(slots)), heapq.heapreplace
    assigned = (replace(free, free[0] + step) for step in (chunks * slots).data)
    return np.fromiter(assigned, np.int64, len(chunks))


def _scatter(values: NDArray[Any], real: NDArray[np.bool_]) -> NDArray[Any]:
    """Scatters `values` to where `real` is true, in an array that is otherwise zeros."""
    padded = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
    padded[real] = values
    return padded
