"""The multiplicative LSTM, with weight normalisation.

m = (x·Wmx) ⊙ (h·Wmh)
i, f, o, u = split(x·Wx + m·Wh + b)
c = σ(f)⊙c + σ(i)⊙tanh(u)
h = σ(o)⊙tanh(c)
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

Tensors = Sequence[tf.Tensor]


class MLSTM(keras.layers.Layer):
    """Called as Keras's own recurrent layers are: returns outputs [rows, time, width], h and c."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, shape: tuple[int, ...]) -> None:
        inputs, width = shape[-1], self.width
        shapes = {
            "wx": (inputs, 4 * width),
            "wh": (width, 4 * width),
            "wmx": (inputs, width),
            "wmh": (width, width),
        }
        self.directions = [
            self.add_weight(size, "glorot_uniform", name=name, autocast=False)
            for name, size in shapes.items()
        ]
        self.gains = [
            self.add_weight(size[1:], "ones", name=f"{name}_gain", autocast=False)
            for name, size in shapes.items()
        ]
        self.bias = self.add_weight((4 * width,), "zeros", name="bias")

    def matrices(self) -> list[tf.Tensor]:
        """Wx, Wh, Wmx and Wmh, each column scaled to the length of its gain."""
        return [
            tf.cast(tf.nn.l2_normalize(direction.value, axis=0) * gain.value, self.compute_dtype)
            for direction, gain in zip(self.directions, self.gains, strict=True)
        ]

    def call(self, x: tf.Tensor, initial_state: Tensors) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        wx, wh, wmx, wmh = self.matrices()
        h, c = initial_state
        x = tf.transpose(x, [1, 0, 2])
        outputs, c = _recur(tf.matmul(x, wx) + self.bias, tf.matmul(x, wmx), wh, wmh, h, c)
        return tf.transpose(outputs, [1, 0, 2]), outputs[-1], tf.stop_gradient(c)


@tf.custom_gradient
def _recur(
    xz: tf.Tensor, xm: tf.Tensor, wh: tf.Tensor, wmh: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor
) -> tuple[Tensors, Callable[..., Tensors]]:
    """Run the cell over time-major inputs. Returns every h, and the last c.

    The backward pass is written out so that each recurrent matrix gets its gradient from one
    large product a window. Automatic differentiation makes a small product and a sum a byte.
    """

    def forward(before: Tensors, inputs: Tensors) -> Tensors:
        h, c = before[:2]
        hm = tf.matmul(h, wmh)
        gates = inputs[0] + tf.matmul(inputs[1] * hm, wh)
        i, f, o, u = _activate(gates)
        c = f * c + i * u
        return o * tf.tanh(c), c, hm, gates

    hs, cs, hms, zs = tf.scan(forward, (xz, xm), (h0, c0, xm[0], xz[0]))

    def gradient(d_hs: tf.Tensor, d_c: tf.Tensor) -> Tensors:
        wh_t, wmh_t = tf.transpose(wh), tf.transpose(wmh)

        def backward(after: Tensors, inputs: Tensors) -> Tensors:
            d_out, gates, c, c_before, x = inputs
            i, f, o, u = _activate(gates)
            squashed = tf.tanh(c)
            dh = after[0] + d_out
            dc = after[1] + dh * o * (1 - squashed * squashed)
            parts = [
                dc * u * i * (1 - i),
                dc * c_before * f * (1 - f),
                dh * squashed * o * (1 - o),
                dc * i * (1 - u * u),
            ]
            dz = tf.concat(parts, axis=1)
            dm = tf.matmul(dz, wh_t)
            return tf.matmul(dm * x, wmh_t), dc * f, dz, dm

        dhs, dcs, dzs, dms = tf.scan(
            backward,
            (d_hs, zs, cs, _shift(c0, cs), xm),
            (tf.zeros_like(h0), d_c, xz[0], xm[0]),
            reverse=True,
        )
        d_wh = tf.matmul(_flat(xm * hms), _flat(dzs), transpose_a=True)
        d_wmh = tf.matmul(_flat(_shift(h0, hs)), _flat(dms * xm), transpose_a=True)
        return dzs, dms * hms, d_wh, d_wmh, dhs[0], dcs[0]

    return (hs, cs[-1]), gradient


def _activate(gates: tf.Tensor) -> Tensors:
    i, f, o, u = tf.split(gates, 4, axis=1)
    return tf.sigmoid(i), tf.sigmoid(f), tf.sigmoid(o), tf.tanh(u)


def _shift(first: tf.Tensor, sequence: tf.Tensor) -> tf.Tensor:
    return tf.concat([first[None], sequence[:-1]], axis=0)


def _flat(sequence: tf.Tensor) -> tf.Tensor:
    return tf.reshape(sequence, [-1, sequence.shape[-1]])
