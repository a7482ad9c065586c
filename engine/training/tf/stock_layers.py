"""What the twins are made of. Each function adds stock layers or ops to a functional graph."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import KerasTensor as Node
from keras import ops

from gputui.engine.training.tf.layers import EPSILON, HIDDEN, WAVE_BASE

WINDOW = 64
"""Keras has no cell for some recurrences, and cannot save a loop. Those unroll this far."""

Waves = tuple[Node, Node]


def ids(name: str, length: int | None = None) -> Node:
    return keras.Input((length,), dtype="int32", name=name)


def weighted(layer: keras.Layer, weights: Sequence[Any], x: Node, **arguments: Any) -> Any:
    """Apply a new layer, and give it these weights."""
    result = layer(x, **arguments)
    layer.set_weights(weights)
    return result


def copied(layer: keras.Layer, x: Node) -> Node:
    """Apply a copy of a trained stock layer. It gets a new name, as blocks repeat theirs."""
    config = layer.get_config() | {"name": None}
    if "axis" in config:  # a built normalisation counts it from the front, for a matrix
        config["axis"] = -1
    return weighted(type(layer).from_config(config), layer.get_weights(), x)


def linear(x: Node, kernel: Any, *bias: Any) -> Node:
    return weighted(keras.layers.Dense(kernel.shape[1], use_bias=bool(bias)), [kernel, *bias], x)


def recur(
    kind: str, trained: keras.Layer, x: Node, state: list[Node] | None = None
) -> tuple[Node, list[Node]]:
    """Run an `lstm` or `gru` layer or cell over [rows, time, inputs], with no need of a GPU."""
    layer = (keras.layers.LSTM if kind == "lstm" else keras.layers.GRU)(
        trained.units,
        return_sequences=True,
        return_state=True,
        use_cudnn=False,
        unroll=x.shape[1] == 1,
    )
    outputs, *after = weighted(layer, trained.get_weights(), x, initial_state=state)
    return outputs, after


def unpack(state: Node, shapes: Sequence[tuple[int, ...]]) -> list[Node]:
    """Callers carry one matrix, [rows, size], whatever the parts of a model's state."""
    ends = list(accumulate(map(math.prod, shapes)))
    return [
        ops.reshape(state[:, start:end], (-1, *shape))
        for start, end, shape in zip([0, *ends], ends, shapes, strict=False)
    ]


def pack(parts: Sequence[Node], shapes: Sequence[tuple[int, ...]]) -> Node:
    flat = [ops.reshape(x, (-1, math.prod(shape))) for x, shape in zip(parts, shapes, strict=True)]
    return ops.concatenate(flat, axis=1)


def unrolled(step: keras.Model, tokens: Node, state: Node, *fixed: Node) -> Node:
    """The logits of a model that reads one token a call, over a window of them."""
    columns = []
    for place in range(tokens.shape[1]):
        logits, state = step([tokens[:, place : place + 1], state, *fixed])
        columns.append(logits)
    return ops.concatenate(columns, axis=1)


def hiding(hidden: Node) -> Node:
    """What to add to attention scores."""
    return ops.cast(hidden, "float32") * HIDDEN


def normalise(x: Node) -> Node:
    return x * ops.rsqrt(ops.mean(ops.square(x), axis=-1, keepdims=True) + EPSILON)


def positions(row: Node) -> Node:
    """0, 1, 2 and so on along [rows, time]. A functional graph cannot ask for a length."""
    return ops.cumsum(ops.ones_like(row, dtype="float32"), axis=1) - 1.0


def waves(places: Node, width: int) -> Waves:
    """The cosines and the sines of [rows, time], as [rows, time, width / 2]."""
    half = width // 2
    rates = WAVE_BASE ** (-np.arange(half) / half)
    angles = linear(ops.expand_dims(places, -1), rates[None])
    return ops.cos(angles), ops.sin(angles)


def rotate(x: Node, turns: Waves) -> Node:
    """Rotary positions, for [rows, heads, time, width]."""
    cos, sin = (ops.expand_dims(wave, 1) for wave in turns)
    left, right = ops.split(x, 2, axis=-1)
    return ops.concatenate([left * cos - right * sin, left * sin + right * cos], axis=-1)


def by_head(x: Node, heads: int) -> Node:
    """[rows, time, width] to [rows, heads, time, width / heads]."""
    return ops.transpose(keras.layers.Reshape((-1, heads, x.shape[-1] // heads))(x), (0, 2, 1, 3))


def attend(query: Node, key: Node, value: Node, bias: Node) -> Node:
    """Takes vectors by head and a bias of [rows, queries, keys]. Returns [rows, time, width]."""
    _, heads, _, size = query.shape
    scores = ops.matmul(query / math.sqrt(size), ops.transpose(key, (0, 1, 3, 2)))
    mixed = ops.matmul(ops.softmax(scores + ops.expand_dims(bias, 1)), value)
    return keras.layers.Reshape((-1, heads * size))(ops.transpose(mixed, (0, 2, 1, 3)))
