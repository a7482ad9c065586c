"""The graph that a downpour learner runs."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor
from gputui.engine.training.tf import weights
from gputui.engine.training.tf.accumulator import GradientAccumulator, PassOutput
from gputui.engine.training.tf.downpour.master import Master, flatten


class LearnerStep:
    """Computes gradients for one slice of a batch, from a copy of the master's weights.

    The graph copies the weights as it starts, and touches no variable after that. So learners
    cannot disturb each other, and one tracing serves every device of every host.
    """

    def __init__(self, objective: Objective, master: Master, config: TrainingConfig) -> None:
        self._model = objective.model
        self._master = master
        self._statistics = weights.statistics(objective.model)
        self._accumulator = GradientAccumulator(objective, config)
        self.seeds_at = self._accumulator.seeds_at
        self._pass = self._accumulator.maybe_compile(self._stateless_pass)

    def graph(
        self, batch: Batch, state: list[Tensor], loss_factor: Tensor, seeds: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor, list[Tensor]]:
        """Returns [gradient norm, summed loss, *summed metrics], the next state, and the changes.

        The changes are the gradients and then the running statistics' deltas, in one vector.
        Any predictions come last.
        """
        model = self._model
        initial = {
            id(weight): tf.identity(source.value)
            for weight, source in zip(model.weights, self._master.learner_weights, strict=True)
        }
        current, passes = dict(initial), 0

        def run_pass(rows: Batch, rows_state: Sequence[Tensor]) -> PassOutput:
            nonlocal passes
            values = [current[id(weight)] for weight in model.weights]
            output, statistics = self._pass(
                values, seeds + passes * 2**16, rows, rows_state, loss_factor
            )
            current.update(zip(map(id, self._statistics), statistics, strict=True))
            passes += 1
            return PassOutput(*output)

        sums, state, gradients, predictions = self._accumulator.accumulate(run_pass, batch, state)
        deltas = [current[id(weight)] - initial[id(weight)] for weight in self._statistics]
        norm = tf.cast(self._accumulator.norm(gradients), sums.dtype)
        return tf.concat([[norm], sums], 0), state, flatten(gradients + deltas), predictions

    def _stateless_pass(
        self,
        values: list[Tensor],
        seeds: Tensor,
        batch: Batch,
        state: list[Tensor],
        loss_factor: Tensor,
    ) -> tuple[PassOutput, list[Tensor]]:
        """Runs one pass with `values` as the weights. It also returns the new statistics."""
        mapping = [*zip(self._model.weights, values, strict=True)]
        mapping += [(v, seeds[index]) for index, v in enumerate(self._accumulator.seed_variables)]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            trainable = [scope.get_current_value(w) for w in self._model.trainable_weights]
            output = self._accumulator.gradients(trainable, batch, state, loss_factor)
        return output, [scope.get_current_value(weight) for weight in self._statistics]
