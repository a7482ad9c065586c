"""The multiplicative LSTM, with weight normalisation.

m = (x·Wmx) ⊙ (h·Wmh)
i, f, o, u = split(x·Wx + m·Wh + b)
c = σ(f)⊙c + σ(i)⊙tanh(u)
h = σ(o)⊙tanh(c)
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from gputui.engine.training.tf.layers import apply_flat

Tensors = Sequence[tf.Tensor]
Series: TypeAlias = tf.Tensor | tuple[tf.Tensor, ...]
"""A value for each time step: one time-major tensor, or a tuple of tensors."""

_MAX_UNROLLED = 16
"""The longest window that is unrolled. Unrolling saves copying, and costs time to trace."""


class MLSTM(keras.layers.Layer):
    """An mLSTM layer, called as Keras's own recurrent layers are.

    It takes [rows, time, inputs] and an initial h and c of [rows, width]. It returns the outputs
    [rows, time, width], and the last h and c.
    """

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
        """Returns Wx, Wh, Wmx and Wmh, with each column scaled to the length of its gain."""
        return [
            tf.cast(tf.nn.l2_normalize(direction.value, axis=0) * gain.value, self.compute_dtype)
            for direction, gain in zip(self.directions, self.gains, strict=True)
        ]

    def call(self, x: tf.Tensor, initial_state: Tensors) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        wx, wh, wmx, wmh = self.matrices()
        x = tf.transpose(x, [1, 0, 2])
        xz = apply_flat(lambda flat: tf.nn.bias_add(tf.matmul(flat, wx), self.bias), x)
        xm = apply_flat(lambda flat: tf.matmul(flat, wmx), x)
        outputs, h, c = _recur(xz, xm, wh, wmh, *initial_state)
        return tf.transpose(outputs, [1, 0, 2]), h, c


@tf.custom_gradient
def _recur(
    xz: tf.Tensor, xm: tf.Tensor, wh: tf.Tensor, wmh: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor
) -> tuple[Tensors, Callable[..., Tensors]]:
    """Runs the cell over time-major inputs. Returns every h, and the last h and c.

    The backward pass is written out so that each recurrent matrix gets its gradient from one large
    product per window. Automatic differentiation would make a small product and a sum per byte.
    """

    def forward(state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        (h, c), (z, x) = state, inputs
        hm = tf.matmul(h, wmh)
        m = x * hm
        *gates, u = tf.split(z + tf.matmul(m, wh), 4, axis=1)
        (i, f, o), u = map(tf.sigmoid, gates), tf.tanh(u)
        new_c = f * c + i * u
        tanh_c = tf.tanh(new_c)
        new_h = o * tanh_c
        return (new_h, new_c), (new_h, h, m, hm, x, i, f, o, u, c, tanh_c)

    last, (hs, hs_before, ms, *saved) = _scan(forward, (h0, c0), (xz, xm))

    def gradient(d_hs: tf.Tensor, d_h: tf.Tensor, d_c: tf.Tensor) -> Tensors:
        wh_t, wmh_t = tf.transpose(wh), tf.transpose(wmh)

        def backward(after: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
            d_out, hm, x, i, f, o, u, c_before, tanh_c = inputs
            dh = after[0] + d_out
            dc = after[1] + tf.raw_ops.TanhGrad(y=tanh_c, dy=dh * o)
            d_gates = ((i, dc * u), (f, dc * c_before), (o, dh * tanh_c))
            gates = [tf.raw_ops.SigmoidGrad(y=gate, dy=d_gate) for gate, d_gate in d_gates]
            dz = tf.concat([*gates, tf.raw_ops.TanhGrad(y=u, dy=dc * i)], axis=1)
            dm = tf.matmul(dz, wh_t)
            dhm = dm * x
            return (tf.matmul(dhm, wmh_t), dc * f), (dz, dm * hm, dhm)

        first, results = _scan(backward, (d_h, d_c), (d_hs, *saved), reverse=True)
        dzs, dxs, dhms = map(_stacked, results)
        d_wh = tf.matmul(_flat(ms), _flat(dzs), transpose_a=True)
        d_wmh = tf.matmul(_flat(hs_before), _flat(dhms), transpose_a=True)
        return dzs, dxs, d_wh, d_wmh, *first

    return (_stacked(hs), *last), gradient


def _scan(
    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]],
    state: Tensors,
    series: Sequence[Series],
    *,
    reverse: bool = False,
) -> tuple[Tensors, Sequence[Series]]:
    """Applies `step` along `series`. Returns the last state, and a series for each output."""
    length = len(series[0]) if isinstance(series[0], tuple) else series[0].shape[0]
    if length is None or length > _MAX_UNROLLED:
        _, examples = step(state, [each[0] for each in series])
        states, results = tf.scan(
            lambda before, inputs: step(before[0], inputs),
            tuple(series),
            (state, tuple(tf.zeros_like(example) for example in examples)),
            reverse=reverse,
        )
        return [each[0 if reverse else -1] for each in states], results
    order = slice(None, None, -1 if reverse else 1)
    columns = [each if isinstance(each, tuple) else tf.unstack(each) for each in series]
    rows = []
    for inputs in list(zip(*columns, strict=True))[order]:
        state, row = step(state, inputs)
        rows.append(row)
    return state, list(zip(*rows[order], strict=True))


def _stacked(series: Series) -> tf.Tensor:
    return tf.stack(series) if isinstance(series, tuple) else series


def _flat(series: Series) -> tf.Tensor:
    stacked = _stacked(series)
    return tf.reshape(stacked, [-1, stacked.shape[-1]])
