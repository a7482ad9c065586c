"""Losses and metrics that several tasks share, and the reduction of them to one sum per row."""

from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.training.protocols import Tensor
from gputui.engine.training.tf.xla import avoids_scatter

MetricFunction = Callable[[Tensor, Tensor], Tensor]
"""A loss or metric. It maps labels [n, ...] and outputs [n, outputs] to n values."""


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    if avoids_scatter():  # with determinism, `tf.nn` would gather each label's log-probability
        logits = tf.cast(logits, tf.float32)
        return tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels)[0]
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def squared_error(labels: Tensor, outputs: Tensor) -> Tensor:
    return tf.reduce_mean(tf.square(outputs - labels), axis=-1)


def accuracy(labels: Tensor, logits: Tensor) -> Tensor:
    return tf.equal(tf.argmax(logits, axis=-1), labels)


def absolute_error(labels: Tensor, outputs: Tensor) -> Tensor:
    return tf.reduce_mean(tf.abs(outputs - labels), axis=-1)


def sum_by_row(
    functions: Mapping[str, MetricFunction],
    labels: Tensor,
    outputs: Tensor,
    weights: Tensor,
    penalty: Tensor | None = None,
) -> Tensor:
    """Sums each function over each row's real tokens, as [rows, functions] with the loss first.

    A `penalty` adds to the gradient of the mean loss, but not to its reported value.
    """
    axes = weights.shape.rank
    labels, outputs = (tf.reshape(x, [-1, *x.shape[axes:]]) for x in (labels, outputs))
    # Even a gradient of 0 would come back as NaN through a metric that is not finite.
    columns = [
        per_token(name, function, labels, outputs if name == "loss" else tf.stop_gradient(outputs))
        for name, function in functions.items()
    ]
    if penalty is not None:
        columns[0] += penalty - tf.stop_gradient(penalty)
    flat = tf.reshape(weights, [-1, 1])
    # A metric of padding may well be NaN, which no weight of 0 would undo.
    weighted = tf.where(flat > 0, tf.stack(columns, axis=1) * flat, 0.0)
    return tf.reduce_sum(tf.reshape(weighted, [tf.shape(weights)[0], -1, len(columns)]), axis=1)


def per_token(name: str, function: MetricFunction, labels: Tensor, outputs: Tensor) -> Tensor:
    unreduced = function.call if isinstance(function, keras.losses.Loss) else function
    values = tf.cast(unreduced(labels, outputs), tf.float32)
    if values.shape.rank == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if not values.shape.is_compatible_with(outputs.shape[:1]):
        raise GputuiError(
            f"the model's {name} has shape {values.shape}, and one value for each of the n rows "
            "of its outputs was expected. Leave the mean to gputui, which takes it over all towers"
        )
    return values


def reset_rows(reset: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    """Zeroes the carried state of the rows that start a new sequence."""
    return [
        tf.where(tf.reshape(reset, [-1] + [1] * (len(x.shape) - 1)), tf.zeros((), x.dtype), x)
        for x in state
    ]
