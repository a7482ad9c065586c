"""One training step as a TensorFlow graph. Start reading at `MirroredStep.train_step`.

The towers' gradients are summed first, and only then checked, clipped and applied. Keras would
clip each tower's own gradient, and the result would depend on the number of towers.

With `train.compile`, a tower runs three XLA programs: the pass, the norm, and the update.
`train.compile_update` compiles only the last two.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gputui.engine.training.protocols import Batch, Tensor
from gputui.engine.training.tf.accumulator import GradientAccumulator
from gputui.engine.training.tf.shards import States
from gputui.engine.training.tf.train_state import TrainState, Update

TOWER_NORM, READY_AT, LOSS, FIRST_METRIC = range(4)
"""The columns of a step's table, which has a row for each tower: the norm of the tower's gradient,
the time at which it had that gradient, and its summed loss and metrics. Nothing in it depends on
the update, so the step can return while a card is still applying that."""

TowerPredictions = list[list[Tensor]]
"""Each local tower's `PassOutput.predictions`."""


class MirroredStep:
    """Defines the graphs that train and score a model on all mirrored towers at once."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        accumulator: GradientAccumulator,
        train_state: TrainState,
        *,
        first_tower: int,
    ) -> None:
        """`first_tower` is the index, among all hosts' towers, of this host's first."""
        self._strategy = strategy
        self._accumulator = accumulator
        self._train_state = train_state
        self._first_tower = first_tower

    def train_step(
        self,
        shards: list[Batch],
        states: States,
        seeds: Tensor,
        controls: Tensor,
        defer_update: bool = False,
    ) -> tuple[Tensor, TowerPredictions, States, Tensor | list[Update]]:
        """Takes one step. `shards`, `states` and `seeds` have an entry for each local tower.

        Returns its table and predictions, the next carried states, and the summed gradient's norm.
        With `defer_update` it returns the unapplied updates in place of that norm, so that an
        `after_forward` hook can run before the weights change.
        """
        learning_rate, clip_norm, loss_factor, unscale = tf.unstack(controls)
        strategy, local = self._strategy, self._strategy.experimental_local_results

        # 1. Forward and backward, on each tower. `loss_factor` is the loss scale divided by the
        # tokens of all towers, so that the towers' gradients add up to that of the mean loss.
        inputs = self._distribute(shards, states, tf.unstack(seeds))
        towers = strategy.run(self._forward_and_backward, args=(*inputs, loss_factor, unscale))

        # 2. Sum over towers, in one all-reduce.
        sums = self._sum_over_towers(towers)

        # 3. On each tower: take the sum's norm, clip by it, and update the weights and the slots.
        updates = [Update(*tower_sums, learning_rate, unscale, clip_norm) for tower_sums in sums]
        outcome = updates if defer_update else self._train_state.apply(updates)
        predictions = list(local(towers.predictions))
        return self._table(towers), predictions, list(local(towers.state)), outcome

    def score_step(
        self, shards: list[Batch], states: States
    ) -> tuple[Tensor, TowerPredictions, States]:
        """Runs the forward pass only. Returns each tower's sums, predictions and next state."""
        local = self._strategy.experimental_local_results
        towers = self._strategy.run(self._accumulator.score, args=self._distribute(shards, states))
        predictions = list(local(towers.predictions))
        return tf.stack(local(towers.sums)), predictions, list(local(towers.state))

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
        sums, state, gradients, predictions = accumulator.accumulate(
            accumulator.model_gradients, shard, state, loss_factor
        )
        norm = accumulator.norm(gradients)

        # Running statistics change by the towers' mean change, so that their copies stay equal.
        token_share, deltas = tf.reduce_sum(shard.weights) * loss_factor * unscale, []
        for statistic, old in zip(statistics, before, strict=True):
            deltas.append((tf.identity(statistic.value) - old) * tf.cast(token_share, old.dtype))
            statistic.assign(old)
        return _TowerOutput(sums, state, gradients, predictions, deltas, norm, _clock_after(norm))

    def _sum_over_towers(self, towers: "_TowerOutput") -> list[tuple[list[Tensor], list[Tensor]]]:
        """Returns each local tower's copy of the summed gradients and statistic deltas."""
        trainable, statistics = self._train_state.trainable, self._train_state.statistics
        terms = [*towers.gradients, *towers.statistic_deltas]
        destinations = [weight.value for weight in (*trainable, *statistics)]
        summed = self._strategy.extended.batch_reduce_to(
            "SUM", list(zip(terms, destinations, strict=True))
        )
        copies = self._strategy.experimental_local_results(summed)
        return [(each[: len(trainable)], each[len(trainable) :]) for each in copies]

    def _table(self, towers: "_TowerOutput") -> Tensor:
        """Gathers the towers' numbers into one tensor, so that one copy brings them to Python."""
        rows = self._strategy.experimental_local_results(
            (towers.norm, towers.ready_at, towers.sums)
        )
        with tf.device("/CPU:0"):
            table = [
                [tf.cast(x, tf.float64) for x in (norm, ready_at, *tf.unstack(sums))]
                for norm, ready_at, sums in rows
            ]
            return tf.stack(table)


class _TowerOutput(NamedTuple):
    sums: Tensor
    state: list[Tensor]
    gradients: list[Tensor]
    predictions: list[Tensor]
    statistic_deltas: list[Tensor]
    norm: Tensor
    ready_at: Tensor


def _clock_after(value: Tensor) -> Tensor:
    """Reads `time.perf_counter` as soon as `value` has been computed.

    Copying the value to the host waits for its device. `tf.timestamp` would only time the
    queueing of kernels, and it refuses to run under determinism. TensorFlow runs stateful calls in
    order, so a stateful clock would make each tower wait for those before it.
    """

    def read(_: Any) -> np.float64:
        return np.float64(time.perf_counter())

    with tf.device("/CPU:0"):
        return tf.ensure_shape(tf.numpy_function(read, [value], tf.float64, stateful=False), [])
