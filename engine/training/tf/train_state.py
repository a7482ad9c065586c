"""What training changes: the weights, and all that the optimiser remembers of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Arrays
from gputui.engine.training.config import OptimizerConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.optimizers import Optimizer


class TrainState:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        named: Mapping[str, keras.Variable],
        trained: Sequence[keras.Variable],
        statistics: Sequence[keras.Variable],
        rule: OptimizerConfig,
    ) -> None:
        """Of the `named` weights, gradients move the `trained`, and forward passes `statistics`."""
        self._strategy = strategy
        self._named = named
        self.trained = trained
        self.statistics = statistics
        with strategy.scope():
            self._optimizer = Optimizer(rule, trained)
        slots = {f"optimizer/{name}": slot for name, slot in self._optimizer.slots.items()}
        self._variables = {**named, **slots}

    def update(
        self, gradients: Sequence[Any], moves: Sequence[Any], factor: Tensor, rate: Tensor
    ) -> None:
        """One step, in a graph. `factor` unscales and clips the gradients."""
        extended, step = self._strategy.extended, self._optimizer.begin_step(rate)

        def update(index: int, weight: tf.Variable, gradient: Tensor) -> None:
            step(index, weight, gradient * factor)
            if constraint := self.trained[index].constraint:
                weight.assign(constraint(weight))

        # Each copy of a weight is updated where it lives.
        for index, (weight, gradient) in enumerate(zip(self.trained, gradients, strict=True)):
            extended.update(weight.value, partial(update, index), args=(gradient,), group=False)
        for statistic, move in zip(self.statistics, moves, strict=True):
            extended.update(statistic.value, lambda v, x: v.assign_add(x), (move,), group=False)

    def save(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def load(self, arrays: Arrays) -> None:
        if problems := weights.mismatches(self._named, arrays):
            raise GputuiError(
                f"the model has changed, and its checkpoint no longer fits ({problems})"
            )
        for name, variable in self._variables.items():
            # A layer that has been unfrozen since has no slots yet.
            variable.assign(arrays[name] if name in arrays else tf.zeros_like(variable))
