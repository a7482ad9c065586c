"""Runs a model forward and backward over one tower's rows. Both modes share it."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.nested import map_arrays
from gputui.engine.training.protocols import Batch, Objective, ScoredObjective, Tensor
from gputui.engine.training.tf.xla import compile_if


class PassOutput(NamedTuple):
    """Holds the result of running the model over some rows."""

    sums: Tensor
    """The loss and then each metric, summed over the rows' real tokens."""
    state: list[Tensor]
    """The recurrent state that the rows carry into their next batch."""
    gradients: list[Tensor]
    """This is empty when scoring."""
    predictions: list[Tensor]
    """What the objective's scorer needs. This is empty if it has none."""


class GradientAccumulator:
    """Runs the model over one tower's rows in `train.accumulate` passes, and sums the results."""

    def __init__(self, objective: Objective, config: TrainingConfig) -> None:
        model = objective.model
        self._objective = objective
        self._training = config.model.training
        self._passes = config.train.accumulate
        self.maybe_compile = partial(compile_if, config.train.compile)
        compile_update = config.train.update_is_compiled
        self.norm = compile_if(compile_update, tf.linalg.global_norm)
        """Returns the norm of a list of gradients."""
        self._add_each = compile_if(compile_update, _add_each)
        self._score_pass = self.maybe_compile(self._forward)
        self._seed = config.seed
        weight_ids = {id(weight) for weight in model.weights}
        self.seed_variables = [v for v in model.variables if id(v) not in weight_ids]
        """The states of the model's random generators."""
        variables = [weight.value for weight in model.trainable_weights]
        self.model_gradients = self.maybe_compile(partial(self.gradients, variables))
        """This is `gradients`, for the model's own variables."""

    def gradients(
        self, weights: Sequence[Any], batch: Batch, state: Sequence[Tensor], loss_factor: Tensor
    ) -> PassOutput:
        """Runs one forward and backward pass, on `loss_factor` times the summed loss.

        `weights` are the trainable variables, or the tensors that stand in for them.
        """
        with tf.GradientTape() as tape:
            tape.watch([weight for weight in weights if isinstance(weight, tf.Tensor)])
            losses, state, predictions = self._loss(batch, state, self._training, scoring=False)
            sums = self._sum_rows(losses)
            scaled_loss = sums[0] * loss_factor
        gradients = tape.gradient(scaled_loss, weights, unconnected_gradients="zero")
        # An embedding's gradient is sparse, and a sparse norm is wrong where tokens repeat.
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
        return PassOutput(sums, list(state), dense, predictions)

    def accumulate(
        self, run_pass: Callable[..., PassOutput], batch: Batch, state: Sequence[Tensor], *args: Any
    ) -> PassOutput:
        """Calls `run_pass(rows, state, *args)` on each part of the rows, and sums the results."""
        static_rows = batch.weights.shape[0]
        passes = min(self._passes, static_rows or self._passes)
        if passes == 1:
            return run_pass(batch, state, *args)
        rows = static_rows or tf.shape(batch.weights)[0]
        totals: list[Tensor] = []
        states, predictions = [], []
        for index in range(passes):
            # Each pass waits for the one before, or all their activations would be held at once.
            with tf.control_dependencies(totals):
                cut = itemgetter(slice(index * rows // passes, (index + 1) * rows // passes))
                output = run_pass(*map_arrays(cut, (batch, list(state))), *args)
            terms = [output.sums, *output.gradients]
            totals = self._add_each(totals, terms) if totals else terms
            states.append(output.state)
            predictions.append(output.predictions)
        return PassOutput(totals[0], _join_rows(states), totals[1:], _join_rows(predictions))

    def score(self, batch: Batch, state: Sequence[Tensor]) -> PassOutput:
        """Runs the forward pass only, in inference mode."""
        return self.accumulate(self._score_pass, batch, state)

    def seeds_at(self, step: int, towers: int) -> NDArray[np.int64]:
        """Derives [towers, generators, 2] seeds from the run's seed and the step.

        Each tower thus draws its own dropout mask, and a checkpoint needs no random state.
        """
        shape = (towers, len(self.seed_variables), 2)
        if not self.seed_variables:
            return np.zeros(shape, np.int64)
        return np.random.default_rng((self._seed, step)).integers(2**30, size=shape)

    def _forward(self, rows: Batch, state: Sequence[Tensor]) -> PassOutput:
        losses, state, predictions = self._loss(rows, state, False, scoring=True)
        return PassOutput(self._sum_rows(losses), list(state), [], predictions)

    def _loss(
        self, batch: Batch, state: Sequence[Tensor], training: bool, *, scoring: bool
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        if isinstance(self._objective, ScoredObjective):
            return self._objective.loss_and_predictions(batch, state, training, scoring)
        return *self._objective.loss(batch, state, training), []

    def _sum_rows(self, losses: Tensor) -> Tensor:
        return tf.reduce_sum(tf.reshape(losses, [-1, 1 + len(self._objective.metrics)]), axis=0)


def _join_rows(passes: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [tf.concat(pieces, axis=0) for pieces in zip(*passes, strict=True)]


def _add_each(totals: Sequence[Tensor], terms: Sequence[Tensor]) -> list[Tensor]:
    return [a + b for a, b in zip(totals, terms, strict=True)]
