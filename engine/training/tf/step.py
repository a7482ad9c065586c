"""One training step as a TensorFlow graph. Start reading at `MirroredStep.train_step`.

The towers' gradients are summed first, and only then checked, clipped and applied. Keras would
clip each tower's own gradient, and the result would depend on the number of towers.

Downpour shares `GradientAccumulator`, which is the part that stays on one tower.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor
from gputui.engine.training.tf.shards import States
from gputui.engine.training.tf.train_state import TrainState, Update

TOWER_NORM, READY_AT, TOTAL_NORM, LOSS, FIRST_METRIC = range(5)
"""The columns of a step's table, which has a row for each tower: the norm of the tower's gradient,
the time at which it had that gradient, the norm of the sum, and its summed loss and metrics."""


class MirroredStep:
    """Defines the graphs that train and score a model on all mirrored towers at once."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        accumulator: "GradientAccumulator",
        train_state: TrainState,
        *,
        first_tower: int,
        loss_scaling: bool,
    ) -> None:
        """`first_tower` is the index, among all hosts' towers, of this host's first."""
        self._strategy = strategy
        self._accumulator = accumulator
        self._train_state = train_state
        self._first_tower = first_tower
        self._loss_scaling = loss_scaling

    def train_step(
        self,
        shards: list[Batch],
        states: States,
        seeds: Tensor,
        controls: Tensor,
        defer_update: bool = False,
    ) -> tuple[Tensor, States, Update | None]:
        """Takes one step. `shards`, `states` and `seeds` have an entry for each local tower.

        Returns the step's table and the next carried states. With `defer_update` it also returns
        the update, unapplied, so that an `after_forward` hook can run before the weights change.
        """
        learning_rate, clip_norm, loss_factor, unscale = tf.unstack(controls)
        strategy, local = self._strategy, self._strategy.experimental_local_results

        # 1. Forward and backward, on each tower. `loss_factor` is the loss scale divided by the
        # tokens of all towers, so that the towers' gradients add up to that of the mean loss.
        inputs = self._distribute(shards, states, tf.unstack(seeds))
        towers = strategy.run(self._forward_and_backward, args=(*inputs, loss_factor, unscale))

        # 2. Sum over towers, in one all-reduce.
        gradients, statistic_deltas = self._sum_over_towers(towers)
        norm = tf.linalg.global_norm([local(gradient)[0] for gradient in gradients]) * unscale

        # 3. Finite check. An overflow under loss scaling skips the update. In any other case the
        # loop sees the norm in the table, and rolls the weights back.
        only_if = tf.math.is_finite(norm) if self._loss_scaling else None

        # 4. Clipping, by the global norm. The same factor undoes the loss scale.
        gradient_factor = unscale / tf.maximum(norm / clip_norm, 1.0)

        # 5. Update the weights and the optimiser's slots, on every tower.
        update = Update(gradients, statistic_deltas, gradient_factor, learning_rate, only_if)
        if not defer_update:
            self._train_state.apply(update)

        table, next_states = self._table(towers, norm), list(local(towers.state))
        return table, next_states, update if defer_update else None

    def score_step(self, shards: list[Batch], states: States) -> tuple[Tensor, States]:
        """Runs the forward pass only. Returns each tower's sums, and the next carried states."""
        local = self._strategy.experimental_local_results
        towers = self._strategy.run(self._accumulator.score, args=self._distribute(shards, states))
        return tf.stack(local(towers.sums)), list(local(towers.state))

    def _distribute(self, *per_tower: Sequence[Any]) -> Any:
        """Arranges for each tower to receive its own entry of each list."""
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: tuple(
                entries[context.replica_id_in_sync_group - self._first_tower]
                for entries in per_tower
            )
        )

    def _forward_and_backward(
        self, shard: Batch, state: list[Tensor], seeds: Tensor, loss_factor: Tensor, unscale: Tensor
    ) -> "_TowerOutput":
        """Computes one tower's gradients, and leaves its weights as they were."""
        accumulator, statistics = self._accumulator, self._train_state.statistics
        before = [tf.identity(statistic.value) for statistic in statistics]
        for index, variable in enumerate(accumulator.seed_variables):
            variable.assign(seeds[index])
        sums, state, gradients = accumulator.accumulate(
            accumulator.model_gradients, shard, state, loss_factor
        )
        norm = tf.linalg.global_norm(gradients)

        # Running statistics change by the towers' mean change, so that their copies stay equal.
        token_share, deltas = tf.reduce_sum(shard.weights) * loss_factor * unscale, []
        for statistic, old in zip(statistics, before, strict=True):
            deltas.append((tf.identity(statistic.value) - old) * tf.cast(token_share, old.dtype))
            statistic.assign(old)
        return _TowerOutput(sums, state, gradients, deltas, norm, ready_at=_clock_after(norm))

    def _sum_over_towers(self, towers: "_TowerOutput") -> tuple[list[Any], list[Any]]:
        """Returns the summed gradients and statistic deltas, with a copy on every tower."""
        trainable, statistics = self._train_state.trainable, self._train_state.statistics
        terms = [*towers.gradients, *towers.statistic_deltas]
        destinations = [weight.value for weight in (*trainable, *statistics)]
        summed = self._strategy.extended.batch_reduce_to(
            "SUM", list(zip(terms, destinations, strict=True))
        )
        return summed[: len(trainable)], summed[len(trainable) :]

    def _table(self, towers: "_TowerOutput", total_norm: Tensor) -> Tensor:
        """Gathers the towers' numbers into one tensor, so that one copy brings them to Python."""
        rows = self._strategy.experimental_local_results(
            (towers.norm, towers.ready_at, towers.sums)
        )
        with tf.device("/CPU:0"):
            table = [
                [tf.cast(x, tf.float64) for x in (norm, ready_at, total_norm, *tf.unstack(sums))]
                for norm, ready_at, sums in rows
            ]
            return tf.stack(table)


class _TowerOutput(NamedTuple):
    sums: Tensor
    state: list[Tensor]
    gradients: list[Tensor]
    statistic_deltas: list[Tensor]
    norm: Tensor
    ready_at: Tensor


class PassOutput(NamedTuple):
    """Holds the result of running the model over some rows."""

    sums: Tensor
    """The loss and then each metric, summed over the rows' real tokens."""
    state: list[Tensor]
    """The recurrent state that the rows carry into their next batch."""
    gradients: list[Tensor]
    """This is empty when scoring."""


class GradientAccumulator:
    """Runs the model over one tower's rows in `train.accumulate` passes, and sums the results."""

    def __init__(self, objective: Objective, config: TrainingConfig) -> None:
        model = objective.model
        self._objective = objective
        self._training = config.model.training
        self._passes = config.train.accumulate
        self._compile = config.train.compile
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
            losses, state = self._objective.loss(batch, state, self._training)
            sums = self._sum_rows(losses)
            scaled_loss = sums[0] * loss_factor
        gradients = tape.gradient(scaled_loss, weights, unconnected_gradients="zero")
        # An embedding's gradient is sparse, and a sparse norm is wrong where tokens repeat.
        return PassOutput(sums, list(state), [tf.convert_to_tensor(g) for g in gradients])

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
        states = []
        for index in range(passes):
            # Each pass waits for the one before, or all their activations would be held at once.
            with tf.control_dependencies(totals):
                cut = itemgetter(slice(index * rows // passes, (index + 1) * rows // passes))
                output = run_pass(*tf.nest.map_structure(cut, (batch, list(state))), *args)
            terms = [output.sums, *output.gradients]
            totals = [a + b for a, b in zip(totals, terms, strict=True)] if totals else terms
            states.append(output.state)
        state = [tf.concat(pieces, axis=0) for pieces in zip(*states, strict=True)]
        return PassOutput(sums=totals[0], state=state, gradients=totals[1:])

    def score(self, batch: Batch, state: Sequence[Tensor]) -> PassOutput:
        """Runs the forward pass only, in inference mode."""

        def forward(rows: Batch, state: Sequence[Tensor]) -> PassOutput:
            losses, state = self._objective.loss(rows, state, False)
            return PassOutput(self._sum_rows(losses), list(state), gradients=[])

        return self.accumulate(forward, batch, state)

    def seeds_at(self, step: int, towers: int) -> NDArray[np.int64]:
        """Derives [towers, generators, 2] seeds from the run's seed and the step.

        Each tower thus draws its own dropout mask, and a checkpoint needs no random state.
        """
        shape = (towers, len(self.seed_variables), 2)
        if not self.seed_variables:
            return np.zeros(shape, np.int64)
        return np.random.default_rng((self._seed, step)).integers(2**30, size=shape)

    def maybe_compile(self, run_pass: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles one pass if `train.compile` is set. XLA cannot compile a step across devices."""
        if not self._compile:
            return run_pass
        compiled: Callable[..., Any] = tf.function(
            lambda *args: run_pass(*args), jit_compile=True, autograph=False
        )
        return compiled

    def _sum_rows(self, losses: Tensor) -> Tensor:
        return tf.reduce_sum(tf.reshape(losses, [-1, 1 + len(self._objective.metrics)]), axis=0)


def _clock_after(value: Tensor) -> Tensor:
    """Reads `time.perf_counter` as soon as `value` has been computed.

    Copying the value to the host waits for its device. `tf.timestamp` would only time the
    queueing of kernels, and it refuses to run under determinism.
    """

    def read(_: Any) -> np.float64:
        return np.float64(time.perf_counter())

    with tf.device("/CPU:0"):
        return tf.ensure_shape(tf.numpy_function(read, [value], tf.float64), [])
