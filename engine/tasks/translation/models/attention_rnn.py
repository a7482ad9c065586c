"""The attention RNN: a bidirectional encoder, and a decoder that attends to its annotations.

The annotations are the encoder's outputs, and the decoder starts from their mean. A plain decoder
attends with its last state, then reads the last token and the context together. A conditional one
reads the token first, attends with the resulting state, and then reads the context with a second
cell.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from gputui.engine.tasks.translation.config import TranslationModelConfig
from gputui.engine.tasks.translation.data import PAD
from gputui.engine.tasks.translation.models.translator import Tensors, Translator
from gputui.engine.training.tf.layers import MASKED_SCORE, apply_flat, dense, rnn_cell, rnn_layer


class AttentionRNN(Translator):
    """A GRU or LSTM translator with attention.

    Its memory is the annotations [sentences, source, 2 × width], their keys [sentences, source,
    width], and a bias [sentences, 1, source] that masks padding. Its state is each layer's h, and c
    for an LSTM, of [hypotheses, width].
    """

    def __init__(
        self, settings: TranslationModelConfig, sizes: tuple[int, int], *, use_cudnn: bool
    ) -> None:
        super().__init__(settings, sizes, settings.embedding)
        width, embedding, kind = settings.width, settings.embedding, settings.name
        self._width, self._conditional = width, settings.conditional
        self._state_count = 2 if kind == "lstm" else 1  # h and c, or h alone

        def built(layer: keras.Layer, inputs: int, rank: int = 2) -> keras.Layer:
            layer.build((*[None] * (rank - 1), inputs))
            return layer

        def encoder_layer(name: str, depth: int) -> keras.Layer:
            layer = rnn_layer(kind, width, f"{name}{depth}", use_cudnn=use_cudnn)
            return built(layer, 2 * width if depth else embedding, rank=3)

        def norm(name: str, units: int) -> keras.Layer:
            if not settings.layer_norm:
                return keras.layers.Identity()
            return built(keras.layers.LayerNormalization(epsilon=1e-5, name=name), units)

        with keras.name_scope(self.name):
            depths = range(settings.layers)
            self.forward = [encoder_layer("forward", depth) for depth in depths]
            self.backward = [encoder_layer("backward", depth) for depth in depths]
            self.annotation_norms = [norm(f"annotation_norm{i}", 2 * width) for i in depths]
            states = width * self._state_count * settings.layers
            self.first_state = built(keras.layers.Dense(states, name="first_state"), 2 * width)

            self.keys = built(keras.layers.Dense(width, name="keys"), 2 * width)
            self.query = built(dense(width, "query"), width)
            additive = settings.attention == "additive"
            self.energy = built(dense(1, "energy"), width) if additive else None

            self.token_cell = None
            if self._conditional:
                self.token_cell = built(rnn_cell(kind, width, "token_cell"), embedding)
            inputs = [2 * width + embedding * (not self._conditional)] + [width] * len(depths[1:])
            self.cells = [built(rnn_cell(kind, width, f"cell{i}"), n) for i, n in enumerate(inputs)]
            readout = keras.layers.Dense(embedding, name="readout")
            self.readout = built(readout, 3 * width + embedding)
            self.readout_norm = norm("readout_norm", embedding)
        self.built = True

    def call(self, source: tf.Tensor, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        memory, state = self.encode(source, training)
        vectors = self.embed_target(inputs, training)
        length = tf.shape(inputs)[1]
        columns = tf.TensorArray(vectors.dtype, length).unstack(tf.transpose(vectors, [1, 0, 2]))

        def advance(position: tf.Tensor, state: Tensors, outputs: Any) -> Any:
            output, _, state = self._advance(columns.read(position), memory, state)
            return position + 1, state, outputs.write(position, output)

        outputs = tf.TensorArray(vectors.dtype, length, element_shape=(None, 3 * self._width))
        *_, outputs = tf.while_loop(
            lambda position, *_: position < length,
            advance,
            (0, state, outputs),
            maximum_iterations=length,  # XLA sizes its buffers by this
        )
        return self._features(tf.transpose(outputs.stack(), [1, 0, 2]), vectors, training)

    def encode(self, source: tf.Tensor, training: bool = False) -> tuple[Tensors, Tensors]:
        real = tf.not_equal(source, PAD)
        lengths = tf.reduce_sum(tf.cast(real, tf.int64), axis=1)
        x = self.embed_source(source, training)
        # Reversed within its length, a sentence meets its padding last in both directions.
        # So no mask is needed, and cuDNN can do the work.
        layers = zip(self.forward, self.backward, self.annotation_norms, strict=True)
        for forward, backward, norm in layers:
            back = backward(tf.reverse_sequence(x, lengths, 1))[0]
            x = tf.concat([forward(x)[0], tf.reverse_sequence(back, lengths, 1)], axis=-1)
            x = self.dropout(apply_flat(norm, x), training=training)
        mean_weights = tf.cast(real, x.dtype) / tf.cast(lengths, x.dtype)[:, None]
        mean = tf.reduce_sum(x * mean_weights[..., None], axis=1)
        initial_state = tf.tanh(self.first_state(mean))
        bias = tf.cast(tf.where(real, 0.0, MASKED_SCORE), x.dtype)[:, None]
        memory = [x, apply_flat(self.keys, x), bias]
        return memory, tf.split(initial_state, self._state_count * len(self.cells), axis=-1)

    def step(
        self, tokens: tf.Tensor, position: tf.Tensor, memory: Sequence[tf.Tensor], state: Tensors
    ) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
        vectors = self.embed_target(tf.reshape(tokens, [-1]), False)
        output, attention, state = self._advance(vectors, memory, state)
        return self._features(output, vectors, False), attention, state

    def _advance(
        self, vectors: tf.Tensor, memory: Sequence[tf.Tensor], state: Tensors
    ) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
        """Takes one decoder step on [rows, embedding] token vectors.

        Returns the top layer's output joined to the context, [rows, 3 × width], the attention, and
        the new state.
        """
        states = [
            list(state[i : i + self._state_count]) for i in range(0, len(state), self._state_count)
        ]
        if self.token_cell:
            query_state, states[0] = self.token_cell(vectors, states[0])
        else:
            query_state = states[-1][0]
        context, attention = self._attend(query_state, memory)
        x = context if self._conditional else tf.concat([vectors, context], axis=-1)
        for depth, layer in enumerate(self.cells):
            x, states[depth] = layer(x, states[depth])
        return tf.concat([x, context], axis=-1), attention, tf.nest.flatten(states)

    def _attend(
        self, query_state: tf.Tensor, memory: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        annotations, keys, bias = memory
        query = tf.reshape(self.query(query_state), [tf.shape(keys)[0], -1, self._width])
        if self.energy:
            scores = apply_flat(self.energy, tf.tanh(query[:, :, None] + keys[:, None]))[..., 0]
        else:
            scores = tf.matmul(query / math.sqrt(self._width), keys, transpose_b=True)
        attention = tf.nn.softmax(scores + bias)
        return tf.reshape(tf.matmul(attention, annotations), [-1, 2 * self._width]), attention

    def _features(self, outputs: tf.Tensor, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        joined = tf.concat([self.dropout(outputs, training=training), vectors], axis=-1)
        return apply_flat(self.readout_norm, tf.tanh(apply_flat(self.readout, joined)))
