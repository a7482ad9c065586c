"""Scores a frames model from its predictions: Keras's metrics, and the results by class."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.meter import Predictions, join_predictions
from gputui.engine.target_reports import TargetReport
from gputui.engine.tasks.frames.data import FrameBatch
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.tasks.frames.guesses import best_guesses, by_name, new_tally
from gputui.engine.tasks.frames.tallies import Array
from gputui.engine.training.gate_metric import Directions
from gputui.engine.training.nested import map_arrays
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf.keras_metrics import KerasMetrics, MetricInputs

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
    """The likeliest classes, or else the outputs. Like `labels`, this is empty in training."""


class FramesScorer:
    """The `Scorer` of the frames task."""

    def __init__(self, schema: FrameSchema, metrics: KerasMetrics) -> None:
        self._schema = schema
        self._metrics = metrics
        self._layouts: dict[bool, _Frames] = {}
        """The structure of the predictions, by whether they are from scoring."""
        self._guesses: Callable[[], dict[str, Array]] = dict
        self.problem = ""
        self.reset()

    @property
    def directions(self) -> Directions:
        return self._metrics.directions

    def guess_from(self, train: MappedFrames) -> None:
        """Has the reports compare the model with the best constant answer for these frames."""
        self._guesses = cache(partial(best_guesses, self._schema, train))

    def collect(
        self,
        batch: FrameBatch,
        answer: Callable[[str], Tensor],
        metric_inputs: MetricInputs,
        scoring: bool,
    ) -> list[Tensor]:
        """Picks the tensors that a tower hands over.

        `answer` gives a named target's probabilities, or its values if it is a regression.
        """
        if not (scoring or self._metrics):
            return []
        predicted = {
            name: tf.argmax(answer(name), axis=-1) if target.kind == "classes" else answer(name)
            for name, target in (self._schema.targets if scoring else {}).items()
        }
        frames = _Frames(
            weights=batch.weights,
            metric_inputs=metric_inputs if self._metrics else None,
            labels=by_name(batch.labels) if scoring else {},
            predicted=predicted,
        )
        self._layouts[scoring] = map_arrays(lambda _: 0, frames)
        axes = len(batch.weights.shape)
        tensors = [tf.reshape(x, [-1, *x.shape[axes:]]) for x in _flatten(frames)]
        if scoring:
            return tensors
        limit = max(_PASS_NUMBERS // sum(math.prod(x.shape[1:]) for x in tensors), 1)
        return [tf.stop_gradient(x[:limit]) for x in tensors]

    def reset(self) -> None:
        self._tallies = {name: new_tally(target) for name, target in self._schema.targets.items()}
        self._metrics.reset()

    def add(self, predictions: Predictions) -> None:
        frames = self._without_padding(predictions, scoring=True)
        self._update_metrics(frames)
        if len(frames.weights):
            for name, tally in self._tallies.items():
                tally.add(frames.labels[name], frames.predicted[name])

    def scores(self) -> dict[str, float]:
        return self._metrics.result()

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
        return self.scores() if len(frames.weights) else {}

    def _update_metrics(self, frames: _Frames) -> None:
        if not (self._metrics and frames.metric_inputs and len(frames.weights)):
            return
        try:
            self._metrics.update(frames.metric_inputs)
        except GputuiError as error:
            # A new run is refused for this, but one from before metrics were used must go on.
            self._metrics, self.problem = KerasMetrics({}), str(error)

    def _without_padding(self, predictions: Predictions, *, scoring: bool) -> _Frames:
        arrays, real = iter(predictions), predictions[0] > 0
        frames: _Frames = map_arrays(lambda _: next(arrays)[real], self._layouts[scoring])
        return frames


def built_in_auc() -> keras.Metric:
    """Returns the area under the ROC curve, for labels and probabilities of the second class."""
    return keras.metrics.AUC(num_thresholds=_AUC_THRESHOLDS, name="auc")


def _flatten(frames: _Frames) -> list[Tensor]:
    """Lists the arrays in the order in which `map_arrays` visits them."""
    arrays: list[Tensor] = []
    map_arrays(arrays.append, frames)
    return arrays
