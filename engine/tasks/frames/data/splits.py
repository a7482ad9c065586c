"""A run's training, validation and named sets of frames, mapped and ready to give batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices, sample
from gputui.engine.io.scaling import Moments
from gputui.engine.io.tables.matrix import block_rows
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.batches import FrameBatchPlan, plan_batches
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema

_MAX_SAMPLE_FRAMES = 100_000
_MAX_SAMPLE_NUMBERS = 2**25

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class FrameSplits:
    """The mapped frames of each of a run's sets."""

    schema: FrameSchema
    train: MappedFrames
    valid: MappedFrames | None
    named: dict[str, MappedFrames]

    def plan(self, config: FramesRunConfig, epoch: int) -> FrameBatchPlan:
        return plan_batches(self.train, self.schema.buffer, config, epoch)

    def validation(self, config: FramesRunConfig) -> FrameBatchPlan | None:
        return None if self.valid is None else plan_batches(self.valid, self.schema.buffer, config)

    def sets(self, config: FramesRunConfig) -> dict[str, FrameBatchPlan]:
        buffer = self.schema.buffer
        return {name: plan_batches(frames, buffer, config) for name, frames in self.named.items()}

    def sample_features(self) -> Floats:
        """Returns the features of a sample of the training frames."""
        size = _sample_size(math.prod(self.schema.shape))
        return np.asarray(self.train.features(sample(len(self.train), size)))

    def moments(self) -> list[Floats]:
        """Returns the mean and the scale of each training input, and then of each target.

        Those of an input are [features] where a frame is flat, and otherwise scalars. Those of a
        target are [outputs], and are 0 and 1 for classes. No scale is 0.
        """
        pairs = [*map(self._input_moments, self.schema.inputs)]
        pairs += map(self._target_moments, self.schema.targets)
        return [moment for pair in pairs for moment in pair]

    def _input_moments(self, name: str) -> tuple[Floats, Floats]:
        train, shape = self.train, self.schema.inputs[name].shape
        size, flat = math.prod(shape), len(shape) == 1
        frames = sample(len(train), _sample_size(size))
        read = partial(train.features, name=name)
        mean, scale = _moments(read, frames, size, size if flat else 1)
        return (mean, scale) if flat else (mean.reshape(()), scale.reshape(()))

    def _target_moments(self, name: str) -> tuple[Floats, Floats]:
        train, target = self.train, self.schema.targets[name]
        outputs = target.outputs
        if target.kind != "regression":
            return np.zeros(outputs, np.float32), np.ones(outputs, np.float32)
        if train.record.last_only:
            frames = train.starts[sample(len(train.lengths), _sample_size(outputs))]
        else:
            frames = sample(len(train), _sample_size(outputs))
        # Like the pixels of an input, those of a target share one mean and scale.
        columns = outputs if len(target.shape) == 1 else 1
        mean, scale = _moments(partial(train.labels, name=name), frames, outputs, columns)
        return np.resize(mean, outputs), np.resize(scale, outputs)


def _sample_size(size: int) -> int:
    return min(max(_MAX_SAMPLE_NUMBERS // size, 2), _MAX_SAMPLE_FRAMES)


def _moments(
    read: Callable[[Indices], NDArray[Any]], frames: Indices, size: int, columns: int
) -> tuple[Floats, Floats]:
    moments, step = Moments(columns), block_rows(size)
    for start in range(0, len(frames), step):
        moments.add(read(frames[start : start + step]).reshape(-1, columns))
    mean, scale = (values.astype(np.float32) for values in moments.result())
    # Devices flush smaller numbers to 0.
    return mean, np.where(scale >= np.finfo(np.float32).tiny, scale, np.float32(1))
