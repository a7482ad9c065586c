"""Reads and keeps what Keras attaches to a model's outputs: a mask, and the logits behind them.

Keras's cross-entropy takes the logits from there, which is exact where a probability rounds to 0.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from keras.src.backend.common import get_keras_mask, set_keras_mask

from gputui.engine.training.protocols import Tensor

_EPSILON = 1e-12


def mask_of(outputs: Tensor) -> Tensor | None:
    return get_keras_mask(outputs)


def has_logits(outputs: Tensor) -> bool:
    """Tells whether the outputs come straight from one of Keras's softmaxes or sigmoids."""
    return hasattr(outputs, "_keras_logits")


def convert(function: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    """Casts or reshapes the outputs with `function`, and their logits likewise."""
    converted = keep_mask(function(outputs), outputs)
    if has_logits(outputs) and converted is not outputs:
        converted._keras_logits = function(outputs._keras_logits)
    return converted


def keep_mask(derived: Tensor, outputs: Tensor) -> Tensor:
    if (mask := mask_of(outputs)) is not None:
        set_keras_mask(derived, mask)
    return derived


def are_probabilities(outputs: Tensor) -> bool:
    """Judges the outputs of an eager call."""
    if has_logits(outputs):
        return True
    if outputs.shape.rank == 1 or outputs.shape[-1] == 1 or np.min(outputs) < 0:
        return False
    return bool(np.allclose(np.sum(outputs, axis=-1), 1, 0.02))


def log(probabilities: Tensor) -> Tensor:
    return tf.math.log(probabilities + _EPSILON)
