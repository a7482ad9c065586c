"""Keras's update rules, applied to a gradient that is already summed and clipped.

`Optimizer.apply` is of no use here: on towers it clips before it sums, and sums whatever it is
given once more. So each weight goes straight to the optimiser's `update_step`.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.config import schema
from gputui.engine.training.weights import distinct


class Optimizer:
    def __init__(self, settings: schema.Optimizer, weights: Sequence[keras.Variable]) -> None:
        if settings.name == "sgd":
            self._rule = keras.optimizers.SGD(momentum=settings.momentum)
        else:
            self._rule = keras.optimizers.Adam(beta_1=settings.beta1, beta_2=settings.beta2)
        self._rule.build(weights)
        self._decay = settings.weight_decay if settings.name == "adamw" else 0.0

    @property
    def slots(self) -> dict[str, keras.Variable]:
        """What it remembers, by name. It holds no rate: every update is told one."""
        slots = [v for v in self._rule.variables if v is not self._rule.learning_rate]
        return dict(zip(distinct(slot.name for slot in slots), slots, strict=True))

    def update(self, weight: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        if self._decay and weight.shape.rank > 1:  # biases and gains do not decay
            weight.assign_sub(weight * (self._decay * rate))
        self._rule.update_step(gradient, weight, rate)

    def count_step(self) -> None:
        """Call once after a step's updates."""
        self._rule.iterations.assign_add(1)
