"""Turns the metrics that a model of text was compiled with into functions of each token.

Its outputs are too large to hand to the CPU, so only metrics that are a plain mean can be used.
"""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.trainers.compile_utils import get_metric

from gputui.engine.errors import GputuiError
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf.objectives import MetricFunction, per_token


class TokenMetrics(NamedTuple):
    """The metrics of `compile`, under Keras's names."""

    functions: dict[str, MetricFunction]
    ignored: list[str]
    """Those that are no mean over tokens, or that fail on the model's outputs."""


def from_compile(network: keras.Model, example: Tensor) -> TokenMetrics:
    """`example` is the network's output for a few rows."""
    found = TokenMetrics({}, [])
    if (compiled := getattr(network, "_compile_metrics", None)) is None:
        return found
    outputs = tf.reshape(example, [-1, example.shape[-1]])
    labels = tf.zeros(len(outputs), tf.int32)
    given = tf.nest.flatten([compiled._user_metrics, compiled._user_weighted_metrics])
    for identifier in (each for each in given if each is not None):
        name = identifier if isinstance(identifier, str) else getattr(identifier, "name", "")
        try:
            metric = get_metric(identifier, labels, outputs)
            name, function = name or metric.name, _as_function(metric)
            per_token(name, function, labels, outputs)
        except (ValueError, TypeError, GputuiError, tf.errors.OpError):
            found.ignored.append(name or getattr(identifier, "__name__", str(identifier)))
        else:
            found.functions[name] = function
    return found


def _as_function(metric: Any) -> MetricFunction:
    if type(metric).update_state is not keras.metrics.MeanMetricWrapper.update_state:
        raise TypeError(f"{metric.name} is no plain mean")
    kind = type(metric).__name__
    takes_one_hot = kind.startswith(("Categorical", "TopKCategorical"))

    def function(labels: Tensor, outputs: Tensor) -> Tensor:
        labels = tf.one_hot(labels, outputs.shape[-1]) if takes_one_hot else labels
        return metric._fn(tf.cast(labels, tf.float32), outputs, **metric._fn_kwargs)

    return function
