"""One tower's work on its rows: forward, backward, and nothing that crosses towers."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor

Outcome = tuple[Tensor, list[Tensor], list[Tensor]]
"""The summed loss and metrics, the state to carry on, and the gradients, if any."""


class GradientAccumulator:
    def __init__(self, objective: Objective, config: TrainingConfig) -> None:
        train, self._training = config.train, config.model.training
        self._objective = objective
        self._count = train.accumulate
        model = objective.model
        self._weights = [weight.value for weight in model.trainable_weights]
        held = {id(weight) for weight in model.weights}
        self.seeds = [variable for variable in model.variables if id(variable) not in held]
        """The states of the model's random generators."""
        self._seed = config.seed
        self._compile = train.compile
        self._learn = self.compiled(partial(self.gradients, self._weights))

    def compiled(self, one_pass: Callable[..., Any]) -> Callable[..., Any]:
        """XLA can compile one tower's pass, but not a step that spans devices."""
        if not self._compile:
            return one_pass
        compiled: Callable[..., Any] = tf.function(
            lambda *given: one_pass(*given), jit_compile=True, autograph=False
        )
        return compiled

    def seeds_at(self, step: int, towers: int) -> NDArray[np.int64]:
        """[tower, generator, 2], from the run's seed and the step: there is no state to save."""
        shape = (towers, len(self.seeds), 2)
        if not self.seeds:
            return np.zeros(shape, np.int64)
        return np.random.default_rng((self._seed, step)).integers(2**30, size=shape)

    def learn(self, batch: Batch, state: Sequence[Tensor], scale: Tensor, seeds: Tensor) -> Outcome:
        """Gradients of `scale` times the summed loss, with randomness that `seeds` alone fixes."""
        for row, variable in enumerate(self.seeds):
            variable.assign(seeds[row])
        return self.in_passes(lambda rows, own: self._learn(rows, own, scale), batch, state)

    def score(self, batch: Batch, state: Sequence[Tensor]) -> Outcome:
        return self.in_passes(self._score_once, batch, state)

    def gradients(
        self, weights: Sequence[Any], batch: Batch, state: Sequence[Tensor], scale: Tensor
    ) -> Outcome:
        """One pass. `weights` are the variables, or the tensors that stand in for them."""
        with tf.GradientTape() as tape:
            tape.watch([weight for weight in weights if isinstance(weight, tf.Tensor)])
            losses, state = self._objective.loss(batch, state, self._training)
            loss = self._summed(losses)
            scaled = loss[0] * scale
        gradients = tape.gradient(scaled, weights, unconnected_gradients="zero")
        # An embedding's gradient is sparse, and the norm of that is wrong where rows repeat.
        return loss, list(state), [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _score_once(self, batch: Batch, state: Sequence[Tensor]) -> Outcome:
        losses, state = self._objective.loss(batch, state, False)
        return self._summed(losses), list(state), []

    def _summed(self, by_row: Tensor) -> Tensor:
        return tf.reduce_sum(tf.reshape(by_row, [-1, 1 + len(self._objective.metrics)]), axis=0)

    def in_passes(
        self, once: Callable[..., Outcome], batch: Batch, state: Sequence[Tensor]
    ) -> Outcome:
        """Work through the rows in `train.accumulate` parts, and add up the results."""
        known = batch.weights.shape[0]
        count = min(self._count, known or self._count)
        if count == 1:
            return once(batch, state)
        rows = known or tf.shape(batch.weights)[0]
        totals: list[Tensor] = []
        states = []
        for part in range(count):
            # Each pass waits for the last, or their activations would all be held at once.
            with tf.control_dependencies(totals):
                cut = itemgetter(slice(part * rows // count, (part + 1) * rows // count))
                loss, carried, gradients = once(*tf.nest.map_structure(cut, (batch, list(state))))
            new = [loss, *gradients]
            totals = [a + b for a, b in zip(totals, new, strict=True)] if totals else new
            states.append(carried)
        carried = [tf.concat(pieces, axis=0) for pieces in zip(*states, strict=True)]
        return totals[0], carried, totals[1:]


def clock_after(value: Tensor) -> Tensor:
    """`time.perf_counter` once `value` exists.

    Copying the value to the host waits for its device. `tf.timestamp` would only time the
    queueing of kernels, and it refuses to run under determinism.
    """

    def read(_: Any) -> np.float64:
        return np.float64(time.perf_counter())

    with tf.device("/CPU:0"):
        return tf.ensure_shape(tf.numpy_function(read, [value], tf.float64), [])
