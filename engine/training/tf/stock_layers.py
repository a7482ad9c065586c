"""Building blocks for exported models, made only of stock Keras layers and ops.

An export rebuilds a trained model from these, so that it loads without gputui. Each function adds
nodes to a functional graph.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import KerasTensor as Node
from keras import ops

from gputui.engine.training.tf.layers import EPSILON, MASKED_SCORE, SINUSOID_BASE

UNROLLED_STEPS = 64
"""How far to unroll a recurrence that Keras has no cell for, since it cannot save a loop."""

Sinusoids = tuple[Node, Node]


def token_input(name: str, length: int | None = None) -> Node:
    return keras.Input((length,), dtype="int32", name=name)


def apply_with_weights(
    layer: keras.Layer, weights: Sequence[Any], x: Node, **arguments: Any
) -> Any:
    """Applies a new layer to `x`, and gives the layer these weights."""
    result = layer(x, **arguments)
    layer.set_weights(weights)
    return result


def apply_copy(layer: keras.Layer, x: Node) -> Node:
    """Applies a copy of a trained stock layer. The copy is renamed, since blocks repeat names."""
    config = layer.get_config() | {"name": None}
    if "axis" in config:  # a built normalisation counts it from the front, for a matrix
        config["axis"] = -1
    return apply_with_weights(type(layer).from_config(config), layer.get_weights(), x)


def linear(x: Node, kernel: Any, *bias: Any) -> Node:
    return apply_with_weights(
        keras.layers.Dense(kernel.shape[1], use_bias=bool(bias)), [kernel, *bias], x
    )


def apply_rnn(
    kind: str, trained: keras.Layer, x: Node, state: list[Node] | None = None
) -> tuple[Node, list[Node]]:
    """Runs a copy of an `lstm` or `gru` layer or cell over [rows, time, inputs], without cuDNN."""
    layer = (keras.layers.LSTM if kind == "lstm" else keras.layers.GRU)(
        trained.units,
        return_sequences=True,
        return_state=True,
        use_cudnn=False,
        unroll=x.shape[1] == 1,
    )
    outputs, *new_state = apply_with_weights(layer, trained.get_weights(), x, initial_state=state)
    return outputs, new_state


def unpack_state(state: Node, shapes: Sequence[tuple[int, ...]]) -> list[Node]:
    """Splits the one [rows, size] matrix that callers carry into the parts of a model's state."""
    ends = list(accumulate(map(math.prod, shapes)))
    return [
        ops.reshape(state[:, start:end], (-1, *shape))
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]


def pack_state(parts: Sequence[Node], shapes: Sequence[tuple[int, ...]]) -> Node:
    """Joins the parts of a model's state into one [rows, size] matrix."""
    flat = [ops.reshape(x, (-1, math.prod(shape))) for x, shape in zip(parts, shapes, strict=True)]
    return ops.concatenate(flat, axis=1)


def unrolled(step: keras.Model, tokens: Node, state: Node, *fixed: Node) -> Node:
    """Calls a one-token `step` model on each token in turn, and returns all the logits."""
    columns = []
    for position in range(tokens.shape[1]):
        logits, state = step([tokens[:, position : position + 1], state, *fixed])
        columns.append(logits)
    return ops.concatenate(columns, axis=1)


def mask_bias(masked: Node) -> Node:
    """Returns the bias that removes the `masked` positions from attention."""
    return ops.cast(masked, "float32") * MASKED_SCORE


def rms_norm(x: Node) -> Node:
    return x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + EPSILON)


def positions(row: Node) -> Node:
    """Counts 0, 1, 2... along [rows, time]. A functional graph cannot ask for a length."""
    return ops.cumsum(ops.ones_like(row, dtype="float32"), axis=1) - 1.0


def sinusoids(indices: Node, width: int) -> Sinusoids:
    """Encodes [rows, time] positions as cosines and sines, each [rows, time, width / 2]."""
    half = width // 2
    frequencies = SINUSOID_BASE ** (-np.arange(half) / half)
    angles = linear(ops.expand_dims(indices, -1), frequencies[None])
    return ops.cos(angles), ops.sin(angles)


def apply_rotary(x: Node, cos_sin: Sinusoids) -> Node:
    """Applies rotary position embeddings to `x`, which is [rows, heads, time, width]."""
    cos, sin = (ops.expand_dims(part, 1) for part in cos_sin)
    left, right = ops.split(x, 2, axis=-1)
    return ops.concatenate([left * cos - right * sin, left * sin + right * cos], axis=-1)


def split_heads(x: Node, heads: int) -> Node:
    """Reshapes [rows, time, width] to [rows, heads, time, width / heads]."""
    return ops.transpose(keras.layers.Reshape((-1, heads, x.shape[-1] // heads))(x), (0, 2, 1, 3))


def attention(query: Node, key: Node, value: Node, bias: Node) -> Node:
    """Attends with split heads and a [rows, queries, keys] bias. Returns [rows, time, width]."""
    _, heads, _, size = query.shape
    scores = ops.matmul(query / math.sqrt(size), ops.transpose(key, (0, 1, 3, 2)))
    mixed = ops.matmul(ops.softmax(scores + ops.expand_dims(bias, 1)), value)
    return keras.layers.Reshape((-1, heads * size))(ops.transpose(mixed, (0, 2, 1, 3)))
