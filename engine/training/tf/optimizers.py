"""The update rules, applied to a gradient that is already summed and clipped.

Keras's `Optimizer.apply` is of no use here: on towers it clips before it sums, and sums whatever
it is given once more. SGD and Adam are TensorFlow's fused kernels, which give Keras's results in
one pass over a weight.
"""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.training.config import OptimizerConfig
from gputui.engine.training.tf.weights import distinct

Update = Callable[[int, tf.Variable, tf.Tensor], None]
"""Moves one copy of the weight with this index, by its gradient."""

_EPSILON = 1e-7
_MUON_SIZE = 0.4
"""The root mean square of Muon's update at a rate of 1, which lets it share a rate with Adam."""
_QUINTICS = ((7.943, -22.29, 15.826), (3.588, -2.584, 0.489), (2.66, -1.913, 0.419))
"""Each is the odd quintic nearest to 1 on the range that the last one leaves. Together they take
all of 0.01 to 1 into 0.71 to 1.29."""


class Optimizer:
    def __init__(self, settings: OptimizerConfig, weights: Sequence[keras.Variable]) -> None:
        """Call this in the scope of the weights' strategy."""
        self._settings = settings
        self._decay = settings.weight_decay if settings.name in ("adamw", "muon") else 0.0
        self._hidden = _hidden_matrices(weights) if settings.name == "muon" else set()
        self._count = tf.Variable(
            0, False, dtype=tf.int64, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
        )
        self._own = [
            {kind: _zeros_beside(weight) for kind in self._kinds(index)}
            for index, weight in enumerate(weights)
        ]
        named = [
            (f"{weight.path.replace('/', '_')}_{kind}", slot)
            for weight, own in zip(weights, self._own, strict=True)
            for kind, slot in own.items()
        ]
        names, slots = zip(("iteration", self._count), *named, strict=True)
        self.slots: dict[str, tf.Variable] = dict(zip(distinct(names), slots, strict=True))
        """What it remembers, by name. It holds no rate: every step is told one."""

    def _kinds(self, index: int) -> tuple[str, ...]:
        if self._settings.name == "sgd":
            return ("momentum",) if self._settings.momentum else ()
        return ("momentum",) if index in self._hidden else ("momentum", "velocity")

    def begin_step(self, rate: tf.Tensor) -> Update:
        """Count a step, and return what takes it for each weight."""
        settings = self._settings
        count = tf.cast(self._count + 1, tf.float32)
        self._count.assign_add(1)
        numbers = {
            "lr": rate,
            "beta1": tf.constant(settings.beta1),
            "beta2": tf.constant(settings.beta2),
            "beta1_power": settings.beta1**count,
            "beta2_power": settings.beta2**count,
            "epsilon": tf.constant(_EPSILON),
        }

        def update(index: int, weight: tf.Variable, gradient: tf.Tensor) -> None:
            slots = self._own[index]
            if self._decay and weight.shape.rank > 1:  # biases and gains do not decay
                weight.assign_sub(weight * (self._decay * rate))
            if not slots:
                weight.assign_sub(gradient * rate)
            elif settings.name == "sgd":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    var=weight.handle,
                    accum=slots["momentum"].handle,
                    lr=rate,
                    grad=gradient,
                    momentum=settings.momentum,
                )
            elif index in self._hidden:
                _muon(weight, slots["momentum"], gradient, rate, settings.beta1)
            else:
                m, v = slots["momentum"].handle, slots["velocity"].handle
                tf.raw_ops.ResourceApplyAdam(var=weight.handle, m=m, v=v, grad=gradient, **numbers)

        return update


def _zeros_beside(weight: keras.Variable) -> tf.Variable:
    with tf.distribute.get_strategy().extended.colocate_vars_with(weight.value):
        return tf.Variable(np.zeros(weight.shape, weight.dtype), trainable=False)


def _hidden_matrices(weights: Sequence[keras.Variable]) -> set[int]:
    """Not tables with a row for each token, nor the output layer: those do better under Adam."""
    matrices = {
        index: weight.path
        for index, weight in enumerate(weights)
        if len(weight.shape) > 1 and not weight.path.endswith("bias")
    }
    if matrices and not any(path.endswith("_tokens") for path in matrices.values()):
        matrices.popitem()  # a translator's output layer is one of its tables
    return {i for i, path in matrices.items() if not path.endswith(("embeddings", "_tokens"))}


def _muon(
    weight: tf.Variable, mean: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, beta: float
) -> None:
    """Nesterov momentum, with the update's singular values brought near 1."""
    momentum = mean * beta + gradient
    mean.assign(momentum)
    matrix = tf.reshape(momentum * beta + gradient, [-1, weight.shape[-1]])
    size = _MUON_SIZE * math.sqrt(max(matrix.shape))
    weight.assign_sub(tf.reshape(orthogonalise(matrix), weight.shape) * (rate * size))


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """Newton-Schulz iterations, which need only products, on the matrix's shorter side."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = tf.math.l2_normalize(matrix, epsilon=1e-30)
    identity = tf.eye(min(matrix.shape), dtype=matrix.dtype)
    for a, b, c in _QUINTICS:
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        factor = a * identity + tf.matmul(gram, b * identity + c * gram)
        x = tf.matmul(x, factor) if tall else tf.matmul(factor, x)
    return x
