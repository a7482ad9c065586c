"""The built-in MLP, GRU and LSTM for frames. They are plain Keras models, as a user's would be."""

import math

import keras

from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.training.tf.layers import rnn_layer


def build(config: FramesRunConfig, frame: tuple[int, ...], outputs: int) -> keras.Model:
    """Builds a model from [rows, *frame] to [rows, outputs], with a time axis for sequences.

    A recurrent model also takes and returns each layer's state, of [rows, width].
    """
    settings, in_sequences = config.model, config.frames.buffer == "sequences"
    inputs = [keras.Input((None, *frame) if in_sequences else frame, name="features")]
    flat = (-1, math.prod(frame)) if in_sequences else (math.prod(frame),)
    x = keras.layers.Reshape(flat)(inputs[0])
    carried: list[keras.KerasTensor] = []
    for depth in range(settings.layers):
        name = f"{settings.name}{depth}"
        if settings.name == "mlp":
            x = keras.layers.Dense(settings.width, "gelu", name=name)(x)
        else:
            parts = "hc" if settings.name == "lstm" else "h"
            state = [keras.Input((settings.width,), name=f"{name}_{part}") for part in parts]
            layer = rnn_layer(
                settings.name, settings.width, name, use_cudnn=not config.train.compile
            )
            x, *new_state = layer(x, initial_state=state)
            inputs, carried = inputs + state, carried + new_state
        if settings.dropout:
            x = keras.layers.Dropout(settings.dropout)(x)
    y = keras.layers.Dense(outputs, name="head")(x)
    return keras.Model(inputs, [y, *carried]) if carried else keras.Model(inputs[0], y)
