"""Lets beam search decode with a user's translation model, which has no incremental decoder."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gputui.engine.training.tf.keras_adapter import KerasAdapter


class UncachedDecoder:
    """Decodes by running the model on the whole source and target prefix for every new token.

    The model's attention is unknown, so every source token counts as attended.
    """

    def __init__(self, model: KerasAdapter) -> None:
        self._model = model
        self.logits = model.logits

    def encode(self, source: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns the source itself as the memory, and an empty target prefix as the state."""
        return [source], [tf.zeros([tf.shape(source)[0], 0], source.dtype)]

    def step(
        self, tokens: tf.Tensor, position: tf.Tensor, memory: Sequence[tf.Tensor], state: Any
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Appends `tokens` to the prefix. Returns the next outputs, attention and new state."""
        prefix = tf.concat([state[0], tf.reshape(tokens, [-1, 1])], axis=1)
        outputs, _ = self._model([tf.repeat(memory[0], tf.shape(tokens)[1], axis=0), prefix])
        attention = tf.ones(tf.concat([tf.shape(tokens), tf.shape(memory[0])[1:]], axis=0))
        return outputs[:, -1], attention, [prefix]
