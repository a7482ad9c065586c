"""The variables that training changes, and how an update is applied to them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Arrays
from gputui.engine.training.config import OptimizerConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.optimizers import Optimizer


class Update(NamedTuple):
    """Holds all that is needed to change the weights once."""

    gradients: Sequence[Any]
    statistic_deltas: Sequence[Any]
    """The amounts to add to running statistics, such as batch normalisation's means."""
    gradient_factor: Tensor
    """Multiplying the gradients by this undoes the loss scale, and clips them."""
    learning_rate: Tensor
    only_if: Tensor | None = None
    """If there is such a boolean, the update is skipped when it is false."""


class TrainState:
    """Holds the weights and the optimiser's slots. It updates, saves and loads them."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        *,
        named: Mapping[str, keras.Variable],
        trainable: Sequence[keras.Variable],
        statistics: Sequence[keras.Variable],
        config: OptimizerConfig,
    ) -> None:
        """`named` has every weight by its checkpoint name, including those of the two lists.

        Gradients change the `trainable` weights, and forward passes change the `statistics`.
        """
        self._strategy = strategy
        self._named = named
        self.trainable = trainable
        self.statistics = statistics
        with strategy.scope():
            self._optimizer = Optimizer(config, trainable)
        slots = {f"optimizer/{name}": slot for name, slot in self._optimizer.slots.items()}
        self._variables = {**named, **slots}

    def apply(self, update: Update) -> None:
        """Adds one optimiser step to the graph that is being traced."""
        if update.only_if is not None:
            tf.cond(
                update.only_if, partial(self.apply, update._replace(only_if=None)), lambda: None
            )
            return
        extended = self._strategy.extended
        optimizer_step = self._optimizer.begin_step(update.learning_rate)

        def update_copy(index: int, weight: tf.Variable, gradient: Tensor) -> None:
            optimizer_step(index, weight, gradient * update.gradient_factor)
            if constraint := self.trainable[index].constraint:
                weight.assign(constraint(weight))

        # `extended.update` calls a function once for each copy of a weight, on that copy's device.
        for index, (weight, gradient) in enumerate(
            zip(self.trainable, update.gradients, strict=True)
        ):
            extended.update(weight.value, partial(update_copy, index), (gradient,), group=False)
        for statistic, delta in zip(self.statistics, update.statistic_deltas, strict=True):
            extended.update(statistic.value, lambda v, x: v.assign_add(x), (delta,), group=False)

    def save(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def load(self, arrays: Arrays) -> None:
        if problems := weights.mismatches(self._named, arrays):
            raise GputuiError(
                f"the model has changed, and its checkpoint no longer fits ({problems})"
            )
        for name, variable in self._variables.items():
            # A layer that was frozen when the checkpoint was saved has no slots in it.
            variable.assign(arrays[name] if name in arrays else tf.zeros_like(variable))
