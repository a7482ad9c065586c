"""Frames: predict a class, or regression targets, from each row of a user's arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.data.frames import Batch, FrameSet
from gputui.engine.jobs import Setup
from gputui.engine.training import measures, models
from gputui.engine.training.models import frames as built_in
from gputui.engine.training.models import plain
from gputui.engine.training.protocols import Exam, Plan, Tensor


class Scaled(keras.Layer):
    """A model between two fixed scalings. As weights, they go wherever the model goes."""

    def __init__(self, inner: plain.Plain, frame: tuple[int, ...], outputs: int) -> None:
        super().__init__(name="scaling", dtype="float32")
        self.inner, self.network = inner, inner.network
        shapes = {"feature": frame if len(frame) == 1 else (), "target": (outputs,)}
        self.moments = [
            self.add_weight(shape, start, trainable=False, name=f"{what}_{moment}")
            for what, shape in shapes.items()
            for moment, start in (("mean", "zeros"), ("scale", "ones"))
        ]
        self.built = True

    def call(
        self, features: Tensor, state: Sequence[Tensor], training: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        mean, scale, target_mean, target_scale = self.moments
        outputs, state = self.inner((features - mean) / scale, state, training=training)
        return outputs * target_scale + target_mean, state


class FramesModel:
    """An `Objective`."""

    def __init__(self, setup: Setup) -> None:
        config, data = setup.config, setup.data_as(FrameSet)
        self.padded = data.buffer == "sequences"
        self.free_axes = 0 if self.padded else 1  # an epoch's last batch is short
        rows = (2, config.train.seq_length) if self.padded else (2,)
        what = "class, even of two" if data.kind == "classes" else "target"
        contract = plain.Contract(
            {"shape": (None,) * self.padded + data.shape, "outputs": data.outputs},
            [np.random.default_rng(0).random((*rows, *data.shape), np.float32)],
            (*rows, data.outputs),
            f"rows, {'time, ' * self.padded}and a number for each {what}",
            classifies=data.kind == "classes",
            carries=self.padded,
        )
        models.begin(config)
        if config.model.own:
            inner = plain.own(config, setup.code, contract)
        else:
            build = partial(built_in.build, config, data.shape, data.outputs)
            inner = plain.Plain(build, config.model.name, contract)
        self.model = Scaled(inner, data.shape, data.outputs)
        if data.kind == "classes":
            self._figures = inner.figures(measures.cross_entropy, accuracy=measures.accuracy)
        else:
            self._figures = inner.figures(self._squared_error, mae=measures.absolute_error)
        self.metrics = tuple(self._figures)[1:]

    def _squared_error(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Its value is in the targets' units. Its gradient is that of standardised targets."""
        scale = self.model.moments[-1]
        standard = measures.squared_error(labels / scale, outputs / scale)
        return tf.stop_gradient(measures.squared_error(labels, outputs)) + (
            standard - tf.stop_gradient(standard)
        )

    def blank_state(self, rows: int) -> list[Any]:
        return [np.zeros((rows, *shape), np.float32) for shape in self.model.inner.state_shapes]

    def loss(
        self, batch: Batch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        outputs, state = self.model(
            batch.features, measures.after_resets(batch.reset, state), training=training
        )
        weights = tf.convert_to_tensor(batch.weights)
        penalty = self.model.inner.penalty(training)
        return measures.by_row(self._figures, batch.labels, outputs, weights, penalty), state


class FramesTask:
    """A `Task`."""

    def __init__(self, objective: FramesModel, setup: Setup, data: Path) -> None:
        self._data = data
        self._setup = setup
        self._opened = setup.data_as(FrameSet).open(data)
        if setup.config.frames.standardise:  # a checkpoint's own take their place on a resume
            for weight, moment in zip(objective.model.moments, self._opened.moments(), strict=True):
                weight.assign(np.broadcast_to(np.squeeze(moment), weight.shape))
        self.adopt(setup)

    def adopt(self, setup: Setup) -> None:
        config, frames = setup.config, setup.data_as(FrameSet)
        if frames != self._setup.data:
            self._opened = frames.open(self._data)
        self._setup = setup
        self._plans: dict[int, Plan] = {}
        held = self._opened.validation(config)
        self.examples = frames.frames
        self.validation = None if held is None else Exam(held)
        self.sets = {name: Exam(plan) for name, plan in self._opened.sets(config).items()}
        self.training_key = frames.training_key(config)
        self.validation_key = frames.validation_key

    def plan(self, epoch: int) -> Plan:
        if epoch not in self._plans:
            self._plans = {epoch: self._opened.plan(self._setup.config, epoch)}
        return self._plans[epoch]

    def sample(self, step: int) -> None:
        return None

    def rehearse(self) -> None:
        """It has no samples."""

    def tokens(self) -> Mapping[str, Sequence[str]]:
        return {}
