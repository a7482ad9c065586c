"""A small decoder: pre-norm, rotary positions, QK-norm, squared ReLU and no biases.

Attention slides: each byte sees itself and the `context` bytes before it. A row carries those
bytes' keys and values from one window to the next, as a recurrent model carries its state. So
no byte is predicted short of context, and sampling costs the same at any length.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.training.config import ModelConfig
from gputui.engine.training.tf.layers import (
    MASKED_SCORE,
    apply_flat,
    apply_rotary,
    dense,
    rms_norm,
    sinusoids,
)


class Transformer(keras.Layer):
    POOLS_LAST_STATE = False

    def __init__(self, settings: ModelConfig, symbols: int) -> None:
        super().__init__(name="model")
        self._context = context = settings.context
        # Which of the remembered places hold a byte, then each block's keys and values.
        self.state_shapes = ((context,), *[(context, 2 * settings.width)] * settings.layers)
        unit = keras.initializers.RandomNormal(stddev=0.5)
        self.embedding = keras.layers.Embedding(symbols, settings.width, unit, name="embedding")
        self.blocks = [DecoderBlock(settings, name=f"block{i}") for i in range(settings.layers)]
        self.head = dense(symbols, "head", "zeros")

        with keras.name_scope(self.name):
            self.embedding.build()
            for layer in (*self.blocks, self.head):
                layer.build((None, settings.width))
        self.built = True

    def call(
        self, inputs: tf.Tensor, state: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        features, carried = self.features(inputs, state, training)
        return apply_flat(self.head, features), carried

    def features(
        self, inputs: tf.Tensor, state: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The last block's output at each byte."""
        window, context = inputs.shape[1], self._context
        filled = tf.pad(state[0], [(0, 0), (0, window)], constant_values=1)
        behind = context + tf.range(window)[:, None] - tf.range(context + window)
        seen = (behind >= 0) & (behind <= context) & (filled[:, None, None, :] > 0)
        bias = tf.cast(tf.where(seen, 0.0, MASKED_SCORE), self.compute_dtype)

        x, carried = self.embedding(inputs), [filled[:, window:]]
        for block, memory in zip(self.blocks, state[1:], strict=True):
            x, memory = block(x, memory, bias, training=training)
            carried.append(memory)
        return rms_norm(x), carried


class DecoderBlock(keras.Layer):
    def __init__(self, settings: ModelConfig, name: str) -> None:
        super().__init__(name=name)
        width = self._width = settings.width
        self._heads = settings.heads
        # With zeros on the way out, each block starts as the identity.
        self.query_key_value = dense(3 * width, "query_key_value")
        self.attention_out = dense(width, "attention_out", "zeros")
        self.mlp_in = dense(4 * width, "mlp_in")
        self.mlp_out = dense(width, "mlp_out", "zeros")
        self.dropout = keras.layers.Dropout(settings.dropout)

    def build(self, shape: tuple[int | None, ...]) -> None:
        for layer in (self.query_key_value, self.attention_out, self.mlp_in):
            layer.build(shape)
        self.mlp_out.build((None, 4 * self._width))

    def call(
        self, x: tf.Tensor, memory: tf.Tensor, bias: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        width, window, context = self._width, x.shape[1], memory.shape[1]
        projected = apply_flat(self.query_key_value, rms_norm(x))
        query, new = tf.split(projected, [width, 2 * width], axis=-1)
        memory = tf.concat([memory, new], axis=1)
        key, value = map(self._by_head, tf.split(memory, 2, axis=-1))
        # Keys are remembered unrotated, so positions can count from the start of the memory.
        cos, sin = sinusoids(tf.range(context + window), width // self._heads, x.dtype)
        query = apply_rotary(rms_norm(self._by_head(query)), (cos[context:], sin[context:]))
        key = apply_rotary(rms_norm(key), (cos, sin))
        scores = tf.matmul(query / math.sqrt(width // self._heads), key, transpose_b=True)
        mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores + bias), value), [0, 2, 1, 3])

        flat = tf.reshape(x, [-1, width])
        flat += self.dropout(self.attention_out(tf.reshape(mixed, [-1, width])), training=training)
        hidden = tf.square(tf.nn.relu(self.mlp_in(rms_norm(flat))))
        flat += self.dropout(self.mlp_out(hidden), training=training)
        return tf.reshape(flat, tf.shape(x)), memory[:, window:]

    def _by_head(self, x: tf.Tensor) -> tf.Tensor:
        """[rows, time, width] to [rows, heads, time, width / heads]."""
        split = tf.reshape(x, [-1, x.shape[1], self._heads, self._width // self._heads])
        return tf.transpose(split, [0, 2, 1, 3])
