"""Memory-maps prepared frames: a whole set, or one side of its validation split."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices
from gputui.engine.tasks.frames.data.raw import locate, starts_of
from gputui.engine.tasks.frames.data.stored import StoredFrames

Labels = NDArray[np.int64] | NDArray[np.float32]
WeightShapes = dict[str, tuple[int, ...]]
"""The shape of a frame's sample weights, by target. It is empty where there are none."""


def weight_shapes(targets: Iterable[str], records: Sequence[StoredFrames]) -> WeightShapes:
    """Returns shapes that can hold the weights of any of these sets."""
    if not any(record.weights for record in records):
        return {}
    shapes = {}
    for name in targets:
        given = (record.weights.get(name, record.weights.get("")) for record in records)
        shapes[name] = max((each.shape[1:] for each in given if each), key=len, default=())
    return shapes


class MappedFrames:
    """Random access to frames, which are numbered from 0 with each sequence's together."""

    def __init__(
        self,
        record: StoredFrames,
        folder: Path,
        held_out: Indices | None = None,
        *,
        only_held_out: bool = False,
        class_weights: Mapping[str, Sequence[float]] | None = None,
        weight_shapes: WeightShapes | None = None,
    ) -> None:
        """Maps the frames that are not `held_out`, or with `only_held_out` those that are.

        `held_out` has the indices of sequences, or of frames if the set has no sequences.
        Batches have weights of `weight_shapes`, or by default those that the set has.
        """
        self.record = record
        self._inputs, self._targets, self._weights = (
            {name: array.open(folder) for name, array in each.items()}
            for each in (
                record.named_inputs or {"": record.features},
                record.named_targets or {"": record.labels},
                record.weights,
            )
        )
        self._weight_shapes = weight_shapes
        self._class_weights = {
            name: np.array(weights, np.float32) for name, weights in (class_weights or {}).items()
        }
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

    def features(self, frames: Indices, name: str = "") -> NDArray[Any]:
        """Returns [frames, *shape] values of the input with this name, or else of the first."""
        name, rows = name or next(iter(self._inputs)), self.rows(frames)
        values = self._inputs[name][locate(self._all_starts, rows) if self.record.padded else rows]
        dtype = np.int64 if name in self.record.integer_inputs else np.float32
        return values.astype(dtype, copy=False)

    def labels(self, frames: Indices, name: str = "") -> Labels:
        """Returns [frames, *shape] labels of the target with this name, or else of the first."""
        values = self._targets[name or next(iter(self._targets))][self.rows(frames)]
        if self.record.autoencoder:
            return values.astype(np.float32, copy=False)
        return values.astype(np.int64) if values.dtype.kind == "i" else values

    def batch_fields(self, frames: Indices) -> tuple[Any, Any, Any]:
        """Returns the features, the labels and the sample weights, as a `FrameBatch` has them."""
        features = {name: self.features(frames, name) for name in self._inputs}
        labels = {name: self.labels(frames, name) for name in self._targets}
        weights = None
        has_weights = self._weights if self._weight_shapes is None else self._weight_shapes
        if has_weights or self._class_weights:
            each = {name: self._sample_weights(frames, name, labels[name]) for name in labels}
            weights = each.get("", each)
        return features.get("", features), labels.get("", labels), weights

    def given_weights(self, frames: Indices, name: str) -> NDArray[np.float32]:
        """Returns the sample weights that the files give a target, which are 1 if none."""
        stored = self._weights.get(name, self._weights.get(""))
        return np.ones(len(frames), np.float32) if stored is None else stored[self.rows(frames)]

    def _sample_weights(self, frames: Indices, name: str, labels: Labels) -> NDArray[np.float32]:
        weights = self.given_weights(frames, name)
        if (shape := (self._weight_shapes or {}).get(name)) and weights.ndim == 1:
            weights = np.multiply.outer(weights, np.ones(shape, np.float32))
        if name not in self._class_weights:
            return weights
        # An ignored label may be out of range. Its weight is never used.
        by_class = self._class_weights[name].take(labels.astype(np.int64), mode="clip")
        return by_class * weights.reshape(weights.shape + (1,) * (labels.ndim - weights.ndim))

    def _unsplit(self, indices: Indices) -> Indices:
        """Maps indices of sequences, or of frames if there are none, to those in the whole set."""
        if self._only_held_out:
            return self._held_out[indices]
        return indices + np.searchsorted(self._kept_before, indices, "right")
