"""One host's mirrored towers: their copies of the weights, their rows' state, and the step.

The towers' gradients are summed first, and only then checked, clipped and applied. Keras would
clip each tower's own, and the result would depend on the number of towers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.jobs import Arrays
from gputui.engine.sharding import split_rows
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.accumulator import GradientAccumulator, clock_after
from gputui.engine.training.tf.carried import States, gather, spread
from gputui.engine.training.tf.tracing import Traced
from gputui.engine.training.tf.train_state import TrainState

Sums = tuple[list[Any], list[Any], Tensor]
"""Over all towers: the gradients, the moves of running statistics, and the gradients' norm."""
Table = NDArray[np.float64]
"""A row for each tower."""


class Replicas:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        objective: Objective,
        config: TrainingConfig,
        first: int = 0,
    ) -> None:
        """`first` is the number, among all hosts' towers, of this host's first."""
        self._strategy = strategy
        self._objective = objective
        self._config = config
        self._first = first
        self.names = strategy.extended.worker_devices
        towers, model = strategy.num_replicas_in_sync, objective.model
        self._rows = split_rows(config.train.batch_size, towers)[first : first + len(self.names)]
        statistics = weights.statistics(model) if towers > 1 else []
        self.learned = TrainState(
            strategy, weights.named(model), model.trainable_weights, statistics, config.optimizer
        )
        self._passes = GradientAccumulator(objective, config)
        self._states = self._scoring_states = self._spread(None)
        self._step, self._first_half, self._score = (
            Traced(graph, objective.dynamic_axes)
            for graph in (self._step_graph, self._gradients_graph, self._score_graph)
        )
        self._second_half = tf.function(self._update_graph, autograph=False)

    def learn(
        self,
        parts: list[Batch],
        controls: NDArray[np.float32],
        step: int,
        began: float,
        midway: Callable[[Table], None] | None = None,
    ) -> Table:
        """Take a step under these controls: the rate, the clip, the loss's scale and its inverse.

        Returns each tower's gradient norm, the seconds since `began` until it had that, the norm
        over all towers, and its summed loss and metrics. `midway` has them before weights move.
        """
        towers = self._strategy.num_replicas_in_sync
        seeds = self._passes.seeds_at(step, towers)[self._first :][: len(self.names)]
        figures, self._states, *sums = (self._first_half if midway else self._step)(
            parts, self._states, controls, seeds
        )
        table: Table = figures.numpy().copy()
        table[:, 1] -= began
        if midway:
            midway(table)
            self._second_half(*sums, controls)
        if "GPU" in self.names[0]:
            tf.test.experimental.sync_devices()
        return table

    def score(self, parts: list[Batch], *, first: bool) -> Table:
        """Each tower's summed loss and metrics. A pass's `first` batch starts from blank state."""
        states = self._spread(None) if first else self._scoring_states
        sums, self._scoring_states = self._score(parts, states)
        return np.asarray(sums.numpy(), np.float64)

    @property
    def traced(self) -> tf.Graph:
        return (self._step.function or self._first_half.function).get_concrete_function().graph

    def carried(self) -> Arrays:
        """The state of this host's rows."""
        return gather(self._states)

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        """`arrays` has the state of all hosts' rows."""
        self.learned.load(arrays)
        self._states = self._spread(arrays if carried else None)

    def _step_graph(
        self, parts: list[Batch], states: States, controls: Tensor, seeds: Tensor
    ) -> tuple[Tensor, States]:
        figures, states, sums = self._gradients_graph(parts, states, controls, seeds)
        self._update_graph(sums, controls)
        return figures, states

    def _gradients_graph(
        self, parts: list[Batch], states: States, controls: Tensor, seeds: Tensor
    ) -> tuple[Tensor, States, Sums]:
        """A row of figures for each tower, the state to carry on, and what the update needs."""
        _, _, scale, unscale = tf.unstack(controls)
        trained, statistics = self.learned.trained, self.learned.statistics

        def on_tower(batch: Batch, state: list[Tensor], seeds: Tensor) -> Any:
            before = [tf.identity(statistic.value) for statistic in statistics]
            sums, state, gradients = self._passes.learn(batch, state, scale, seeds)
            norm = tf.linalg.global_norm(gradients)
            # Running statistics move by the towers' mean move, so that their copies stay alike.
            share, moves = tf.reduce_sum(batch.weights) * scale * unscale, []
            for statistic, old in zip(statistics, before, strict=True):
                moves.append((tf.identity(statistic.value) - old) * tf.cast(share, old.dtype))
                statistic.assign(old)
            return (norm, clock_after(norm), sums), state, gradients + moves

        figures, states, changes = self._run(on_tower, parts, states, tf.unstack(seeds))
        places = [weight.value for weight in (*trained, *statistics)]
        summed = self._strategy.extended.batch_reduce_to(
            "SUM", list(zip(changes, places, strict=True))
        )
        gradients, moves = summed[: len(trained)], summed[len(trained) :]
        local = self._strategy.experimental_local_results
        norm = tf.linalg.global_norm([local(gradient)[0] for gradient in gradients]) * unscale
        with tf.device("/CPU:0"):
            table = [
                [tf.cast(x, tf.float64) for x in (own_norm, clock, norm, *tf.unstack(sums))]
                for own_norm, clock, sums in local(figures)
            ]
            return tf.stack(table), list(local(states)), (gradients, moves, norm)

    def _update_graph(self, sums: Sums, controls: Tensor) -> None:
        (gradients, moves, norm), (rate, clip_norm, _, unscale) = sums, tf.unstack(controls)
        factor = unscale / tf.maximum(norm / clip_norm, 1.0)

        def apply() -> None:
            self.learned.update(gradients, moves, factor, rate)

        if self._config.train.precision == "float16":
            tf.cond(tf.math.is_finite(norm), apply, lambda: None)
        else:
            apply()  # after a non-finite gradient, the loop rolls everything back

    def _score_graph(self, parts: list[Batch], states: States) -> tuple[Tensor, States]:
        losses, states, _ = self._run(self._passes.score, parts, states)
        local = self._strategy.experimental_local_results
        return tf.stack(local(losses)), list(local(states))

    def _run(self, on_tower: Any, *by_tower: Sequence[Any]) -> Any:
        """Call `on_tower` on every tower, with that tower's entry of each list."""
        own = self._strategy.experimental_distribute_values_from_function(
            lambda context: tuple(
                item[context.replica_id_in_sync_group - self._first] for item in by_tower
            )
        )
        return self._strategy.run(on_tower, args=own)

    def _spread(self, saved: Arrays | None) -> States:
        blank = self._objective.blank_state(self._config.train.batch_size)
        return spread(blank, saved, self._rows, self.names)
