"""The downpour mode: each idle learner takes a slice of rows, and its update is applied at once.

The thread that calls `train` is the master, so the weights change only inside that call.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.devices.device import Device
from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import summarise_error
from gputui.engine.jobs import Arrays
from gputui.engine.meter import StepResult
from gputui.engine.sharding import split_rows
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.nested import flatten_batch
from gputui.engine.training.protocols import Batches, Objective, StepRequest, scorer_of
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.accumulator import GradientAccumulator
from gputui.engine.training.tf.downpour.dispatch import Dispatcher
from gputui.engine.training.tf.downpour.learner_step import LearnerStep
from gputui.engine.training.tf.downpour.learners import LearnerBackend, LearnerResult, Learners
from gputui.engine.training.tf.downpour.master import Master
from gputui.engine.training.tf.downpour.totals import BatchTotals, LearnerTotals
from gputui.engine.training.tf.loss_scale import LossScale
from gputui.engine.training.tf.shards import (
    Prefetcher,
    States,
    TracedFunction,
    gather_state,
    input_signature,
    shard_state,
)

_WARM_UP_TIMEOUTS = 5
"""A learner's first item of a shape may take this many time-outs, since it compiles."""


class Downpour:
    """Implements `Mode` with asynchronous learners, whose gradients may be slightly stale."""

    def __init__(
        self,
        backend: LearnerBackend,
        devices: Sequence[Device],
        objective: Objective,
        config: TrainingConfig,
    ) -> None:
        count = len(devices)
        self._backend = backend
        self._devices = devices
        self._objective = objective
        self._config = config
        self._memory_advice = partial(runtime.memory_advice, devices, config)
        self.metrics = objective.metrics
        self.scorer = scorer_of(objective)
        self.has_in_flight = False
        self._master = Master(backend, objective.model, config, count)
        self.users_optimizer = self._master.users_optimizer
        self._learner_step = LearnerStep(objective, self._master, config)
        self._functions: dict[Any, Any] = {}
        self._compiled: set[Any] = set()
        self._loss_scale = LossScale(active=config.train.precision == "float16")
        self._rows = split_rows(config.train.batch_size, count)
        self._states = self._shard_state(None)
        self._dispatcher = Dispatcher(count, chained=bool(self._states[0]))
        self._learners = Learners(backend, count)
        self._learner_scales = [1.0] * count
        """The loss scale that each learner was last given."""
        self._batches: dict[int, BatchTotals] = {}
        self._learner_totals = LearnerTotals(count, self.metrics, padded=objective.padded)
        self._notices: list[str] = []
        self._prefetcher = Prefetcher(["/CPU:0"] * count, objective, config)
        self._scoring_prefetcher = Prefetcher(["/CPU:0"], objective, config)
        self._accumulator = GradientAccumulator(objective, config)
        self._score_function: Any = None

    def configure(self, config: TrainingConfig) -> None:
        self._config = config

    def train(self, request: StepRequest) -> StepResult:
        dispatcher, position = self._dispatcher, request.position
        if not self.has_in_flight:
            self._master.begin()
            self._batches.clear()
            dispatcher.begin(position)
            self._learner_totals.restart()
        with self._memory_advice():
            self._assign_work(request)
            while not dispatcher.finished(position):
                if finished := self._await_result():
                    self._apply(*finished, request)
                self._assign_work(request)
            totals = self._batches.pop(position)
            self.has_in_flight = dispatcher.started_beyond(position) and not totals.error
            # After an error the loop rolls back, so the results still to come are discarded.
            while not self.has_in_flight and dispatcher.in_flight:
                if finished := self._await_result():
                    dispatcher.complete(finished[0])
        if not self.has_in_flight:
            self.sync_weights()
        result = self._learner_totals.end_step(totals, self._notices)
        self._notices = []
        if request.after_forward:
            request.after_forward(result.loss if result.tokens.any() else None)
        return result

    def sync_weights(self) -> None:
        self._master.sync_weights()

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        state = list(map(tf.constant, self._objective.blank_state(self._config.train.batch_size)))
        if self.scorer:
            self.scorer.reset()
        for position in range(len(batches)):
            with self._memory_advice():
                batch = self._scoring_prefetcher.get(batches, position)
                inputs = (batch.shards[0], state)
                if self._score_function is None:
                    dynamic_axes = self._objective.dynamic_axes
                    self._score_function = TracedFunction(
                        self._accumulator.score, inputs, dynamic_axes
                    )
                sums, state, _, predictions = self._score_function(*inputs)
            if self.scorer:
                self.scorer.add([np.asarray(part) for part in predictions])
            loss, *metrics = sums.numpy().tolist()
            yield loss, sum(batch.tokens), *metrics

    def graph(self) -> bytes:
        function = next(iter(self._functions.values()))
        return bytes(function.graph.as_graph_def().SerializeToString())

    def save(self) -> Arrays:
        assert not self.has_in_flight, "the loop drains first"
        return self._master.save() | gather_state(self._states) | self._loss_scale.save()

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        assert not self.has_in_flight, "the loop drains first"
        self._master.load(arrays)
        self._loss_scale.load(arrays)
        self._states = self._shard_state(arrays if carried else None)

    def _assign_work(self, request: StepRequest) -> None:
        """Gives every idle learner a slice, of this batch or a later one, as far as is allowed."""
        last = request.position + request.lookahead
        epoch_first_step = request.step - request.position
        count, settings = len(self._devices), self._config.downpour

        def open_batch(position: int) -> int:
            batch = self._prefetcher.get(request.plan, position)
            self._batches[position] = BatchTotals(batch, count, len(self.metrics))
            return self._batches[position].slices

        for learner, item in self._dispatcher.assign(last, settings.max_staleness, open_batch):
            totals = self._batches[item.position]
            rows, state = totals.batch.shards[item.slice], self._states[item.slice]
            # Dividing by a mean slice's tokens, never its own, weights every token equally.
            tokens = sum(totals.batch.tokens) / totals.slices
            scale = self._learner_scales[learner] = self._loss_scale.value
            seeds = self._learner_step.seeds_at(epoch_first_step + item.position, count)[item.slice]
            with tf.device("/CPU:0"):
                numbers = map(tf.constant, (np.float32(scale / (tokens or 1)), seeds))
                inputs = (rows, state, *numbers)

            dynamic_axes = self._objective.dynamic_axes
            shapes = tuple(tuple(x.shape) for x in flatten_batch(rows).values())
            traced_for = tuple(shape[dynamic_axes:] for shape in shapes)
            if traced_for not in self._functions:
                specs = input_signature(inputs, dynamic_axes)
                self._functions[traced_for] = self._backend.trace(self._learner_step.graph, specs)
            compiled_for = (learner, shapes if self._config.train.compile else traced_for)
            is_warm_up = compiled_for not in self._compiled
            self._compiled.add(compiled_for)
            self._learner_totals.warm_up |= is_warm_up
            timeout = settings.timeout * (_WARM_UP_TIMEOUTS if is_warm_up else 1)
            self._learners.submit(learner, self._functions[traced_for], inputs, timeout)

    def _await_result(self) -> tuple[int, LearnerResult] | None:
        """Waits for a learner and its result. Returns None if a learner failed or timed out."""
        learner, report = self._learners.next_report()
        if isinstance(report, LearnerResult):
            return learner, report
        self._dispatcher.retire(learner)
        remaining, seconds = self._dispatcher.learners, self._config.downpour.timeout
        if report and (self._backend.remote or not remaining):
            raise report  # a coordinator that has met an error drops all its work
        learner_name = "a learner" if self._backend.remote else self._learner_name(learner)
        if not remaining:
            raise GputuiError(
                f"{learner_name} gave no update in {seconds:g} s, and no other is left. If "
                "updates do take that long, resume with a higher downpour.timeout"
            )
        if not self._backend.remote:
            self._learner_totals.trouble[learner] = "failed" if report else "timed out"
        problem = (
            f"failed ({summarise_error(report)})" if report else f"gave no update in {seconds:g} s"
        )
        self._notices.append(f"{learner_name} {problem}: its work goes to the other {remaining}")
        return None

    def _apply(self, learner: int, result: LearnerResult, request: StepRequest) -> None:
        """Checks that a learner's gradient is finite, clips it, and has the master apply it."""
        item, staleness = self._dispatcher.complete(learner)
        totals, scale = self._batches[item.position], self._learner_scales[learner]
        self._states[item.slice] = result.state
        totals.add(item.slice, result)
        self._learner_totals.add(result, totals.batch.tokens[item.slice], staleness)

        norm = result.gradient_norm / scale
        finite = math.isfinite(norm)
        # Learners that overflow together halve the scale only once.
        already_halved = not finite and scale > self._loss_scale.value
        if not math.isfinite(result.loss):
            totals.error = f"non-finite loss on {self._learner_name(result.tower)}"
        elif not already_halved and not self._loss_scale.adjust(finite=finite):
            totals.error = f"non-finite gradient on {self._learner_name(result.tower)}"
        elif finite:
            damping = (1 + staleness) ** self._config.downpour.damping
            self._master.apply(
                result.changes,
                gradient_factor=1 / scale / max(norm / (request.clip_norm or math.inf), 1),
                learning_rate=request.learning_rate / damping,
                step=request.step,
                in_flight=len(self._dispatcher.in_flight),
            )

    def _learner_name(self, tower: int) -> str:
        return f"learner {tower} ({self._devices[tower].label})"

    def _shard_state(self, saved: Arrays | None) -> States:
        blank = self._objective.blank_state(self._config.train.batch_size)
        return shard_state(blank, saved, self._rows, [None] * len(self._rows))
