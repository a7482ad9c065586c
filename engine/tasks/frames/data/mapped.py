"""Memory-maps prepared frames: a whole set, or one side of its validation split."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.data.raw import locate, starts_of
from gputui.engine.tasks.frames.data.stored import StoredFrames

Labels = NDArray[np.int64] | NDArray[np.float32]


class MappedFrames:
    """Random access to frames, which are numbered from 0 with each sequence's together."""

    def __init__(
        self,
        record: StoredFrames,
        folder: Path,
        held_out: Indices | None = None,
        *,
        only_held_out: bool = False,
    ) -> None:
        """Maps the frames that are not `held_out`, or with `only_held_out` those that are.

        `held_out` has the indices of sequences, or of frames if the set has no sequences.
        """
        self.record = record
        self._features, self._labels = record.features.open(folder), record.labels.open(folder)
        self._held_out = np.zeros(0, np.int64) if held_out is None else held_out
        self._only_held_out = only_held_out
        self._kept_before = self._held_out - np.arange(len(self._held_out))
        count = record.sequences or record.frames
        count = len(self._held_out) if only_held_out else count - len(self._held_out)
        self.lengths = np.zeros(0, np.int64)
        """The length of each sequence on this side of the split."""
        if record.lengths:
            all_lengths = record.lengths.open(folder)
            self._all_starts = starts_of(all_lengths)
            self._sequences = self._unsplit(np.arange(count))
            self.lengths = all_lengths[self._sequences]
        self.starts = starts_of(self.lengths)
        self._count = int(self.starts[-1]) if record.lengths else count

    def __len__(self) -> int:
        return self._count

    def rows(self, frames: Indices) -> Indices:
        """Returns the indices of these frames in the whole set, before the split."""
        if not self.record.lengths:
            return self._unsplit(frames)
        sequences, times = locate(self.starts, frames)
        return self._all_starts[self._sequences[sequences]] + times

    def features(self, frames: Indices) -> NDArray[np.float32]:
        """Returns [frames, *shape] features."""
        rows = self.rows(frames)
        values = self._features[locate(self._all_starts, rows) if self.record.padded else rows]
        return values.astype(np.float32, copy=False)

    def labels(self, frames: Indices) -> Labels:
        """Returns [frames] class indices, or [frames, outputs] targets."""
        values = self._labels[self.rows(frames)]
        return values.astype(np.int64) if values.ndim == 1 else values

    def _unsplit(self, indices: Indices) -> Indices:
        """Maps indices of sequences, or of frames if there are none, to those in the whole set."""
        if self._only_held_out:
            return self._held_out[indices]
        return indices + np.searchsorted(self._kept_before, indices, "right")
