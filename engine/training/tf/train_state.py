"""The variables that training changes, and how an update is applied to them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.training.config import OptimizerConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.compiled_optimizer import CompiledOptimizer
from gputui.engine.training.tf.host_copies import HostCopier, to_host
from gputui.engine.training.tf.optimizers import Optimizer
from gputui.engine.training.tf.xla import compile_if

_SLOTS = "optimizer/"


class Update(NamedTuple):
    """Holds all that is needed to change one tower's weights once."""

    gradients: Sequence[Any]
    statistic_deltas: Sequence[Any]
    """The amounts to add to running statistics, such as batch normalisation's means."""
    learning_rate: Tensor
    gradient_factor: Tensor
    """Multiplying the gradients by this undoes the loss scale."""
    clip_norm: Tensor | None = None
    """The largest norm that they may then have, or None if the factor has clipped them too."""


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
        users_optimizer: CompiledOptimizer | None = None,
        compiled: bool = False,
        skip_overflows: bool = False,
    ) -> None:
        """`named` has every weight by its checkpoint name, including those of the two lists.

        Gradients change the `trainable` weights, and forward passes change the `statistics`.
        A `users_optimizer`, of the `trainable` weights, replaces the one that `config` describes.
        With `skip_overflows`, as under loss scaling, a gradient that is not finite changes nothing.
        """
        self._strategy = strategy
        self._named = named
        self.trainable = trainable
        self.statistics = statistics
        with strategy.scope():
            self._optimizer = users_optimizer or Optimizer(config, trainable)
        self.users_optimizer = users_optimizer
        slots = {_SLOTS + name: slot for name, slot in self._optimizer.slots.items()}
        self._variables = {**named, **slots}
        self._untrained = {name: weight for name, weight in named.items() if not weight.trainable}
        self._copier = HostCopier(
            {name: each for name, each in self._variables.items() if name not in self._untrained}
        )
        self._skip_overflows = skip_overflows
        self._copies = strategy.experimental_local_results
        """Returns a variable's copy on each of this host's towers."""
        self._devices = [copy.device for copy in self._copies(self._optimizer.count)]
        self._updates = [
            compile_if(compiled, partial(self._update_tower, tower))
            for tower in range(len(self._devices))
        ]

    def apply(self, updates: Sequence[Update]) -> Tensor | None:
        """Adds one optimiser step to the graph that is being traced, given each tower's update.

        Returns the gradient's norm before clipping, if it is to be clipped.
        """
        norms = []
        for device, update_tower, update in zip(self._devices, self._updates, updates, strict=True):
            with tf.device(device):
                norms.append(update_tower(update))
        return norms[0]

    def _update_tower(self, tower: int, update: Update) -> Tensor | None:
        """Clips one tower's copy of the gradients, and updates its copy of the weights."""
        if update.clip_norm is None:
            self._change_weights(tower, update)
            return None
        norm = tf.linalg.global_norm(update.gradients) * update.gradient_factor
        factor = update.gradient_factor / tf.maximum(norm / update.clip_norm, 1.0)
        change = partial(self._change_weights, tower, update._replace(gradient_factor=factor))
        if self._skip_overflows:
            tf.cond(tf.math.is_finite(norm), change, lambda: None)
        else:  # the loop sees a norm that is not finite, and rolls the weights back
            change()
        return norm

    def _change_weights(self, tower: int, update: Update) -> None:
        def own(variable: tf.Variable) -> tf.Variable:
            return self._copies(variable)[tower]

        self._optimizer.update(update.gradients, update.gradient_factor, update.learning_rate, own)
        for statistic, delta in zip(self.statistics, update.statistic_deltas, strict=True):
            own(statistic.value).assign_add(delta)

    def save(self) -> Arrays:
        untrained = {name: to_host(weight) for name, weight in self._untrained.items()}
        arrays = self._copier.copy() | untrained
        # `fit` ends by giving a model the averages of `use_ema`, so they are what is exported.
        averages = self.users_optimizer.averages() if self.users_optimizer else {}
        for name, weight in self._named.items():
            if id(weight) in averages:
                arrays[_unaveraged(name)] = arrays[name]
                arrays[name] = to_host(averages[id(weight)].value)
        return arrays

    def load(self, arrays: Arrays) -> None:
        if problems := weights.mismatches(self._named, arrays):
            raise GputuiError(
                f"the model has changed, and its checkpoint no longer fits ({problems})"
            )
        if self.users_optimizer:
            slots = {n.removeprefix(_SLOTS): x for n, x in arrays.items() if n.startswith(_SLOTS)}
            self.users_optimizer.check_fits(slots)
            arrays = arrays | {n: arrays.get(_unaveraged(n), arrays[n]) for n in self._named}
        for name, variable in self._variables.items():
            # A layer that was frozen when the checkpoint was saved has no slots in it.
            if name in arrays:
                variable.assign(arrays[name])
            elif not self.users_optimizer:  # whose slots need not start as zeros
                variable.assign(tf.zeros_like(variable))
        self._copier.reserve()  # every run loads as it starts, and keeps those arrays as its best


def _unaveraged(name: str) -> str:
    return weights.UNAVERAGED + name.removeprefix(WEIGHTS)
