"""The optimisers' update rules, applied to a gradient that is already summed and clipped.

SGD and Adam are TensorFlow's fused kernels, which give Keras's results in one pass over a weight.
The optimiser of a user's `compile` is run by `compiled_optimizer.py` instead.
"""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from gputui.engine.training.config import OptimizerConfig
from gputui.engine.training.tf.weights import distinct

UpdateWeight = Callable[[int, tf.Variable, tf.Tensor], None]
"""Applies a gradient to one copy of the weight with this index."""

_EPSILON = 1e-7
_MUON_RMS = 0.4
"""The root mean square of Muon's unscaled update, which lets it share Adam's learning rate."""
_TOKEN_TABLES = ("_tokens", "embed_tokens.weight", "wte.weight", "wpe.weight", "lm_head.weight")
"""How the names end of the tables that embed tokens, or that score them, in built-in models."""
_QUINTICS = ((7.943, -22.29, 15.826), (3.588, -2.584, 0.489), (2.66, -1.913, 0.419))
"""The Newton-Schulz coefficients. Each is the odd quintic nearest to 1 on the range that the one
before leaves. Together they map every singular value from 0.01 to 1 into 0.71 to 1.29."""


class Optimizer:
    """Implements SGD, Adam, AdamW and Muon, one weight at a time, and holds their slots."""

    def __init__(self, config: OptimizerConfig, weights: Sequence[keras.Variable]) -> None:
        """Call this in the scope of the weights' strategy."""
        self._config, self._weights = config, weights
        self._decay = config.weight_decay if config.name in ("adamw", "muon") else 0.0
        self._muon_indices = _hidden_matrices(weights) if config.name == "muon" else set()
        self.count = tf.Variable(
            0, False, dtype=tf.int64, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
        )
        self._weight_slots = [
            {kind: _colocated_zeros(weight) for kind in self._slot_kinds(index)}
            for index, weight in enumerate(weights)
        ]
        named = [
            (f"{weight.path.replace('/', '_')}_{kind}", slot)
            for weight, weight_slots in zip(weights, self._weight_slots, strict=True)
            for kind, slot in weight_slots.items()
        ]
        names, slots = zip(("iteration", self.count), *named, strict=True)
        self.slots: dict[str, tf.Variable] = dict(zip(distinct(names), slots, strict=True))
        """The optimiser's variables, by name. The learning rate is an argument of each step."""

    def _slot_kinds(self, index: int) -> tuple[str, ...]:
        if self._config.name == "sgd":
            return ("momentum",) if self._config.momentum else ()
        return ("momentum",) if index in self._muon_indices else ("momentum", "velocity")

    def update(
        self,
        gradients: Sequence[tf.Tensor],
        factor: tf.Tensor,
        learning_rate: tf.Tensor,
        own: Callable[[tf.Variable], tf.Variable],
    ) -> None:
        """Applies `factor` times the gradients on one tower, whose variables `own` returns."""
        update_weight = self.begin_step(learning_rate, own)
        for index, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            copy = own(weight.value)
            with tf.device(copy.device):  # parameter servers each hold some of the weights
                update_weight(index, copy, gradient * factor)
                if weight.constraint:
                    copy.assign(weight.constraint(copy))

    def begin_step(
        self, learning_rate: tf.Tensor, own: Callable[[tf.Variable], tf.Variable]
    ) -> UpdateWeight:
        """Counts a step on one tower, and returns the function that updates each weight there.

        `own` returns that tower's copy of a variable.
        """
        config = self._config
        count = tf.cast(own(self.count) + 1, tf.float32)
        own(self.count).assign_add(1)
        adam_arguments = {
            "lr": learning_rate,
            "beta1": tf.constant(config.beta1),
            "beta2": tf.constant(config.beta2),
            "beta1_power": config.beta1**count,
            "beta2_power": config.beta2**count,
            "epsilon": tf.constant(_EPSILON),
        }

        def update(index: int, weight: tf.Variable, gradient: tf.Tensor) -> None:
            slots = {kind: own(slot) for kind, slot in self._weight_slots[index].items()}
            if self._decay and weight.shape.rank > 1:  # biases and gains do not decay
                weight.assign_sub(weight * (self._decay * learning_rate))
            if not slots:
                weight.assign_sub(gradient * learning_rate)
            elif config.name == "sgd":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    var=weight.handle,
                    accum=slots["momentum"].handle,
                    lr=learning_rate,
                    grad=gradient,
                    momentum=config.momentum,
                )
            elif index in self._muon_indices:
                _muon(weight, slots["momentum"], gradient, learning_rate, config.beta1)
            else:
                m, v = slots["momentum"].handle, slots["velocity"].handle
                tf.raw_ops.ResourceApplyAdam(
                    var=weight.handle, m=m, v=v, grad=gradient, **adam_arguments
                )

        return update


def _colocated_zeros(weight: keras.Variable) -> tf.Variable:
    with tf.distribute.get_strategy().extended.colocate_vars_with(weight.value):
        return tf.Variable(np.zeros(weight.shape, weight.dtype), trainable=False)


def _hidden_matrices(weights: Sequence[keras.Variable]) -> set[int]:
    """Picks the weights for Muon. Embeddings and the output layer do better under Adam."""
    matrices = {
        index: weight.path
        for index, weight in enumerate(weights)
        if len(weight.shape) > 1 and not weight.path.endswith("bias")
    }
    if matrices and not any(path.endswith(_TOKEN_TABLES) for path in matrices.values()):
        matrices.popitem()  # the output layer, unless a token table serves as that
    return {i for i, path in matrices.items() if not path.endswith(("embeddings", *_TOKEN_TABLES))}


def _muon(
    weight: tf.Variable,
    momentum_slot: tf.Variable,
    gradient: tf.Tensor,
    learning_rate: tf.Tensor,
    beta: float,
) -> None:
    """Applies Nesterov momentum, with the update's singular values brought near 1."""
    momentum = momentum_slot * beta + gradient
    momentum_slot.assign(momentum)
    matrix = tf.reshape(momentum * beta + gradient, [-1, weight.shape[-1]])
    size = _MUON_RMS * math.sqrt(max(matrix.shape))
    weight.assign_sub(tf.reshape(orthogonalise(matrix), weight.shape) * (learning_rate * size))


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """Brings the singular values near 1, by Newton-Schulz iterations on the shorter side."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = tf.math.l2_normalize(matrix, epsilon=1e-30)
    identity = tf.eye(min(matrix.shape), dtype=matrix.dtype)
    for a, b, c in _QUINTICS:
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        factor = a * identity + tf.matmul(gram, b * identity + c * gram)
        x = tf.matmul(x, factor) if tall else tf.matmul(factor, x)
    return x
