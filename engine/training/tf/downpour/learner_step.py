"""What a learner does with an item, as one graph that any device of any host can run.

The graph copies the master's weights as it starts, and from then on touches no variable. So
learners cannot disturb each other, and one tracing serves them all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.accumulator import GradientAccumulator, Outcome
from gputui.engine.training.tf.downpour.master import Master, flatten


class LearnerStep:
    def __init__(self, objective: Objective, master: Master, config: TrainingConfig) -> None:
        self._model = objective.model
        self._master = master
        self._statistics = weights.statistics(objective.model)
        self._passes = GradientAccumulator(objective, config)
        self.seeds_at = self._passes.seeds_at
        self._once: Callable[..., Any] = self._passes.compiled(self._pass_graph)

    def graph(
        self, batch: Batch, state: list[Tensor], scale: Tensor, seeds: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """The gradient's norm with the summed loss and metrics, the state, and the changes."""
        model = self._model
        first = {
            id(weight): tf.identity(held.value)
            for weight, held in zip(model.weights, self._master.weights, strict=True)
        }
        now, passes = dict(first), 0

        def once(rows: Batch, own: Sequence[Tensor]) -> Outcome:
            nonlocal passes
            values = [now[id(weight)] for weight in model.weights]
            outcome, moved = self._once(values, seeds + passes * 2**16, rows, own, scale)
            now.update(zip(map(id, self._statistics), moved, strict=True))
            passes += 1
            sums, carried, gradients = outcome
            return sums, carried, gradients

        sums, state, gradients = self._passes.in_passes(once, batch, state)
        moves = [now[id(statistic)] - first[id(statistic)] for statistic in self._statistics]
        norm = tf.cast(tf.linalg.global_norm(gradients), sums.dtype)
        return tf.concat([[norm], sums], 0), state, flatten(gradients + moves)

    def _pass_graph(
        self, values: list[Tensor], seeds: Tensor, batch: Batch, state: list[Tensor], scale: Tensor
    ) -> tuple[Outcome, list[Tensor]]:
        given = [*zip(self._model.weights, values, strict=True)]
        given += [(variable, seeds[row]) for row, variable in enumerate(self._passes.seeds)]
        with keras.StatelessScope(given, collect_losses=True) as scope:
            trained = [scope.get_current_value(w) for w in self._model.trainable_weights]
            outcome = self._passes.gradients(trained, batch, state, scale)
        return outcome, [scope.get_current_value(weight) for weight in self._statistics]
