"""The Transformer for translation: pre-norm, no biases, and rotary positions in self-attention.

Sinusoidal positions are added to the embeddings too, since cross-attention has no other information
about position.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.tasks.translation.config import TranslationModelConfig
from gputui.engine.tasks.translation.data import PAD
from gputui.engine.tasks.translation.models.translator import Tensors, Translator
from gputui.engine.training.tf.layers import (
    MASKED_SCORE,
    Sinusoids,
    apply_flat,
    apply_rotary,
    dense,
    rms_norm,
    sinusoids,
)


class EncoderDecoder(Translator):
    """A Transformer translator.

    Its memory is a bias [sentences, 1, 1, source] that masks padding, and then the cross-attention
    keys and values of each decoder block. Its state is the cached self-attention keys and values of
    each decoder block. Keys and values are [rows, heads, time, width / heads].
    """

    def __init__(self, settings: TranslationModelConfig, sizes: tuple[int, int]) -> None:
        super().__init__(settings, sizes, settings.width)
        self._width, self._heads = settings.width, settings.heads
        with keras.name_scope(self.name):
            depths = range(settings.layers)
            self.encoder = [
                EncoderDecoderBlock(settings, f"encoder{i}", is_decoder=False) for i in depths
            ]
            self.decoder = [
                EncoderDecoderBlock(settings, f"decoder{i}", is_decoder=True) for i in depths
            ]
        self.built = True

    def call(self, source: tf.Tensor, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        (bias, *memory), _ = self.encode(source, training)
        positions = tf.range(tf.shape(inputs)[1])
        x, rotary = self._add_positions(self.embed_target(inputs, training), positions)
        causal = tf.cast(tf.where(positions[:, None] >= positions, 0.0, MASKED_SCORE), x.dtype)
        for depth, block in enumerate(self.decoder):
            x, _ = block.self_attention(x, rotary, causal, training)
            x, _ = block.cross_attention(x, memory[2 * depth : 2 * depth + 2], bias, training)
            x = block.feed_forward(x, training)
        return rms_norm(x)

    def encode(self, source: tf.Tensor, training: bool = False) -> tuple[Tensors, Tensors]:
        sentences, length = tf.unstack(tf.shape(source))
        x, rotary = self._add_positions(self.embed_source(source, training), tf.range(length))
        bias = tf.cast(tf.where(tf.equal(source, PAD), MASKED_SCORE, 0.0), x.dtype)[:, None, None]
        for block in self.encoder:
            x = block.feed_forward(block.self_attention(x, rotary, bias, training)[0], training)
        x = rms_norm(x)
        memory = [part for block in self.decoder for part in block.project_memory(x)]
        empty_cache = tf.zeros([sentences, self._heads, 0, self._width // self._heads], x.dtype)
        return [bias, *memory], [empty_cache] * len(memory)

    def step(
        self, tokens: tf.Tensor, position: tf.Tensor, memory: Sequence[tf.Tensor], state: Tensors
    ) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
        bias, *memory = memory
        x, rotary = self._add_positions(
            self.embed_target(tf.reshape(tokens, [-1, 1]), False), position[None]
        )
        cached, attentions = [], []
        for depth, block in enumerate(self.decoder):
            block_slice = slice(2 * depth, 2 * depth + 2)
            x, keys_and_values = block.self_attention(x, rotary, None, False, state[block_slice])
            # A sentence's hypotheses share its memory, as the positions of one target do.
            x = tf.reshape(x, [tf.shape(tokens)[0], -1, self._width])
            x, attention = block.cross_attention(x, memory[block_slice], bias, False)
            x = tf.reshape(block.feed_forward(x, False), [-1, 1, self._width])
            cached += keys_and_values
            attentions.append(tf.reduce_mean(attention, axis=1))
        return rms_norm(x[:, 0]), tf.add_n(attentions) / len(attentions), cached

    def _add_positions(
        self, vectors: tf.Tensor, positions: tf.Tensor
    ) -> tuple[tf.Tensor, Sinusoids]:
        """Adds sinusoidal positions to `vectors`, and returns the rotary cosines and sines too."""
        absolute = tf.concat(sinusoids(positions, self._width, vectors.dtype), axis=-1)
        return vectors + absolute / 2, sinusoids(
            positions, self._width // self._heads, vectors.dtype
        )


class EncoderDecoderBlock(keras.Layer):
    """One encoder or decoder layer. Its methods add residuals to `x`, [rows, time, width]."""

    def __init__(self, settings: TranslationModelConfig, name: str, *, is_decoder: bool) -> None:
        super().__init__(name=name)
        width = self._width = settings.width
        self._heads = settings.heads
        self.dropout = keras.layers.Dropout(settings.dropout)

        def linear(name: str, inputs: int, units: int) -> keras.Layer:
            # The output projections start as zeros, so each block starts as the identity.
            layer = dense(units, name, "zeros" if name.endswith("_out") else "glorot_uniform")
            layer.build((None, inputs))
            return layer

        with keras.name_scope(name):
            self.query_key_value = linear("query_key_value", width, 3 * width)
            self.within_out = linear("within_out", width, width)
            if is_decoder:
                self.query = linear("query", width, width)
                self.key_value = linear("key_value", width, 2 * width)
                self.across_out = linear("across_out", width, width)
            self.mlp_in = linear("mlp_in", width, 4 * width)
            self.mlp_out = linear("mlp_out", 4 * width, width)
        self.built = True

    def self_attention(
        self,
        x: tf.Tensor,
        rotary: Sinusoids,
        bias: tf.Tensor | None,
        training: bool,
        past: Sequence[tf.Tensor] = (),
    ) -> tuple[tf.Tensor, Tensors]:
        """Applies self-attention. Also returns the keys and values, appended to those of `past`."""
        query, key, value = self._split_heads(apply_flat(self.query_key_value, rms_norm(x)), 3)
        cache = [apply_rotary(key, rotary), value]
        if past:
            cache = [tf.concat(pair, axis=2) for pair in zip(past, cache, strict=True)]
        mixed, _ = self._attend(apply_rotary(query, rotary), cache, bias)
        return x + self.dropout(apply_flat(self.within_out, mixed), training=training), cache

    def project_memory(self, encoded: tf.Tensor) -> Tensors:
        """Projects the encoder's output to the keys and values of cross-attention."""
        return self._split_heads(apply_flat(self.key_value, encoded), 2)

    def cross_attention(
        self, x: tf.Tensor, memory: Sequence[tf.Tensor], bias: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Attends to the source. Also returns the attention, [rows, heads, time, source]."""
        (query,) = self._split_heads(apply_flat(self.query, rms_norm(x)), 1)
        mixed, attention = self._attend(query, memory, bias)
        return x + self.dropout(apply_flat(self.across_out, mixed), training=training), attention

    def feed_forward(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        hidden = tf.nn.relu(apply_flat(self.mlp_in, rms_norm(x)))
        return x + self.dropout(apply_flat(self.mlp_out, hidden), training=training)

    def _split_heads(self, x: tf.Tensor, parts: int) -> Tensors:
        """Splits [rows, time, parts × width] into `parts` of [rows, heads, time, width / heads]."""
        shape = [tf.shape(x)[0], -1, parts, self._heads, self._width // self._heads]
        split: Tensors = tf.unstack(tf.transpose(tf.reshape(x, shape), [2, 0, 3, 1, 4]), parts)
        return split

    def _attend(
        self, query: tf.Tensor, keys_and_values: Sequence[tf.Tensor], bias: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        key, value = keys_and_values
        scores = tf.matmul(query, key, transpose_b=True) / math.sqrt(self._width // self._heads)
        attention = tf.nn.softmax(scores if bias is None else scores + bias)
        mixed = tf.transpose(tf.matmul(attention, value), [0, 2, 1, 3])
        return tf.reshape(mixed, [tf.shape(query)[0], -1, self._width]), attention
