"""Runs the mirrored step on one host's towers, and keeps their weights and carried state."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.jobs import Arrays
from gputui.engine.meter import Predictions, join_predictions
from gputui.engine.sharding import split_rows
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batch, Objective, Tensor
from gputui.engine.training.tf import compiled_optimizer, weights
from gputui.engine.training.tf.accumulator import GradientAccumulator
from gputui.engine.training.tf.shards import States, TracedFunction, gather_state, shard_state
from gputui.engine.training.tf.step import READY_AT, MirroredStep
from gputui.engine.training.tf.train_state import TrainState

Table = NDArray[np.float64]
"""A matrix with a row for each tower."""


class HostOutput(NamedTuple):
    """What some towers made of their rows of a batch."""

    table: Table
    predictions: Predictions


class HostTowers:
    """Traces and calls the graphs of `MirroredStep`. The chief and each follower have one."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        objective: Objective,
        config: TrainingConfig,
        first_tower: int = 0,
    ) -> None:
        """`first_tower` is the index, among all hosts' towers, of this host's first."""
        self._objective = objective
        self._batch_size = config.train.batch_size
        self.device_names = strategy.extended.worker_devices
        self._all_towers = strategy.num_replicas_in_sync
        self._local = slice(first_tower, first_tower + len(self.device_names))
        model = objective.model
        self.train_state = TrainState(
            strategy,
            named=weights.named(model),
            trainable=model.trainable_weights,
            statistics=weights.statistics(model) if self._all_towers > 1 else [],
            config=config.optimizer,
            users_optimizer=compiled_optimizer.build_if_chosen(strategy, model, config),
            compiled=config.train.update_is_compiled,
            skip_overflows=config.train.precision == "float16",
        )
        self._accumulator = GradientAccumulator(objective, config)
        self._step = MirroredStep(
            strategy,
            self._accumulator,
            self.train_state,
            first_tower=first_tower,
        )
        self._states = self._shard_state(None)
        self._scoring_states: States = []
        self._train_functions: dict[bool, TracedFunction] = {}
        """The traced step, by whether it defers the update."""
        self._score_function: Any = None
        self._total_norm: Tensor = None
        self._update_function = tf.function(self.train_state.apply, autograph=False)

    def train(
        self,
        shards: list[Batch],
        controls: NDArray[np.float32],
        *,
        step: int,
        started_at: float,
        before_update: Callable[[HostOutput], None] | None = None,
    ) -> HostOutput:
        """Takes a step, and returns its output, with the table's times counted from `started_at`.

        `before_update` is called with that output before the weights change.
        """
        self._scoring_states = []  # as large as the state of training, and of no further use
        seeds = self._accumulator.seeds_at(step, self._all_towers)[self._local]
        inputs, defer = (shards, self._states, seeds, controls), before_update is not None
        if defer not in self._train_functions:
            graph = partial(self._step.train_step, defer_update=defer)
            self._train_functions[defer] = TracedFunction(
                graph, inputs, self._objective.dynamic_axes
            )
        table_tensor, predictions, self._states, outcome = self._train_functions[defer](*inputs)
        table: Table = table_tensor.numpy().copy()
        table[:, READY_AT] -= started_at
        output = HostOutput(table, join_predictions(predictions))
        if before_update:
            before_update(output)
            outcome = self._update_function(outcome)
        self._total_norm = outcome
        return output

    def total_norm(self) -> float:
        """Returns the norm of the last step's summed gradient. This waits for its update."""
        return float(self._total_norm)

    def score(self, shards: list[Batch], *, first: bool) -> Callable[[], HostOutput]:
        """Starts scoring a batch. A set's `first` batch has a blank state.

        Returns a function that waits for each tower's summed loss and metrics.
        """
        if first:
            self._scoring_states = self._shard_state(None)
        inputs = (shards, self._scoring_states)
        if self._score_function is None:
            self._score_function = TracedFunction(
                self._step.score_step, inputs, self._objective.dynamic_axes
            )
        sums, predictions, self._scoring_states = self._score_function(*inputs)
        return lambda: HostOutput(
            np.asarray(sums.numpy(), np.float64), join_predictions(predictions)
        )

    @property
    def traced(self) -> tf.Graph:
        """The graph of the training step, once one has been taken."""
        return next(iter(self._train_functions.values())).graph

    def carried_state(self) -> Arrays:
        """Returns the state that this host's rows carry."""
        return gather_state(self._states)

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        """Loads the weights and slots, and this host's rows of the carried state if `carried`."""
        self.train_state.load(arrays)
        self._states = self._shard_state(arrays if carried else None)

    def _shard_state(self, saved: Arrays | None) -> States:
        rows = split_rows(self._batch_size, self._all_towers)[self._local]
        blank = self._objective.blank_state(self._batch_size)
        return shard_state(blank, saved, rows, self.device_names)
