"""The loss of a run from before gputui followed Keras's `compute_loss`, so that it resumes exactly.

It has one output, takes the mean over frames whatever the loss's `reduction` or the model's mask,
and leaves regularisers out of the reported loss, which the run's gate goes on comparing.
"""

from functools import partial
from typing import Any

import tensorflow as tf

from gputui.engine.tasks.frames.data import FrameBatch, FramesRun
from gputui.engine.tasks.frames.head_losses import LabelForm, standardised_squared_error
from gputui.engine.tasks.frames.heads import find_heads
from gputui.engine.tasks.frames.standardised import Standardised
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import keras_outputs, objectives


class OlderLoss:
    """Stands in for `FramesLoss`."""

    def __init__(self, model: Standardised, spec: FramesRun, example: Any) -> None:
        self._network = network = model.inner
        self.label_forms: dict[str, LabelForm] = {}
        self.heads = find_heads(network, spec.data.schema, example, {}, required=True)
        model.scale_outputs(self.heads)
        if spec.data.kind == "classes":
            (outputs,) = network.example_outputs.values()
            network.gives_probabilities = keras_outputs.are_probabilities(outputs)
            self._functions = network.loss_and_metrics(
                objectives.cross_entropy, accuracy=objectives.accuracy
            )
        else:
            error = partial(standardised_squared_error, model.moments[-1])
            self._functions = network.loss_and_metrics(
                error, classifies=False, mae=objectives.absolute_error
            )
        self.metrics = tuple(self._functions)[1:]

    def describe(self) -> list[str]:
        return []

    def add_divisors(self, batch: FrameBatch) -> FrameBatch:
        return batch

    def row_sums(self, batch: FrameBatch, outputs: Tensor, training: bool) -> Tensor:
        real, penalty = tf.convert_to_tensor(batch.weights), self._network.penalty(training)
        return objectives.sum_by_row(self._functions, batch.labels, outputs, real, penalty)
