"""Scores a frames model from its predictions: Keras's metrics, and the results by class."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.backend.common import get_keras_mask

from gputui.engine.meter import Predictions, join_predictions
from gputui.engine.target_reports import TargetReport
from gputui.engine.tasks.frames.data import FrameBatch, FramesRun
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.guesses import best_guesses, new_tally
from gputui.engine.tasks.frames.losses import metric_name
from gputui.engine.tasks.frames.network import by_name
from gputui.engine.tasks.frames.tallies import MASKED, Array, ClassTally
from gputui.engine.training.gate_metric import Directions
from gputui.engine.training.nested import flatten_arrays, map_arrays
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf.keras_metrics import KerasMetrics, MetricInputs

if TYPE_CHECKING:
    from gputui.engine.tasks.frames.objective import FramesObjective

_PASS_NUMBERS = 2**17
"""A training pass hands over only as many frames as have this many numbers, to stay quick."""
_REPORT_NUMBERS = 2**21
"""A point of a training curve is computed from its latest steps, up to this many numbers."""
_AUC_THRESHOLDS = 5000
"""Keras's default of 200 is too coarse for a rare class, whose probabilities are all small."""


class _Frames(NamedTuple):
    """What the towers hand over. Every array has the frames on its first axis."""

    weights: Any
    metric_inputs: MetricInputs | None
    labels: dict[str, Any]
    predicted: dict[str, Any]
    """What each target's tally takes. Like `labels`, this is empty in training."""


class FramesScorer:
    """The `Scorer` of the frames task."""

    def __init__(self, objective: "FramesObjective", spec: FramesRun) -> None:
        self._objective = objective
        self._schema = spec.data.schema
        self._targets = {head.target_name: head.target for head in objective.heads}
        network = objective.model.inner
        self._has_auc = not spec.config.model.own and self._schema.is_binary
        if self._has_auc:
            self._metrics = KerasMetrics({"auc": keras.metrics.AUC(_AUC_THRESHOLDS, name="auc")})
        else:
            # An older run left out the metrics of `compile`, and they may not suit its labels.
            compiled = getattr(network.network, "_compile_metrics", None)
            self._metrics = KerasMetrics(
                network.parts.metric_objects, compiled if spec.data.keras_loss else None
            )
        self._partly_counted = {
            name for name, target in self._targets.items() if target.ignored is not None
        }
        """The targets with an ignored class or a mask, whose batches have uneven counts."""
        self._layouts: dict[bool, _Frames] = {}
        """The structure of the predictions, by whether they are from scoring."""
        self._guesses: Callable[[], dict[str, Array]] = dict
        self.reset()

    @property
    def directions(self) -> Directions:
        return self._metrics.directions

    def guess_from(self, train: MappedFrames) -> None:
        """Has the reports compare the model with the best constant answer for these frames."""
        self._guesses = cache(partial(best_guesses, self._schema, train))

    def collect(self, batch: FrameBatch, outputs: Any, scoring: bool) -> list[Tensor]:
        """Picks, from a batch and the model's outputs, the tensors that a tower hands over."""
        if not (scoring or self._metrics):
            return []
        targets = self._targets if scoring else {}
        frames = _Frames(
            weights=batch.weights,
            metric_inputs=self._metric_inputs(batch, outputs) if self._metrics else None,
            labels={name: by_name(batch.labels)[name] for name in targets},
            predicted={name: self._predicted(outputs, name) for name in targets},
        )
        self._layouts[scoring] = map_arrays(lambda _: 0, frames)
        axes = len(batch.weights.shape)
        tensors = [tf.reshape(x, [-1, *x.shape[axes:]]) for x in flatten_arrays(frames)]
        if scoring:
            return tensors
        limit = max(_PASS_NUMBERS // sum(math.prod(x.shape[1:]) for x in tensors), 1)
        return [tf.stop_gradient(x[:limit]) for x in tensors]

    def reset(self) -> None:
        self._tallies = {name: new_tally(target) for name, target in self._targets.items()}
        self._metrics.reset()

    def add(self, predictions: Predictions) -> None:
        frames = self._without_padding(predictions, scoring=True)
        self._update_metrics(frames)
        if len(frames.weights):
            for name, tally in self._tallies.items():
                tally.add(frames.labels[name], frames.predicted[name])

    def scores(self) -> dict[str, float]:
        """The tallies' accuracy replaces a mean over batches, and a metric of that name both."""
        exact = {}
        for name in self._partly_counted:
            if isinstance(tally := self._tallies[name], ClassTally) and tally.accuracy is not None:
                exact[metric_name(self._schema, name, "accuracy")] = tally.accuracy
        own = self._objective.model.inner.parts.metrics
        return {name: x for name, x in exact.items() if name not in own} | self._metrics.result()

    def reports(self, max_classes: int) -> list[TargetReport]:
        guesses = self._guesses()
        return [
            tally.report(name, guesses.get(name), max_classes)
            for name, tally in self._tallies.items()
        ]

    def score_training(self, steps: Sequence[Predictions]) -> dict[str, float]:
        count = max(_REPORT_NUMBERS // sum(array.size for array in steps[-1]), 1)
        frames = self._without_padding(join_predictions(steps[-count:]), scoring=False)
        self._metrics.reset()
        self._update_metrics(frames)
        return self._metrics.result() if len(frames.weights) else {}

    def _update_metrics(self, frames: _Frames) -> None:
        if frames.metric_inputs and len(frames.weights):
            self._metrics.update(frames.metric_inputs)

    def _predicted(self, outputs: Any, name: str) -> Tensor:
        kind = self._targets[name].kind
        if kind == "regression":
            return self._objective.values(outputs, name)
        probabilities = self._objective.probabilities(outputs, name)
        if kind == "multilabel":
            return probabilities
        is_binary = len(self._targets[name].classes) == 2
        predicted = probabilities[..., 1] if is_binary else tf.argmax(probabilities, axis=-1)
        output = self._objective.model.inner.named(outputs)[self._objective.head(name).output]
        mask = get_keras_mask(output)
        if mask is None or mask.shape.rank != predicted.shape.rank:
            return predicted
        self._partly_counted.add(name)
        return tf.where(tf.cast(mask, tf.bool), predicted, tf.cast(MASKED, predicted.dtype))

    def _metric_inputs(self, batch: FrameBatch, outputs: Any) -> MetricInputs:
        objective, weights = self._objective, batch.sample_weights
        if self._has_auc:
            second = objective.probabilities(outputs)[..., 1]
            return MetricInputs(tf.cast(batch.labels, tf.float32), second)
        network, heads = objective.model.inner, objective.heads
        named = {head.output: network.named(outputs)[head.output] for head in heads}
        each = weights if isinstance(weights, dict) else dict.fromkeys(self._targets, weights)
        by_output = {head.output: each.get(head.target_name) for head in heads}
        return MetricInputs(
            y_true=objective.keras_targets(batch),
            y_pred=network.as_returned(named),
            sample_weight=None if weights is None else network.as_returned(by_output),
            mask=network.as_returned({name: get_keras_mask(x) for name, x in named.items()}),
        )

    def _without_padding(self, predictions: Predictions, *, scoring: bool) -> _Frames:
        arrays, real = iter(predictions), predictions[0] > 0
        frames: _Frames = map_arrays(lambda _: next(arrays)[real], self._layouts[scoring])
        return frames
