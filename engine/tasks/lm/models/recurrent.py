"""An embedding, a stack of mLSTM, LSTM or GRU layers, and a projection back to bytes."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from gputui.engine.tasks.lm.models.mlstm import MLSTM
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.tf.layers import apply_flat, rnn_layer


class Recurrent(keras.Layer):
    POOLS_LAST_STATE = True

    def __init__(self, settings: ModelConfig, symbols: int, *, use_cudnn: bool) -> None:
        super().__init__(name="model")
        self._parts = 1 if settings.name == "gru" else 2  # h alone, or h and c
        self.state_shapes = ((settings.width,),) * (self._parts * settings.layers)
        # Inputs of unit size, since the mLSTM multiplies by them.
        unit = keras.initializers.RandomNormal(stddev=1.0)
        self.embedding = keras.layers.Embedding(symbols, settings.embedding, unit, name="embedding")
        self.stack = [_layer(settings, i, use_cudnn) for i in range(settings.layers)]
        self.dropout = keras.layers.Dropout(settings.dropout)
        self.head = keras.layers.Dense(symbols, name="head")

        with keras.name_scope(self.name):
            self.embedding.build()
            for i, layer in enumerate(self.stack):
                layer.build((None, None, settings.width if i else settings.embedding))
            self.head.build((None, settings.width))
        self.built = True

    def call(
        self, inputs: tf.Tensor, state: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        x, carried = self.embedding(inputs), []
        for i, layer in enumerate(self.stack):
            x, *own = layer(x, initial_state=state[i * self._parts : (i + 1) * self._parts])
            x = self.dropout(x, training=training)
            carried += own
        return apply_flat(self.head, x), carried

    def features(
        self, inputs: tf.Tensor, state: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The top layer's cell state after each byte. A GRU has only its output."""
        cells = []
        for column in tf.split(inputs, inputs.shape[1], axis=1):
            _, state = self(column, state)
            cells.append(state[-1])
        return tf.stack(cells, axis=1), list(state)


def _layer(settings: ModelConfig, index: int, use_cudnn: bool) -> keras.Layer:
    name = f"{settings.name}{index}"
    if settings.name == "mlstm":
        return MLSTM(settings.width, name=name)
    return rnn_layer(settings.name, settings.width, name, use_cudnn=use_cudnn)
