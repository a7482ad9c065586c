"""Downpour's master: it holds the weights and the optimiser, and applies one update at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.training.config import COMPILED, TrainingConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import compiled_optimizer, weights
from gputui.engine.training.tf.downpour.learners import LearnerBackend
from gputui.engine.training.tf.host_copies import to_host
from gputui.engine.training.tf.train_state import TrainState, Update

_AVERAGED_UPDATES = "averaged_updates"


class Master:
    """Applies the learners' gradients, and publishes the weights that they read.

    It trains the model's own weights. If those are on parameter servers, or the model is to hold
    their running average, it trains a separate copy.
    """

    def __init__(
        self, backend: LearnerBackend, model: keras.Layer, config: TrainingConfig, learners: int
    ) -> None:
        self._strategy, optimizer = backend.strategy, config.optimizer
        if backend.remote and optimizer.name == COMPILED:
            raise GputuiError(
                "downpour on several hosts cannot run the optimiser of the model's compile: use "
                f"train.mode=mirrored, or {compiled_optimizer.OVERRIDE_ADVICE}"
            )
        self.users_optimizer = compiled_optimizer.build_if_chosen(self._strategy, model, config)
        self._model_weights = named = weights.named(model)
        self._average_from = config.downpour.average_from
        self._separate = backend.remote or bool(self._average_from)
        self._master_weights = self._copies(named) if self._separate else named
        self._average = self._copies(named if self._average_from else {})
        self._momentum = optimizer.momentum if optimizer.name == "sgd" else optimizer.beta1
        if self.users_optimizer:
            self._momentum = self.users_optimizer.momentum
        trainable = {name: weight for name, weight in named.items() if weight.trainable}
        self._predicted = self._copies(trainable if learners > 1 else {})
        """Predicts where momentum will have taken the weights when a new item's result arrives."""
        self._averaged_updates = 0
        self._initialised = not self._separate

        name_of = {id(weight): name for name, weight in named.items()}
        published = self._master_weights | self._predicted
        self.learner_weights = [
            published[name_of[id(w)]] if id(w) in name_of else w for w in model.weights
        ]
        """The variables that learners read, in the order of the model's weights."""
        self._train_state = TrainState(
            self._strategy,
            named=self._master_weights,
            trainable=[self._master_weights[name_of[id(w)]] for w in model.trainable_weights],
            statistics=[self._master_weights[name_of[id(w)]] for w in weights.statistics(model)],
            # Each slice is an update, so this keeps the variance's window the same in tokens.
            config=msgspec.structs.replace(optimizer, beta2=optimizer.beta2 ** (1 / learners)),
            users_optimizer=self.users_optimizer,
            compiled=config.train.update_is_compiled and not backend.remote,
        )
        flat, controls = tf.TensorSpec([None]), tf.TensorSpec([4])
        update = tf.function(self._update_graph, autograph=False)
        self._update = update.get_concrete_function(flat, controls)

    def apply(
        self,
        changes: Tensor,
        *,
        gradient_factor: float,
        learning_rate: float,
        step: int,
        in_flight: int,
    ) -> None:
        """Applies one learner's `changes`: the gradients and then the statistics' deltas.

        `in_flight` is the number of other updates that learners are still computing.
        """
        momentum_factor = sum(self._momentum**later for later in range(1, in_flight + 1))
        averaging = 0 < self._average_from <= step + 1
        self._averaged_updates = self._averaged_updates + 1 if averaging else 0
        average_weight = 1 / max(self._averaged_updates, 1)
        with np.errstate(over="ignore"):
            controls = np.array(
                [gradient_factor, learning_rate, average_weight, momentum_factor], np.float32
            )
        self._update(changes, tf.constant(controls))

    def begin(self) -> None:
        """Resets the weights that learners read to the master's. Every learner must be idle."""
        self._initialise()
        for name, predicted in self._predicted.items():
            predicted.assign(self._master_weights[name].value)

    def _initialise(self) -> None:
        """Copies the model's weights on first use, since `model.init_from` sets them late."""
        if not self._initialised:
            self._initialised = True
            for name, weight in self._model_weights.items():
                self._master_weights[name].assign(weight.value)

    def sync_weights(self) -> None:
        """Copies the weights that are validated and exported into the model."""
        if self._separate and self._initialised:
            source = self._average if self._averaged_updates else self._master_weights
            for name, weight in source.items():
                self._model_weights[name].assign(weight.value)

    def save(self) -> Arrays:
        self._initialise()
        arrays = self._train_state.save()
        if self._averaged_updates:
            for name, weight in self._average.items():
                arrays[weights.UNAVERAGED + name.removeprefix(WEIGHTS)] = arrays[name]
                arrays[name] = to_host(weight)
            arrays[_AVERAGED_UPDATES] = np.array([self._averaged_updates])
        return arrays

    def load(self, arrays: Arrays) -> None:
        unaveraged = {
            WEIGHTS + name.removeprefix(weights.UNAVERAGED): array
            for name, array in arrays.items()
            if name.startswith(weights.UNAVERAGED) and self._average  # else resume from the average
        }
        self._train_state.load(arrays | unaveraged)
        self._averaged_updates = int(arrays[_AVERAGED_UPDATES][0]) if unaveraged else 0
        for name, weight in self._average.items():
            weight.assign(arrays[name])
        self._initialised = True
        self.sync_weights()

    def _update_graph(self, changes: Tensor, controls: Tensor) -> None:
        trainable = self._train_state.trainable
        before = {name: self._read(name) for name in self._predicted}
        with tf.device(trainable[0].value.device):  # which may be another host's
            gradient_factor, learning_rate, average_weight, momentum_factor = tf.unstack(controls)
            pieces = _unflatten(changes, [*trainable, *self._train_state.statistics])
            gradients, deltas = pieces[: len(trainable)], pieces[len(trainable) :]
            self._train_state.apply([Update(gradients, deltas, learning_rate, gradient_factor)])
        for name, predicted in self._predicted.items():
            now = self._read(name)
            with tf.device(predicted.value.device):
                predicted.assign(now + (now - before[name]) * tf.cast(momentum_factor, now.dtype))
        for name, mean in self._average.items():
            now = self._read(name)
            with tf.device(mean.value.device):
                is_float = "float" in mean.dtype
                mean.assign(
                    mean + (now - mean) * tf.cast(average_weight, now.dtype) if is_float else now
                )

    def _read(self, name: str) -> Tensor:
        with tf.device(self._master_weights[name].value.device):
            return tf.identity(self._master_weights[name].value)

    def _copies(self, named: Mapping[str, keras.Variable]) -> dict[str, keras.Variable]:
        values = {name: weight.numpy() for name, weight in named.items()}
        copies = {}
        with self._strategy.scope():
            for name, weight in named.items():
                copy = copies[name] = keras.Variable(values[name], dtype=weight.dtype)
                # The optimiser names its slots after the path.
                copy._path, copy.constraint = weight.path, weight.constraint
        return copies


def flatten(changes: Sequence[Tensor]) -> Tensor:
    """Joins tensors into one vector, which crosses devices or hosts far faster than many do."""
    return tf.concat([tf.reshape(tf.cast(change, tf.float32), [-1]) for change in changes], 0)


def _unflatten(flat: Tensor, like: Sequence[Any]) -> list[Tensor]:
    pieces = tf.split(flat, [int(np.prod(weight.shape)) for weight in like])
    return [
        tf.cast(tf.reshape(piece, weight.shape), weight.dtype)
        for piece, weight in zip(pieces, like, strict=True)
    ]
