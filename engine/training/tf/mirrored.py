"""The mirrored mode: each tower has a copy of the weights, and all take every step together."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays
from gputui.engine.meter import StepResult
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.nested import flatten_batch
from gputui.engine.training.protocols import Batches, Objective, StepRequest, scorer_of
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.followers import Followers
from gputui.engine.training.tf.host_towers import HostOutput, HostTowers, Table
from gputui.engine.training.tf.loss_scale import LossScale
from gputui.engine.training.tf.shards import Prefetcher, ShardedBatch
from gputui.engine.training.tf.step import FIRST_METRIC, LOSS, READY_AT, TOWER_NORM

_SCORING_GROUP = 8
"""The batches that are scored without waiting for one, unless a hook must see each before."""
_SAFE_NORM = 1e18
"""If the towers' norms add up to less, the square of the sum's norm cannot overflow float32."""


class Mirrored:
    """Implements `Mode` by synchronous data parallelism. The step itself is in `step.py`.

    This class splits each batch among the towers of all hosts, and reports on the result. On
    cards, it queues the next step in a thread before it waits for this one, so that the towers
    never wait for the loop. The steps are the same either way.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        devices: Sequence[Device],
        objective: Objective,
        config: TrainingConfig,
        hosts: Hosts | None = None,
    ) -> None:
        """`devices` lists the towers of all hosts, with this host's first."""
        self.metrics = objective.metrics
        self.scorer = scorer_of(objective)
        self._devices = devices
        self._padded = objective.padded
        self._compile = config.train.compile
        self._memory_advice = partial(runtime.memory_advice, devices, config)
        self._towers = HostTowers(strategy, objective, config)
        self.users_optimizer = self._towers.train_state.users_optimizer
        self._local_count = len(self._towers.device_names)
        self._followers = Followers(hosts, towers_per_host=self._local_count)
        self._loss_scale = LossScale(active=config.train.precision == "float16")
        names = [*self._towers.device_names, *[None] * (len(devices) - self._local_count)]
        self._prefetcher = Prefetcher(names, objective, config)
        self._scoring_prefetcher = Prefetcher(names, objective, config)
        self._shapes_seen: set[Any] = set()
        # CPU towers share their cores with the loop, so they gain nothing. A loss scale depends on
        # the step before, and other hosts take one request at a time.
        on_cards = devices[0].kind == "gpu"
        self.runs_ahead = on_cards and hosts is None and config.train.precision != "float16"
        self._scoring_group = _SCORING_GROUP if hosts is None and not config.train.hooks else 1
        self._thread = ThreadPoolExecutor(1, "step")
        self._next_step: Future[StepResult] | None = None

    @property
    def has_in_flight(self) -> bool:
        return self._next_step is not None

    def configure(self, config: TrainingConfig) -> None:
        """Does nothing, since none of this mode's settings can change during a run."""

    def train(self, request: StepRequest) -> StepResult:
        this_step, self._next_step = self._next_step, None
        # The first step is traced in this thread, whose settings Keras reads.
        if not (self.runs_ahead and self._shapes_seen) or request.next_learning_rate is None:
            return this_step.result() if this_step else self._take_step(request)
        this_step = this_step or self._thread.submit(self._take_step, request)
        following = replace(
            request,
            position=request.position + 1,
            step=request.step + 1,
            learning_rate=request.next_learning_rate,
        )
        next_step = self._thread.submit(self._take_step, following)
        try:
            result = this_step.result()
            self._next_step = None if result.error else next_step
        finally:
            if not self._next_step:  # the loop rolls back or fails, so that step is discarded
                wait([next_step])
        return result

    def _take_step(self, request: StepRequest) -> StepResult:
        started_at = time.perf_counter()
        with self._memory_advice():
            batch = self._prefetcher.get(request.plan, request.position)
            tokens = sum(batch.tokens)
            controls = self._controls(request, tokens)
            add_followers = self._followers.train(batch.shards, controls, request.step)

            def call_hook(local: HostOutput) -> None:
                assert request.after_forward
                total_loss = float(add_followers(local).table[:, LOSS].sum())
                request.after_forward(total_loss / tokens if tokens else None)

            local = self._towers.train(
                batch.shards[: self._local_count],
                controls,
                step=request.step,
                started_at=started_at,
                before_update=call_hook if request.after_forward else None,
            )
            table, predictions = add_followers(local)
        seconds = time.perf_counter() - started_at
        metrics = zip(self.metrics, table[:, FIRST_METRIC:].T, strict=True)
        return StepResult(
            rows=batch.rows,
            losses=table[:, LOSS],
            tokens=np.array(batch.tokens),
            compute_seconds=table[:, READY_AT],
            seconds=seconds,
            warm_up=self._is_warm_up(batch),
            error=self._check_finite(table),
            padded_tokens=np.array(batch.padded_tokens) if self._padded else None,
            metrics={name: float(sums.sum()) for name, sums in metrics},
            predictions=predictions,
        )

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        group = self._scoring_group
        if self.scorer:
            self.scorer.reset()
        for start in range(0, len(batches), group):
            with self._memory_advice():
                positions = range(start, min(start + group, len(batches)))
                started = [self._start_scoring(batches, position) for position in positions]
                sums = [finish() for finish in started]
            yield from sums

    def _start_scoring(self, batches: Batches, position: int) -> Callable[[], tuple[float, ...]]:
        batch, first = self._scoring_prefetcher.get(batches, position), position == 0
        add_followers = self._followers.score(batch.shards, first=first)
        local = self._towers.score(batch.shards[: self._local_count], first=first)

        def finish() -> tuple[float, ...]:
            table, predictions = add_followers(local())
            if self.scorer:
                self.scorer.add(predictions)
            loss, *metrics = table.sum(axis=0).tolist()
            return loss, sum(batch.tokens), *metrics

        return finish

    def sync_weights(self) -> None:
        """Does nothing, since this mode trains the model's own weights."""

    @property
    def traced(self) -> tf.Graph:
        """The graph of the training step, once one has been taken."""
        return self._towers.traced

    def graph(self) -> bytes:
        return bytes(self.traced.as_graph_def().SerializeToString())

    def save(self) -> Arrays:
        # The carried state is saved by row of the whole batch, so any number of towers can load it.
        carried = self._followers.add_carried_state(self._towers.carried_state())
        return self._towers.train_state.save() | carried | self._loss_scale.save()

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        self._towers.load(arrays, carried=carried)
        self._followers.load(arrays, carried=carried)
        self._loss_scale.load(arrays)

    def _controls(self, request: StepRequest, tokens: float) -> NDArray[np.float32]:
        """Packs the numbers that `MirroredStep.train_step` unpacks in its first line."""
        # Dividing by the tokens of all towers, never a tower's own, weights every token equally.
        loss_factor, unscale = self._loss_scale.value / (tokens or 1), 1 / self._loss_scale.value
        clip_norm = request.clip_norm or math.inf
        with np.errstate(over="ignore"):
            return np.array([request.learning_rate, clip_norm, loss_factor, unscale], np.float32)

    def _is_warm_up(self, batch: ShardedBatch) -> bool:
        """Tells whether this step was traced or compiled. XLA compiles again for each new shape."""
        shapes = self._compile and tuple(
            tuple(x.shape) for x in flatten_batch(batch.shards[0]).values()
        )
        is_new = shapes not in self._shapes_seen
        self._shapes_seen.add(shapes)
        return is_new

    def _check_finite(self, table: Table) -> str | None:
        """Adjusts the loss scale, and describes any non-finite value that it cannot account for."""
        if error := self._describe_non_finite("loss", table[:, LOSS]):
            return error
        # The sum's norm is at most the sum of the norms, so there is seldom a need to wait for it.
        finite = table[:, TOWER_NORM].sum() < _SAFE_NORM or math.isfinite(self._towers.total_norm())
        if self._loss_scale.adjust(finite=finite):
            return None
        error = self._describe_non_finite("gradient", table[:, TOWER_NORM])
        return error or "non-finite sum of gradients"

    def _describe_non_finite(self, quantity: str, values: NDArray[np.float64]) -> str | None:
        towers = [
            f"tower {tower} ({device.label})"
            for tower, device in enumerate(self._devices)
            if not math.isfinite(values[tower])
        ]
        return f"non-finite {quantity} on {' and '.join(towers)}" if towers else None
