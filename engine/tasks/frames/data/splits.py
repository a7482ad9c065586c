"""A run's frames, ready to give batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices, sample
from gputui.engine.io.scaling import Moments
from gputui.engine.io.tables.table import block_rows
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import batches as plans
from gputui.engine.tasks.frames.data.batches import FrameBatchPlan
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema

_MOST_FRAMES = 100_000
_MOST_NUMBERS = 2**25

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class FrameSplits:
    form: FrameSchema
    train: MappedFrames
    valid: MappedFrames | None
    named: dict[str, MappedFrames]

    def plan(self, config: FramesRunConfig, epoch: int) -> FrameBatchPlan:
        return plans.make(self.train, self.form.buffer, config, epoch)

    def validation(self, config: FramesRunConfig) -> FrameBatchPlan | None:
        return None if self.valid is None else plans.make(self.valid, self.form.buffer, config)

    def sets(self, config: FramesRunConfig) -> dict[str, FrameBatchPlan]:
        buffer = self.form.buffer
        return {name: plans.make(frames, buffer, config) for name, frames in self.named.items()}

    def moments(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean and the scale of training's features, and then of its targets.

        Those of features are [features] where a frame is flat, and otherwise have no axes.
        Those of targets are [outputs], and are 0 and 1 for classes. No scale is 0.
        """
        train, shape, outputs = self.train, self.form.shape, self.form.outputs
        size, flat = math.prod(shape), len(shape) == 1
        frames = sample(len(train), _most(size))
        mean, scale = _moments(train.features, frames, size, size if flat else 1)
        if not flat:
            mean, scale = mean.reshape(()), scale.reshape(())
        if self.form.kind == "classes":
            return mean, scale, np.zeros(outputs, np.float32), np.ones(outputs, np.float32)
        if train.record.last_only:
            frames = train.starts[sample(len(train.lengths), _most(outputs))]
        else:
            frames = sample(len(train), _most(outputs))
        return mean, scale, *_moments(train.labels, frames, outputs, outputs)


def _most(size: int) -> int:
    return min(max(_MOST_NUMBERS // size, 2), _MOST_FRAMES)


def _moments(
    read: Callable[[Indices], NDArray[Any]], frames: Indices, size: int, columns: int
) -> tuple[Floats, Floats]:
    moments, step = Moments(columns), block_rows(size)
    for start in range(0, len(frames), step):
        moments.add(read(frames[start : start + step]).reshape(-1, columns))
    mean, scale = (values.astype(np.float32) for values in moments.result())
    # Devices flush smaller numbers to 0.
    return mean, np.where(scale >= np.finfo(np.float32).tiny, scale, np.float32(1))
