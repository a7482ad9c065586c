"""Mirrored towers: each holds the weights and its own rows, and all take every step together.

The towers' gradients are summed first, and only then checked, clipped and applied. Keras would
clip each tower's own, and the result would depend on the number of towers.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.config.schema import Config
from gputui.engine.data.rows import share
from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError
from gputui.engine.jobs import CARRIED, Arrays
from gputui.engine.meter import Measured
from gputui.engine.training import runtime, weights
from gputui.engine.training.modes.feed import Feed
from gputui.engine.training.modes.passes import Passes, clock_after
from gputui.engine.training.modes.scaling import LossScale
from gputui.engine.training.modes.tracing import Traced
from gputui.engine.training.optimizers import Optimizer
from gputui.engine.training.protocols import Batch, Objective, Plan, Tensor

States = list[list[Tensor]]
"""Each tower's carried state, on its device."""
Sums = tuple[list[Any], list[Any], Tensor]
"""Over all towers: the gradients, the moves of running statistics, and the gradients' norm."""


class Mirrored:
    """A `Mode`."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        devices: Sequence[Device],
        objective: Objective,
        config: Config,
    ) -> None:
        self._strategy = strategy
        self._devices = devices
        self._names = strategy.extended.worker_devices
        self._objective = objective
        self._config = config
        self._memory_advice = partial(runtime.memory_advice, devices, config)
        self._rows = share(config.train.batch_size, len(devices))
        self._weights = objective.model.trainable_weights
        with strategy.scope():
            self._optimizer = Optimizer(config.optimizer, self._weights)
        self._named = weights.named(objective.model)
        slots = {f"optimizer/{name}": slot for name, slot in self._optimizer.slots.items()}
        self._variables = self._named | slots
        self._statistics = weights.statistics(objective.model) if len(devices) > 1 else []
        self.metrics = objective.metrics
        self._passes = Passes(objective, config)
        self._scale = LossScale(active=config.train.precision == "float16")
        self._states = self._blank_states()
        least_rows = config.train.accumulate if objective.free_axes else 1
        self._feed, self._scoring_feed = (Feed(self._names, least_rows) for _ in range(2))
        self._step, self._first_half, self._score = (
            Traced(graph, objective.free_axes)
            for graph in (self._step_graph, self._gradients_graph, self._score_graph)
        )
        self._second_half = tf.function(self._update_graph, autograph=False)
        self._shapes_seen: set[Any] = set()

    def train(
        self,
        plan: Plan,
        position: int,
        step: int,
        rate: float,
        clip_norm: float,
        midway: Callable[[float | None], None] | None = None,
    ) -> Measured:
        began = time.perf_counter()
        with self._memory_advice():
            batch = self._feed.get(plan, position)
            # Dividing by the global count, never a tower's own, weights every token alike.
            scale, count = self._scale.value, sum(batch.tokens)
            with np.errstate(over="ignore"):
                controls = [rate, clip_norm or math.inf, scale / (count or 1), 1 / scale]
                packed = np.array(controls, np.float32)
            given = (batch.parts, self._states, packed, self._seeds(step))
            if midway:
                figures, self._states, sums = self._first_half(*given)
                midway(float(figures.numpy()[:, 3].sum() / count) if count else None)
                self._second_half(sums, packed)
            else:
                figures, self._states = self._step(*given)
            norms, clocks, total_norms, losses, *metrics = figures.numpy().T
            if self._devices[0].kind == "gpu":
                tf.test.experimental.sync_devices()
        seconds = time.perf_counter() - began

        sound = math.isfinite(total_norms[0])
        fault = self._blame("loss", losses)
        if not fault and not self._scale.absorb(sound):
            fault = self._blame("gradient", norms) or "non-finite sum of gradients"
        # XLA compiles each new shape.
        shapes = self._config.train.compile and tuple(tuple(x.shape) for x in batch.parts[0])
        warm_up = shapes not in self._shapes_seen
        self._shapes_seen.add(shapes)
        tokens, places = np.array(batch.tokens), np.array(batch.places)
        padded = places if self._objective.padded else None
        return Measured(
            *(batch.rows, losses, tokens, clocks - began, seconds, warm_up, fault, padded),
            {name: float(sums.sum()) for name, sums in zip(self.metrics, metrics, strict=True)},
        )

    def score(self, batches: Plan) -> Iterator[tuple[float, ...]]:
        states = self._blank_states()
        for position in range(len(batches)):
            with self._memory_advice():
                batch = self._scoring_feed.get(batches, position)
                sums, states = self._score(batch.parts, states)
            loss, *metrics = sums.numpy().sum(axis=0, dtype=np.float64).tolist()
            yield loss, sum(batch.tokens), *metrics

    @property
    def traced(self) -> tf.Graph:
        return (self._step.function or self._first_half.function).get_concrete_function().graph

    def graph(self) -> bytes:
        return bytes(self.traced.as_graph_def().SerializeToString())

    def save(self) -> Arrays:
        arrays = {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}
        # By global row, so that any number of towers can take it up.
        for index, pieces in enumerate(zip(*self._states, strict=True)):
            arrays[f"{CARRIED}{index}"] = np.concatenate([piece.numpy() for piece in pieces])
        return arrays | self._scale.save()

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        if problems := weights.mismatches(self._named, arrays):
            raise GputuiError(
                f"the model has changed, and its checkpoint no longer fits ({problems})"
            )
        for name, variable in self._variables.items():
            # A layer that has been unfrozen since has no slots yet.
            variable.assign(arrays[name] if name in arrays else tf.zeros_like(variable.value))
        self._scale.load(arrays)
        if carried:
            count = len(self._states[0])
            self._states = self._spread([arrays[f"{CARRIED}{index}"] for index in range(count)])
        else:
            self._states = self._blank_states()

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

        def on_tower(batch: Batch, state: list[Tensor], seeds: Tensor) -> Any:
            before = [tf.identity(statistic.value) for statistic in self._statistics]
            sums, state, gradients = self._passes.learn(batch, state, scale, seeds)
            norm = tf.linalg.global_norm(gradients)
            # Running statistics move by the towers' mean move, so that their copies stay alike.
            share, moves = tf.reduce_sum(batch.weights) * scale * unscale, []
            for statistic, old in zip(self._statistics, before, strict=True):
                moves.append((tf.identity(statistic.value) - old) * tf.cast(share, old.dtype))
                statistic.assign(old)
            return (norm, clock_after(norm), sums), state, gradients + moves

        figures, states, changes = self._run(on_tower, parts, states, tf.unstack(seeds))
        places = [weight.value for weight in (*self._weights, *self._statistics)]
        summed = self._strategy.extended.batch_reduce_to(
            "SUM", list(zip(changes, places, strict=True))
        )
        gradients, moves = summed[: len(self._weights)], summed[len(self._weights) :]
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
        factor, extended = unscale / tf.maximum(norm / clip_norm, 1.0), self._strategy.extended

        def update(weight: tf.Variable, gradient: Tensor, constraint: Any) -> None:
            self._optimizer.update(weight, gradient * factor, rate)
            if constraint:
                weight.assign(constraint(weight))

        def apply() -> None:
            # Each tower updates its own copy from its own copy of the sum: only scalars travel.
            for weight, gradient in zip(self._weights, gradients, strict=True):
                own = partial(update, constraint=weight.constraint)
                extended.update(weight.value, own, args=(gradient,), group=False)
            for statistic, move in zip(self._statistics, moves, strict=True):
                extended.update(statistic.value, lambda v, x: v.assign_add(x), (move,), group=False)
            self._optimizer.count_step()

        if self._scale.active:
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
            lambda context: tuple(item[context.replica_id_in_sync_group] for item in by_tower)
        )
        return self._strategy.run(on_tower, args=own)

    def _seeds(self, step: int) -> Any:
        """[tower, generator, 2], from the run's seed and the step: there is no state to save."""
        shape = (len(self._rows), len(self._passes.seeds), 2)
        if not self._passes.seeds:
            return np.zeros(shape, np.int64)
        return np.random.default_rng((self._config.seed, step)).integers(2**30, size=shape)

    def _blank_states(self) -> States:
        return self._spread(self._objective.blank_state(self._config.train.batch_size))

    def _spread(self, arrays: list[Any]) -> States:
        states = []
        for name, rows in zip(self._names, self._rows, strict=True):
            with tf.device(name):
                states.append([tf.constant(array[rows.start : rows.stop]) for array in arrays])
        return states

    def _blame(self, what: str, values: Any) -> str | None:
        towers = [
            f"tower {tower} ({device.label})"
            for tower, device in enumerate(self._devices)
            if not math.isfinite(values[tower])
        ]
        return f"non-finite {what} on {' and '.join(towers)}" if towers else None
