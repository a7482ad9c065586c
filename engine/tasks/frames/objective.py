"""Frames: predict a class, or regression targets, from each row of a user's arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.tasks.frames import models
from gputui.engine.tasks.frames.data import FrameBatch, FramesRun
from gputui.engine.training.protocols import Batches, EvalSet, Tensor
from gputui.engine.training.tf import keras_adapter, objectives
from gputui.engine.training.tf.runtime import prepare_keras


class Standardised(keras.Layer):
    """A model between two fixed scalings. As weights, they go wherever the model goes."""

    def __init__(
        self, inner: keras_adapter.KerasAdapter, frame: tuple[int, ...], outputs: int
    ) -> None:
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

    def __init__(self, spec: FramesRun) -> None:
        config, data = spec.config, spec.data
        self.padded = data.buffer == "sequences"
        self.dynamic_axes = 0 if self.padded else 1  # an epoch's last batch is short
        rows = (2, config.train.seq_length) if self.padded else (2,)
        what = "class, even of two" if data.kind == "classes" else "target"
        contract = keras_adapter.ModelContract(
            {"shape": (None,) * self.padded + data.shape, "outputs": data.outputs},
            [np.random.default_rng(0).random((*rows, *data.shape), np.float32)],
            (*rows, data.outputs),
            f"rows, {'time, ' * self.padded}and a number for each {what}",
            classifies=data.kind == "classes",
            allows_state=self.padded,
        )
        prepare_keras(config)
        if config.model.own:
            inner = keras_adapter.load_user_model(config, spec.code, contract)
        else:
            build = partial(models.build, config, data.shape, data.outputs)
            inner = keras_adapter.KerasAdapter(build, config.model.name, contract)
        self.model = Standardised(inner, data.shape, data.outputs)
        if data.kind == "classes":
            self._figures = inner.loss_and_metrics(
                objectives.cross_entropy, accuracy=objectives.accuracy
            )
        else:
            self._figures = inner.loss_and_metrics(
                self._squared_error, mae=objectives.absolute_error
            )
        self.metrics = tuple(self._figures)[1:]

    def _squared_error(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Its value is in the targets' units. Its gradient is that of standardised targets."""
        scale = self.model.moments[-1]
        standard = objectives.squared_error(labels / scale, outputs / scale)
        return tf.stop_gradient(objectives.squared_error(labels, outputs)) + (
            standard - tf.stop_gradient(standard)
        )

    def blank_state(self, rows: int) -> list[Any]:
        return [np.zeros((rows, *shape), np.float32) for shape in self.model.inner.state_shapes]

    def loss(
        self, batch: FrameBatch, state: Sequence[Tensor], training: bool
    ) -> tuple[Tensor, list[Tensor]]:
        outputs, state = self.model(
            batch.features, objectives.reset_rows(batch.reset, state), training=training
        )
        weights = tf.convert_to_tensor(batch.weights)
        penalty = self.model.inner.penalty(training)
        return objectives.sum_by_row(self._figures, batch.labels, outputs, weights, penalty), state


class FramesTask:
    """A `Task`."""

    def __init__(self, objective: FramesModel, spec: FramesRun, data: Path) -> None:
        self._data = data
        self._spec = spec
        self._opened = spec.data.open(data)
        if spec.config.frames.standardise:  # a checkpoint's own take their place on a resume
            for weight, moment in zip(objective.model.moments, self._opened.moments(), strict=True):
                weight.assign(np.broadcast_to(np.squeeze(moment), weight.shape))
        self.configure(spec)

    def configure(self, spec: FramesRun) -> None:
        config, frames = spec.config, spec.data
        if frames != self._spec.data:
            self._opened = frames.open(self._data)
        self._spec = spec
        self._plans: dict[int, Batches] = {}
        held = self._opened.validation(config)
        self.examples = frames.frames
        self.validation = None if held is None else EvalSet(held)
        self.sets = {name: EvalSet(plan) for name, plan in self._opened.sets(config).items()}
        self.training_key = frames.training_key(config)
        self.validation_key = frames.validation_key

    def plan(self, epoch: int) -> Batches:
        if epoch not in self._plans:
            self._plans = {epoch: self._opened.plan(self._spec.config, epoch)}
        return self._plans[epoch]

    def sample(self, step: int) -> None:
        return None

    def warm_up_sampler(self) -> None:
        """It has no samples."""

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        return {}
