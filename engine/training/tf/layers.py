"""Pieces that several models share."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

HIDDEN = -1e4
"""Added to a score to hide it: low enough for a softmax, and finite in float16."""

WAVE_BASE = 10_000.0
EPSILON = 1e-6

Waves = tuple[tf.Tensor, tf.Tensor]


def dense(units: int, name: str, initializer: str = "glorot_uniform") -> keras.Layer:
    return keras.layers.Dense(units, use_bias=False, kernel_initializer=initializer, name=name)


def flatly(layer: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """Apply a layer to a matrix of all the vectors in `x`.

    Given more axes, a dense layer works out a gradient for each row and then adds them up.
    """
    flat = layer(tf.reshape(x, [-1, x.shape[-1]]))
    sizes = list(x.shape) if x.shape.is_fully_defined() else tf.unstack(tf.shape(x))
    return tf.reshape(flat, [*sizes[:-1], flat.shape[-1]])


def normalise(x: tf.Tensor) -> tf.Tensor:
    """RMS normalisation with no gain, in float32 so that the squares cannot overflow."""
    wide = tf.cast(x, tf.float32)
    mean_square = tf.reduce_mean(tf.square(wide), axis=-1, keepdims=True)
    return tf.cast(wide * tf.math.rsqrt(mean_square + EPSILON), x.dtype)


def waves(places: tf.Tensor, width: int, dtype: str) -> Waves:
    """The cosines and the sines of these positions, [places, width / 2] each."""
    half = width // 2
    angles = tf.cast(places, tf.float64)[:, None] * WAVE_BASE ** (-np.arange(half) / half)
    return tf.cast(tf.cos(angles), dtype), tf.cast(tf.sin(angles), dtype)


def rotate(x: tf.Tensor, turns: Waves) -> tf.Tensor:
    """Rotary positions, for [..., places, width]."""
    cos, sin = turns
    left, right = tf.split(x, 2, axis=-1)
    return tf.concat([left * cos - right * sin, left * sin + right * cos], axis=-1)


def recurrence(kind: str, width: int, name: str, *, use_cudnn: bool) -> keras.Layer:
    """An `lstm` or `gru` layer that returns its outputs and then its state."""
    layer = (keras.layers.LSTM if kind == "lstm" else keras.layers.GRU)(
        width,
        return_sequences=True,
        return_state=True,
        use_cudnn="auto" if use_cudnn else False,
        name=name,
    )
    if kind == "gru":
        _use_splits(layer.cell)
    return layer


def cell(kind: str, width: int, name: str) -> keras.Layer:
    """One step of a `recurrence`."""
    if kind == "lstm":
        return keras.layers.LSTMCell(width, name=name)
    return _use_splits(keras.layers.GRUCell(width, name=name))


def _use_splits(gru: keras.Layer) -> keras.Layer:
    """The same formula, but quicker: the gradient of each of Keras's slices is a whole array."""

    def call(
        inputs: tf.Tensor, states: Sequence[tf.Tensor], training: bool = False
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        (h,), biases = states, tf.unstack(tf.convert_to_tensor(gru.bias))
        x_z, x_r, x_h = tf.split(tf.nn.bias_add(tf.matmul(inputs, gru.kernel), biases[0]), 3, 1)
        recurrent = tf.nn.bias_add(tf.matmul(h, gru.recurrent_kernel), biases[1])
        h_z, h_r, h_h = tf.split(recurrent, 3, 1)
        new = tf.tanh(x_h + tf.sigmoid(x_r + h_r) * h_h)
        h = new + tf.sigmoid(x_z + h_z) * (h - new)
        return h, [h]

    gru.call = call
    return gru
