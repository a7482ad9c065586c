"""The built-in MLP, CNN, GRU and LSTM. They are plain Keras models, as a user's would be."""

import math

import keras
import numpy as np

from gputui.engine.tasks.frames import cnn_layout, quantiles
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.training.tf.layers import rnn_layer


def build(config: FramesRunConfig, schema: FrameSchema) -> keras.Model:
    """Builds a model from each input to each target's outputs, with a time axis for sequences.

    A recurrent model also takes and returns each layer's state, of [rows, width].
    """
    settings, in_sequences = config.model, schema.buffer == "sequences"
    if settings.name == "cnn":
        return _build_cnn(config, schema.shape, schema.targets[""].output_shape)
    inputs, flat = [], []
    for name, each in schema.inputs.items():
        inputs.append(keras.Input((None,) * in_sequences + each.shape, name=name or "features"))
        shape = (-1,) * in_sequences + (math.prod(each.shape),)
        flat.append(keras.layers.Reshape(shape)(inputs[-1]))
    x = keras.layers.Concatenate()(flat) if len(flat) > 1 else flat[0]
    if config.frames.quantiles:  # from the input itself, which no layer has cast to half precision
        x = _encode_quantiles(inputs[0], schema)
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
    heads = {
        name: _head(x, target.output_shape, f"head{place}" if name else "head")
        for place, (name, target) in enumerate(schema.targets.items())
    }
    y = heads.get("", heads)
    return keras.Model(inputs if inputs[1:] else inputs[0], [y, *carried] if carried else y)


def _encode_quantiles(features: keras.KerasTensor, schema: FrameSchema) -> keras.KerasTensor:
    """Encodes a table's numbers as `quantiles` describes, and passes on the other features.

    It uses only Keras's own layers, so that an export loads anywhere.
    """
    fills, frozen = quantiles.find_numbers(schema.table_encoding), {"trainable": False}
    numbers = keras.ops.take(features, [*fills], axis=1)
    missing = keras.ops.cast(keras.ops.equal(numbers, np.array([*fills.values()], "f4")), "float32")
    x = keras.ops.repeat(numbers, quantiles.PIECES, axis=1)
    # Frozen, this subtracts each ramp's start and divides by its width.
    x = keras.layers.BatchNormalization(
        epsilon=0.0,
        center=False,
        scale=False,
        name=quantiles.RAMPS_LAYER,
        dtype="float32",
        **frozen,
    )(x)
    x = keras.ops.reshape(keras.ops.clip(x, 0.0, 1.0), (-1, len(fills), quantiles.PIECES))
    x = keras.ops.concatenate([x, keras.ops.expand_dims(missing, 2)], axis=2)
    shape = (len(fills), quantiles.CHANNELS)
    mix = keras.layers.EinsumDense(
        "bnp,npc->bnc", shape, bias_axes="nc", name=quantiles.MIX_LAYER, **frozen
    )
    parts = [keras.layers.Flatten()(mix(x))]
    if others := [at for at in range(schema.shape[0]) if at not in fills]:
        parts.append(keras.ops.take(features, others, axis=1))
    return keras.layers.Concatenate()(parts) if others else parts[0]


def _build_cnn(
    config: FramesRunConfig, frame: tuple[int, ...], outputs: tuple[int, ...]
) -> keras.Model:
    image, layout = cnn_layout.for_run(config, frame, outputs)
    x = inputs = keras.Input(frame, name="features")
    x = keras.layers.Permute((2, 3, 1))(x) if image.channels_first else x
    x = keras.layers.Reshape(image[:3])(x)
    for depth, each in enumerate(layout.convolutions):
        x = keras.layers.Conv2D(
            each.filters, cnn_layout.KERNEL, padding="same", activation="relu", name=f"cnn{depth}"
        )(x)
        x = keras.layers.MaxPooling2D(padding="same")(x) if each.pools else x
    if layout.hidden:
        x = keras.layers.Dense(layout.hidden, "relu", name="hidden")(keras.layers.Flatten()(x))
    if config.model.dropout:
        x = keras.layers.Dropout(config.model.dropout)(x)
    return keras.Model(inputs, _head(x, outputs if layout.hidden else outputs[2:]))


def _head(x: keras.KerasTensor, shape: tuple[int, ...], name: str = "head") -> keras.KerasTensor:
    """Maps the last axis to outputs of this shape."""
    y = keras.layers.Dense(math.prod(shape), name=name)(x)
    leading = [size or -1 for size in x.shape[1:-1]]
    return y if len(shape) == 1 else keras.layers.Reshape((*leading, *shape))(y)
