"""Runs a model's `keras.Metric` objects on the CPU, on whole batches, as Keras's `evaluate` does.

Adding up each tower's copy of their state would be wrong for a metric that keeps a maximum, and
padding would count in one that ignores its sample weights. Here neither can happen.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import set_keras_mask

from gputui.engine.errors import GputuiError
from gputui.engine.io.user_code import summarise_error
from gputui.engine.training.gate_metric import Directions
from gputui.engine.training.nested import flatten_arrays, map_arrays

_MAX_ELEMENTS = 16
"""A metric with more values than this, such as F1 for many classes, reports only their mean."""
_DIRECTIONS = {"up": True, "down": False}


class MetricInputs(NamedTuple):
    """The arguments of `update_state`, each with the structure of the model's outputs."""

    y_true: Any
    y_pred: Any
    sample_weight: Any = None
    mask: Any = None
    """The Keras mask of each output that has one."""


class KerasMetrics:
    """Holds the metrics of `compile` and any others. Their state is no part of a checkpoint."""

    def __init__(self, named: Mapping[str, keras.Metric], compiled: Any = None) -> None:
        """`compiled` is what `compile` made of its metrics. Those `named` get the first output."""
        self._named = dict(named)
        self._compiled = compiled
        self._updates: dict[str, Any] = {}
        """A graph for each form of the inputs: training may have weights that validation lacks."""
        self._saw_nan = False
        self.directions: Directions = {}

    def __bool__(self) -> bool:
        return bool(self._named) or self._compiled is not None

    def reset(self) -> None:
        self._saw_nan = False
        if self._updates:  # until then, the variables may be the towers'
            with tf.device("/CPU:0"):
                for metric in self._metrics():
                    metric.reset_state()

    def update(self, inputs: MetricInputs) -> None:
        """Adds a batch of NumPy arrays. Raises GputuiError if the metrics do not suit them."""
        if any(np.isnan(outputs).any() for outputs in flatten_arrays(inputs.y_pred)):
            # Some metrics would index with these, and fail a run that can recover.
            inputs = inputs._replace(y_pred=map_arrays(np.zeros_like, inputs.y_pred))
            self._saw_nan = True
        try:
            with tf.device("/CPU:0"):
                inputs = map_arrays(tf.constant, inputs)
                if not self._updates:
                    self._prepare(inputs)
                self._graph_for(inputs)(inputs)
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            names = ", ".join(metric.name for metric in self._metrics())
            raise GputuiError(
                f"the model's metrics{names and f' ({names})'} fail on labels of shape "
                f"{_shapes(inputs.y_true)} and outputs of shape {_shapes(inputs.y_pred)}: "
                f"{summarise_error(error)}"
            ) from error

    def result(self) -> dict[str, float]:
        """Returns the results under Keras's names. Several values become a mean and `NAME_i`."""
        if not self._updates:
            return {}
        scores, directions = {}, {}
        with tf.device("/CPU:0"):
            for name, result, metric in self._results():
                parts = result if isinstance(result, Mapping) else {name: result}
                for part, value in parts.items():
                    for title, score in _scalars(str(part), value):
                        scores[title] = np.nan if self._saw_nan else score
                        directions[title] = _DIRECTIONS.get(getattr(metric, "_direction", ""))
        self.directions = directions
        return scores

    def _results(self) -> Iterator[tuple[str, Any, keras.Metric]]:
        if self._compiled is not None:
            pairs = zip(self._compiled.result().items(), self._compiled.metrics, strict=False)
            yield from ((name, result, metric) for (name, result), metric in pairs)
        for name, metric in self._named.items():
            yield name, metric.result(), metric

    def _metrics(self) -> list[keras.Metric]:
        compiled = [] if self._compiled is None else self._compiled.metrics
        return [*compiled, *self._named.values()]

    def _prepare(self, inputs: MetricInputs) -> None:
        if self._compiled is not None and not self._compiled.built:
            self._compiled.build(inputs.y_true, inputs.y_pred)
        for metric in self._metrics():
            for variable in metric.variables:
                _move_off_towers(variable)
        self._update_state(inputs)  # some metrics make their variables only now
        for metric in self._metrics():
            metric.reset_state()

    def _graph_for(self, inputs: MetricInputs) -> Any:
        specs = map_arrays(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), inputs)
        if (form := repr(specs)) not in self._updates:
            self._updates[form] = tf.function(self._update_state).get_concrete_function(specs)
        return self._updates[form]

    def _update_state(self, inputs: MetricInputs) -> None:
        if inputs.mask is not None:
            for output, mask in zip(
                *map(tf.nest.flatten, (inputs.y_pred, inputs.mask)), strict=True
            ):
                if mask is not None:
                    set_keras_mask(output, mask)
        if self._compiled is not None:
            self._compiled.update_state(inputs.y_true, inputs.y_pred, inputs.sample_weight)
        for metric in self._named.values():
            metric.update_state(flatten_arrays(inputs.y_true)[0], flatten_arrays(inputs.y_pred)[0])


def _move_off_towers(variable: keras.Variable) -> None:
    """Makes a variable a plain one. Reading one that the builder mirrored waits for every host."""
    first, *_ = getattr(variable.value, "values", [variable.value])
    variable._value = tf.Variable(first.numpy(), trainable=False)


def _scalars(name: str, result: Any) -> Iterator[tuple[str, float]]:
    values = np.asarray(result, np.float64).ravel()
    yield name, float(values.mean())
    if 1 < values.size <= _MAX_ELEMENTS:
        yield from ((f"{name}_{index}", value) for index, value in enumerate(values.tolist()))


def _shapes(nested: Any) -> str:
    return " and ".join(str(tuple(part.shape)) for part in flatten_arrays(nested))
