"""The frames task's loss and batches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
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
    """Wraps a model to standardise its features, and to scale its outputs to the targets' units.

    The means and scales are frozen weights, so checkpoints and exports include them.
    """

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
        """Maps [rows, *frame] features to [rows, outputs], with a time axis for sequences."""
        mean, scale, target_mean, target_scale = self.moments
        outputs, state = self.inner((features - mean) / scale, state, training=training)
        return outputs * target_scale + target_mean, state


class FramesObjective:
    """The `Objective` that predicts a class, or regression targets, from each frame."""

    def __init__(self, spec: FramesRun) -> None:
        config, data = spec.config, spec.data
        self.padded = data.buffer == "sequences"
        self.dynamic_axes = 0 if self.padded else 1  # an epoch's last batch is short
        shape: tuple[int | None, ...]
        if self.padded:
            rows, shape, axes = [2, config.train.seq_length], (None, *data.shape), "rows, time"
        else:
            rows, shape, axes = [2], data.shape, "rows"
        what = "class, even of two" if data.kind == "classes" else "target"
        contract = keras_adapter.ModelContract(
            arguments={"shape": shape, "outputs": data.outputs},
            example_inputs=[np.random.default_rng(0).random((*rows, *data.shape), np.float32)],
            output_shape=(*rows, data.outputs),
            output_axes=f"{axes}, and a number for each {what}",
            classifies=data.kind == "classes",
            allows_state=self.padded,
        )
        prepare_keras(config)
        if config.model.own:
            inner = keras_adapter.load_user_model(config, spec.code, contract)
        else:
            build = partial(models.build, config, data.shape, data.schema.targets[""].output_shape)
            inner = keras_adapter.KerasAdapter(build, config.model.name, contract)
        self.model = Standardised(inner, data.shape, data.outputs)
        if data.kind == "classes":
            self._functions = inner.loss_and_metrics(
                objectives.cross_entropy, accuracy=objectives.accuracy
            )
        else:
            self._functions = inner.loss_and_metrics(
                self._squared_error, mae=objectives.absolute_error
            )
        self.metrics = tuple(self._functions)[1:]

    def _squared_error(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Returns the error in the targets' units, with the gradient of standardised targets."""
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
        return objectives.sum_by_row(
            self._functions, batch.labels, outputs, weights, penalty
        ), state


class FramesTask:
    """The `TrainingTask` for frames: it plans epochs, and sets the model's scaling."""

    def __init__(self, objective: FramesObjective, spec: FramesRun, data_folder: Path) -> None:
        self._folder = data_folder
        self._spec = spec
        self._splits = spec.data.open(data_folder)
        if spec.config.frames.standardise:  # on a resume, the checkpoint's moments replace these
            for weight, moment in zip(objective.model.moments, self._splits.moments(), strict=True):
                weight.assign(np.broadcast_to(np.squeeze(moment), weight.shape))
        self.configure(spec)

    def configure(self, spec: FramesRun) -> None:
        config, frames = spec.config, spec.data
        if frames != self._spec.data:
            self._splits = frames.open(self._folder)
        self._spec = spec
        self._plan = lru_cache(maxsize=1)(partial(self._splits.plan, config))
        valid = self._splits.validation(config)
        self.examples = frames.frames
        self.validation = None if valid is None else EvalSet(valid)
        self.sets = {name: EvalSet(plan) for name, plan in self._splits.sets(config).items()}
        self.training_key = frames.training_key(config)
        self.validation_key = frames.validation_key

    def plan(self, epoch: int) -> Batches:
        return self._plan(epoch)

    def sample(self, step: int) -> None:
        return None

    def warm_up_sampler(self) -> None:
        """Does nothing, since frames have no samples."""

    def embedding_tokens(self) -> Mapping[str, Sequence[str]]:
        return {}
