"""Downpour's master: it holds the weights and the optimiser, and applies one update at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.downpour.learners import Site
from gputui.engine.training.tf.train_state import TrainState

_UNAVERAGED = "unaveraged/"
"""Where a checkpoint's weights are the running average, the prefix of the ones that learn."""
_COUNT = "averaged_updates"


class Master:
    def __init__(
        self, site: Site, model: keras.Layer, config: TrainingConfig, learners: int
    ) -> None:
        """The model's own weights learn, unless they are remote or are shown as an average."""
        strategy, optimizer = site.strategy, config.optimizer
        self._strategy = strategy
        self._shown = weights.named(model)
        self._average_from = config.downpour.average_from
        self._apart = site.remote or bool(self._average_from)
        self._held = self._copies(self._shown) if self._apart else self._shown
        self._average = self._copies(self._shown if self._average_from else {})
        self._momentum = optimizer.momentum if optimizer.name == "sgd" else optimizer.beta1
        moving = {name: weight for name, weight in self._shown.items() if weight.trainable}
        self._forecast = self._copies(moving if learners > 1 else {})
        """Where momentum will have taken the weights by the time that a new item comes back."""
        self._count = 0
        self._in_charge = not self._apart

        twin = {id(self._shown[name]): held for name, held in self._held.items()}
        read = twin | {id(self._shown[name]): ahead for name, ahead in self._forecast.items()}
        self.weights = [read[id(weight)] for weight in model.weights]
        """What learners read, in the order of the model's own."""
        moved = (model.trainable_weights, weights.statistics(model))
        trained, statistics = ([twin[id(weight)] for weight in some] for some in moved)
        # Each slice is an update, so this keeps the variance's memory the same in tokens.
        rule = msgspec.structs.replace(optimizer, beta2=optimizer.beta2 ** (1 / learners))
        self._learned = TrainState(strategy, self._held, trained, statistics, rule)
        flat, controls = tf.TensorSpec([None]), tf.TensorSpec([4])
        update = tf.function(self._update_graph, autograph=False)
        self._update = update.get_concrete_function(flat, controls)

    def apply(self, changes: Tensor, factor: float, rate: float, step: int, due: int) -> None:
        """`changes` has the gradients, and then the moves of running statistics, in one vector.

        `due` is how many other updates are being worked out.
        """
        coasting = sum(self._momentum**later for later in range(1, due + 1))
        averaging = 0 < self._average_from <= step + 1
        self._count = self._count + 1 if averaging else 0
        with np.errstate(over="ignore"):
            controls = np.array([factor, rate, 1 / max(self._count, 1), coasting], np.float32)
        self._update(changes, tf.constant(controls))

    def begin(self) -> None:
        """Get ready for learners, all of which are idle."""
        self._take_charge()
        for name, ahead in self._forecast.items():
            ahead.assign(self._held[name].value)

    def _take_charge(self) -> None:
        """Until this is first called, others may put first weights into the model."""
        if not self._in_charge:
            self._in_charge = True
            for name, weight in self._shown.items():
                self._held[name].assign(weight.value)

    def sync_weights(self) -> None:
        """Put the weights that are judged and exported into the model."""
        if self._apart and self._in_charge:
            for name, weight in (self._average if self._count else self._held).items():
                self._shown[name].assign(weight.value)

    def save(self) -> Arrays:
        self._take_charge()
        arrays = self._learned.save()
        if self._count:
            for name, weight in self._average.items():
                arrays[_UNAVERAGED + name.removeprefix(WEIGHTS)] = arrays[name]
                arrays[name] = np.asarray(weight.numpy())
            arrays[_COUNT] = np.array([self._count])
        return arrays

    def load(self, arrays: Arrays) -> None:
        learning = {
            WEIGHTS + name.removeprefix(_UNAVERAGED): array
            for name, array in arrays.items()
            if name.startswith(_UNAVERAGED) and self._average  # or it goes on from the average
        }
        self._learned.load(arrays | learning)
        self._count = int(arrays[_COUNT][0]) if learning else 0
        for name, weight in self._average.items():
            weight.assign(arrays[name])
        self._in_charge = True
        self.sync_weights()

    def _update_graph(self, changes: Tensor, controls: Tensor) -> None:
        trained = self._learned.trained
        before = {name: self._read(name) for name in self._forecast}
        with tf.device(trained[0].value.device):  # which may be another host's
            factor, rate, share, coasting = tf.unstack(controls)
            pieces = _unflatten(changes, [*trained, *self._learned.statistics])
            self._learned.update(pieces[: len(trained)], pieces[len(trained) :], factor, rate)
        for name, ahead in self._forecast.items():
            now = self._read(name)
            with tf.device(ahead.value.device):
                ahead.assign(now + (now - before[name]) * tf.cast(coasting, now.dtype))
        for name, mean in self._average.items():
            now = self._read(name)
            with tf.device(mean.value.device):
                fractional = "float" in mean.dtype
                mean.assign(mean + (now - mean) * tf.cast(share, now.dtype) if fractional else now)

    def _read(self, name: str) -> Tensor:
        with tf.device(self._held[name].value.device):
            return tf.identity(self._held[name].value)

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
    """One tensor crosses between devices, or hosts, far quicker than many."""
    return tf.concat([tf.reshape(tf.cast(change, tf.float32), [-1]) for change in changes], 0)


def _unflatten(flat: Tensor, like: Sequence[Any]) -> list[Tensor]:
    pieces = tf.split(flat, [int(np.prod(weight.shape)) for weight in like])
    return [
        tf.cast(tf.reshape(piece, weight.shape), weight.dtype)
        for piece, weight in zip(pieces, like, strict=True)
    ]
