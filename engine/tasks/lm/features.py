"""A language model's features for whole lines, so that texts can be clustered or compared."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.tasks.lm.objective import LanguageModel
from gputui.engine.training.protocols import Tensor

_ROWS = 64
_WINDOW = 16


def embed(
    language: LanguageModel, lines: Sequence[bytes]
) -> Iterator[tuple[Any, NDArray[np.float32]]]:
    """Batches of line numbers, with those lines' features. A line's depend on it alone.

    Each is read from a blank state, after a newline, as it would have followed one in training.
    """
    model = language.model

    @tf.function(autograph=False)
    def read(inputs: Tensor, shares: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        features, state = model.features(inputs, state)
        pooled = tf.einsum("rtw,rt->rw", tf.cast(features, tf.float32), shares)
        return pooled, [tf.cast(part, tf.float32) for part in state]

    # Lines of like length go together, so that little of a batch is padding.
    order = np.argsort([len(line) for line in lines], kind="stable")
    for start in range(0, len(lines), _ROWS):
        numbers = order[start : start + _ROWS]
        columns = -(-(len(lines[numbers[-1]]) + 1) // _WINDOW) * _WINDOW
        inputs, shares = (
            np.zeros((_ROWS, columns), np.int64),
            np.zeros((_ROWS, columns), np.float32),
        )
        for row, number in enumerate(numbers):
            text = np.frombuffer(b"\n" + lines[number], np.uint8)
            inputs[row, : len(text)] = text
            counted = 1 if model.POOLS_LAST_STATE else len(text)
            shares[row, len(text) - counted : len(text)] = 1 / counted
        total, state = 0, [tf.constant(part) for part in language.blank_state(_ROWS)]
        for column in range(0, columns, _WINDOW):
            window = slice(column, column + _WINDOW)
            pooled, state = read(inputs[:, window], shares[:, window], state)
            total += pooled.numpy()
        yield numbers, np.asarray(total)[: len(numbers)]
