"""Downpour: a slice of rows goes to the next idle learner, and its update is applied at once.

The thread that calls `train` is the master, so the weights move only inside that call.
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
from gputui.engine.training.protocols import Batches, Objective, StepRequest
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.accumulator import GradientAccumulator
from gputui.engine.training.tf.carried import States, gather, spread
from gputui.engine.training.tf.downpour.dispatch import Dispatcher
from gputui.engine.training.tf.downpour.learner_step import LearnerStep
from gputui.engine.training.tf.downpour.learners import Learners, Result, Site
from gputui.engine.training.tf.downpour.master import Master
from gputui.engine.training.tf.feed import Feed
from gputui.engine.training.tf.loss_scale import LossScale
from gputui.engine.training.tf.tally import BatchTally, LearnerTally
from gputui.engine.training.tf.tracing import Traced, specs_of

_WARM_UP_PATIENCE = 5
"""A learner's first item of a shape may take this many time-outs, since it compiles."""


class Downpour:
    """A `Mode`."""

    def __init__(
        self, site: Site, devices: Sequence[Device], objective: Objective, config: TrainingConfig
    ) -> None:
        count = len(devices)
        self._site = site
        self._devices = devices
        self._objective = objective
        self._config = config
        self._memory_advice = partial(runtime.memory_advice, devices, config)
        self.metrics = objective.metrics
        self.has_in_flight = False
        self._master = Master(site, objective.model, config, count)
        self._lesson = LearnerStep(objective, self._master, config)
        self._functions: dict[Any, Any] = {}
        self._warm: set[Any] = set()
        self._scale = LossScale(active=config.train.precision == "float16")
        self._rows = split_rows(config.train.batch_size, count)
        self._states = self._spread(None)
        self._dispatcher = Dispatcher(count, chained=bool(self._states[0]))
        self._learners = Learners(site, count)
        self._scales = [1.0] * count
        """The loss scale that each learner was last given."""
        self._batches: dict[int, BatchTally] = {}
        self._tally = LearnerTally(count, self.metrics, padded=objective.padded)
        self._notices: list[str] = []
        self._feed = Feed(["/CPU:0"] * count, objective, config)
        self._scoring_feed = Feed(["/CPU:0"], objective, config)
        scoring = GradientAccumulator(objective, config)
        self._score = Traced(
            lambda parts, state: scoring.score(parts[0], state), objective.dynamic_axes
        )

    def configure(self, config: TrainingConfig) -> None:
        self._config = config

    def train(self, request: StepRequest) -> StepResult:
        plan, position, step = request.plan, request.position, request.step
        rate, clip_norm, midway = request.learning_rate, request.clip_norm, request.after_forward
        reach = request.lookahead
        dispatcher = self._dispatcher
        if not self.has_in_flight:
            self._master.begin()
            self._batches.clear()
            dispatcher.begin(position)
            self._tally.restart()
        with self._memory_advice():
            self._hand_out(plan, position + reach, step - position)
            while not dispatcher.finished(position):
                if landed := self._await_result():
                    self._apply(*landed, rate, clip_norm, step)
                self._hand_out(plan, position + reach, step - position)
            batch = self._batches.pop(position)
            self.has_in_flight = dispatcher.begun_beyond(position) and not batch.fault
            while (
                not self.has_in_flight and dispatcher.flying
            ):  # the loop is about to roll all this back
                if landed := self._await_result():
                    dispatcher.land(landed[0])
        if not self.has_in_flight:
            self.sync_weights()
        measured = self._tally.close(batch, self._notices)
        self._notices = []
        if midway:
            midway(measured.loss if measured.tokens.any() else None)
        return measured

    def sync_weights(self) -> None:
        self._master.sync_weights()

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        state = list(map(tf.constant, self._objective.blank_state(self._config.train.batch_size)))
        for position in range(len(batches)):
            with self._memory_advice():
                batch = self._scoring_feed.get(batches, position)
                sums, state, _ = self._score(batch.parts, state)
            loss, *metrics = sums.numpy().tolist()
            yield loss, sum(batch.tokens), *metrics

    def graph(self) -> bytes:
        lesson = next(iter(self._functions.values()))
        return bytes(lesson.graph.as_graph_def().SerializeToString())

    def save(self) -> Arrays:
        assert not self.has_in_flight, "the loop drains first"
        return self._master.save() | gather(self._states) | self._scale.save()

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        assert not self.has_in_flight, "the loop drains first"
        self._master.load(arrays)
        self._scale.load(arrays)
        self._states = self._spread(arrays if carried else None)

    def _hand_out(self, plan: Batches, last: int, first_step: int) -> None:
        """`first_step` is the step at the plan's position 0."""
        count, settings = len(self._devices), self._config.downpour

        def open_batch(position: int) -> int:
            placed = self._feed.get(plan, position)
            self._batches[position] = BatchTally(placed, count, len(self.metrics))
            return self._batches[position].slices

        for learner, item in self._dispatcher.hand_out(last, settings.max_staleness, open_batch):
            tally = self._batches[item.position]
            rows, state = tally.batch.parts[item.slice], self._states[item.slice]
            # Dividing by a mean slice's tokens, never its own, weights every token alike.
            tokens = sum(tally.batch.tokens) / tally.slices
            scale = self._scales[learner] = self._scale.value
            seeds = self._lesson.seeds_at(first_step + item.position, count)[item.slice]
            with tf.device("/CPU:0"):
                numbers = map(tf.constant, (np.float32(scale / (tokens or 1)), seeds))
                given = (rows, state, *numbers)

            free, shapes = self._objective.dynamic_axes, tuple(tuple(x.shape) for x in rows)
            traced_for = tuple(shape[free:] for shape in shapes)
            if traced_for not in self._functions:
                specs = specs_of(given, free)
                self._functions[traced_for] = self._site.trace(self._lesson.graph, specs)
            compiled_for = (learner, shapes if self._config.train.compile else traced_for)
            cold = compiled_for not in self._warm
            self._warm.add(compiled_for)
            self._tally.warm_up |= cold
            timeout = settings.timeout * (_WARM_UP_PATIENCE if cold else 1)
            self._learners.give(learner, self._functions[traced_for], given, timeout)

    def _await_result(self) -> tuple[int, Result] | None:
        """None if a learner was lost instead."""
        learner, report = self._learners.next_report()
        if isinstance(report, Result):
            return learner, report
        self._dispatcher.retire(learner)
        left, seconds = self._dispatcher.learners, self._config.downpour.timeout
        if report and (self._site.remote or not left):
            raise report  # a coordinator that has met an error drops all its work
        who = "a learner" if self._site.remote else self._name(learner)
        if not left:
            raise GputuiError(
                f"{who} gave no update in {seconds:g} s, and no other is left. If updates do take "
                "that long, resume with a higher downpour.timeout"
            )
        if not self._site.remote:
            self._tally.trouble[learner] = "failed" if report else "timed out"
        what = (
            f"failed ({summarise_error(report)})" if report else f"gave no update in {seconds:g} s"
        )
        self._notices.append(f"{who} {what}: its work goes to the other {left}")
        return None

    def _apply(
        self, learner: int, result: Result, rate: float, clip_norm: float, step: int
    ) -> None:
        item, staleness = self._dispatcher.land(learner)
        tally, scale = self._batches[item.position], self._scales[learner]
        self._states[item.slice] = result.state
        tally.add(item.slice, result)
        self._tally.add(result, tally.batch.tokens[item.slice], staleness)

        norm, loss = result.figures[0] / scale, result.figures[1]
        sound = math.isfinite(norm)
        # Learners that overflow together halve the scale once.
        news = sound or scale <= self._scale.value
        if not math.isfinite(loss):
            tally.fault = f"non-finite loss on {self._name(result.tower)}"
        elif news and not self._scale.absorb(sound):
            tally.fault = f"non-finite gradient on {self._name(result.tower)}"
        elif sound:
            factor = 1 / scale / max(norm / (clip_norm or math.inf), 1)
            damped = rate / (1 + staleness) ** self._config.downpour.damping
            self._master.apply(result.changes, factor, damped, step, len(self._dispatcher.flying))

    def _name(self, tower: int) -> str:
        return f"learner {tower} ({self._devices[tower].label})"

    def _spread(self, saved: Arrays | None) -> States:
        blank = self._objective.blank_state(self._config.train.batch_size)
        return spread(blank, saved, self._rows, [None] * len(self._rows))
