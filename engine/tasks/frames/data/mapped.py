"""Prepared frames, mapped from disk: all of a set, or one side of its split."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.data.raw import locate, starts_of
from gputui.engine.tasks.frames.data.stored import StoredFrames

Labels = NDArray[np.int64] | NDArray[np.float32]


class MappedFrames:
    """Frames numbered from 0, with those of a sequence next to one another."""

    def __init__(
        self,
        record: StoredFrames,
        folder: Path,
        held: Indices | None = None,
        *,
        inside: bool = False,
    ) -> None:
        """`held` lists sequences, or frames if there are none: those to leave out, or to take."""
        self.record = record
        self._features, self._labels = record.features.open(folder), record.labels.open(folder)
        self._held, self._inside = np.zeros(0, np.int64) if held is None else held, inside
        self._kept_before = self._held - np.arange(len(self._held))
        units = record.sequences or record.frames
        units = len(self._held) if inside else units - len(self._held)
        self.lengths = np.zeros(0, np.int64)
        """Of each sequence here."""
        if record.lengths:
            every = record.lengths.open(folder)
            self._firsts, self._sequences = starts_of(every), self._units(np.arange(units))
            self.lengths = every[self._sequences]
        self.starts = starts_of(self.lengths)
        self._count = int(self.starts[-1]) if record.lengths else units

    def __len__(self) -> int:
        return self._count

    def rows(self, frames: Indices) -> Indices:
        """Where these frames are in the whole set."""
        if not self.record.lengths:
            return self._units(frames)
        sequences, times = locate(self.starts, frames)
        return self._firsts[self._sequences[sequences]] + times

    def features(self, frames: Indices) -> NDArray[np.float32]:
        """[frames, *shape]"""
        rows = self.rows(frames)
        found = self._features[locate(self._firsts, rows) if self.record.padded else rows]
        return found.astype(np.float32, copy=False)

    def labels(self, frames: Indices) -> Labels:
        """[frames] classes, or [frames, outputs] targets."""
        found = self._labels[self.rows(frames)]
        return found.astype(np.int64) if found.ndim == 1 else found

    def _units(self, indices: Indices) -> Indices:
        if self._inside:
            return self._held[indices]
        return indices + np.searchsorted(self._kept_before, indices, "right")
