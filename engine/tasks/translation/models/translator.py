"""What every translation model has: its embeddings, its output layer, and four methods.

Arrays with a row for each token have `source_tokens`, `target_tokens` or `output_tokens` in
their names. That is how a fork finds them when it rebuilds the vocabulary.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.training.config import ModelConfig

Tensors = list[tf.Tensor]


class Translator(keras.Layer):
    """In decoding, each sentence has the same number of hypotheses. A `memory` has the sentences
    on its first axis, and a `state` has all their hypotheses there, sentence by sentence."""

    def __init__(self, settings: ModelConfig, sizes: tuple[int, int], width: int) -> None:
        """`width` is that of a token's vector, and of the features that predict a token."""
        super().__init__(name="model")
        self._scale = math.sqrt(width)
        self._tie = settings.tie
        self.dropout = keras.layers.Dropout(settings.dropout)

        def table(name: str, tokens: int) -> keras.Variable:
            small = keras.initializers.RandomNormal(stddev=0.5 / self._scale)
            return self.add_weight((tokens, width), small, name=name)

        self.target_tokens = table("target_tokens", sizes[1])
        if self._tie != "all":
            self.source_tokens = table("source_tokens", sizes[0])
        if self._tie == "none":
            self.output_tokens = table("output_tokens", sizes[1])
        self.output_bias = self.add_weight((sizes[1],), "zeros", name="output_tokens_bias")

    def call(self, source: tf.Tensor, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The features that predict the token after each of `inputs`: [rows, time, width]."""
        raise NotImplementedError

    def encode(self, source: tf.Tensor) -> tuple[Tensors, Tensors]:
        """The memory of these sentences, and the state of one empty hypothesis for each."""
        raise NotImplementedError

    def step(
        self, tokens: tf.Tensor, place: tf.Tensor, memory: Sequence[tf.Tensor], state: Tensors
    ) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
        """Read one token of each hypothesis, [sentences, hypotheses], at position `place`.

        Returns the features that predict the next, the attention paid to each source token
        ([sentences, hypotheses, source]), and the new state.
        """
        raise NotImplementedError

    def logits(self, features: tf.Tensor) -> tf.Tensor:
        """[rows, width] to [rows, tokens], in float32."""
        table, bias = self._output()
        product = tf.matmul(features, tf.cast(table, features.dtype), transpose_b=True)
        return tf.nn.bias_add(tf.cast(product, tf.float32), bias)

    def lead(self, features: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """How far each token's logit is above its row's mean, with no pass over the logits."""
        table, bias = self._output()
        rows = tf.gather(table, tokens) - tf.reduce_mean(table, axis=0)
        offsets = tf.gather(bias, tokens) - tf.reduce_mean(bias)
        return tf.reduce_sum(tf.cast(features, tf.float32) * rows, axis=-1) + offsets

    def embed_source(self, source: tf.Tensor, training: bool) -> tf.Tensor:
        table = self.target_tokens if self._tie == "all" else self.source_tokens
        return self._embed(table, source, training)

    def embed_target(self, inputs: tf.Tensor, training: bool) -> tf.Tensor:
        return self._embed(self.target_tokens, inputs, training)

    def _embed(self, table: keras.Variable, tokens: tf.Tensor, training: bool) -> tf.Tensor:
        vectors = tf.cast(tf.gather(table.value, tokens) * self._scale, self.compute_dtype)
        return self.dropout(vectors, training=training)

    def _output(self) -> tuple[tf.Tensor, tf.Tensor]:
        table = self.output_tokens if self._tie == "none" else self.target_tokens
        return tf.convert_to_tensor(table.value), tf.convert_to_tensor(self.output_bias.value)
