"""Mirrored towers: each holds the weights and its own rows, and all take every step together."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays
from gputui.engine.meter import StepResult
from gputui.engine.multihost.hosts import Hosts
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.protocols import Batches, Objective, StepRequest
from gputui.engine.training.tf import runtime
from gputui.engine.training.tf.feed import Feed
from gputui.engine.training.tf.lockstep import Followers
from gputui.engine.training.tf.loss_scale import LossScale
from gputui.engine.training.tf.replicas import Replicas, Table


class Mirrored:
    """A `Mode`."""

    has_in_flight = False

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        devices: Sequence[Device],
        objective: Objective,
        config: TrainingConfig,
        hosts: Hosts | None = None,
    ) -> None:
        """`devices` are those of all hosts, with this one's first."""
        self._devices = devices
        self._objective = objective
        self._config = config
        self._memory_advice = partial(runtime.memory_advice, devices, config)
        self._replicas = Replicas(strategy, objective, config)
        self._own = len(self._replicas.names)
        self._followers = Followers(hosts, self._own)
        self.metrics = objective.metrics
        self._scale = LossScale(active=config.train.precision == "float16")
        places = [*self._replicas.names, *[None] * (len(devices) - self._own)]
        self._feed, self._scoring_feed = (Feed(places, objective, config) for _ in range(2))
        self._shapes_seen: set[Any] = set()

    def configure(self, config: TrainingConfig) -> None:
        """None of its settings is live."""

    def train(self, request: StepRequest) -> StepResult:
        plan, position, step = request.plan, request.position, request.step
        rate, clip_norm, midway = request.learning_rate, request.clip_norm, request.after_forward
        began = time.perf_counter()
        with self._memory_advice():
            batch = self._feed.get(plan, position)
            # Dividing by the global count, never a tower's own, weights every token alike.
            scale, count = self._scale.value, sum(batch.tokens)
            with np.errstate(over="ignore"):
                controls = [rate, clip_norm or math.inf, scale / (count or 1), 1 / scale]
                packed = np.array(controls, np.float32)
            with_theirs = self._followers.learn(batch.parts, packed, step)

            def tell(own: Table) -> None:
                assert midway
                midway(float(with_theirs(own)[:, 3].sum() / count) if count else None)

            own = self._replicas.learn(
                batch.parts[: self._own], packed, step, began, tell if midway else None
            )
            norms, compute, total_norms, losses, *metrics = with_theirs(own).T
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
        return StepResult(
            *(batch.rows, losses, tokens, compute, seconds, warm_up, fault, padded),
            {name: float(sums.sum()) for name, sums in zip(self.metrics, metrics, strict=True)},
        )

    def sync_weights(self) -> None:
        """The model's own weights are the ones that learn."""

    def score(self, batches: Batches) -> Iterator[tuple[float, ...]]:
        for position in range(len(batches)):
            with self._memory_advice():
                batch = self._scoring_feed.get(batches, position)
                with_theirs = self._followers.score(batch.parts, first=position == 0)
                own = self._replicas.score(batch.parts[: self._own], first=position == 0)
            loss, *metrics = with_theirs(own).sum(axis=0).tolist()
            yield loss, sum(batch.tokens), *metrics

    @property
    def traced(self) -> tf.Graph:
        return self._replicas.traced

    def graph(self) -> bytes:
        return bytes(self.traced.as_graph_def().SerializeToString())

    def save(self) -> Arrays:
        # By global row, so that any number of towers can take it up.
        carried = self._followers.carried(self._replicas.carried())
        return self._replicas.learned.save() | carried | self._scale.save()

    def load(self, arrays: Arrays, *, carried: bool) -> None:
        self._replicas.load(arrays, carried=carried)
        self._followers.load(arrays, carried=carried)
        self._scale.load(arrays)

    def _blame(self, what: str, values: Any) -> str | None:
        towers = [
            f"tower {tower} ({device.label})"
            for tower, device in enumerate(self._devices)
            if not math.isfinite(values[tower])
        ]
        return f"non-finite {what} on {' and '.join(towers)}" if towers else None
