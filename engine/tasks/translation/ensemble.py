"""Runs one translation model, or an ensemble, a token at a time for beam search."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.tasks.translation.beam_search import NextTokens
from gputui.engine.tasks.translation.data import END
from gputui.engine.tasks.translation.models.translator import Tensors, Translator

_VECTOR = tf.TensorSpec([None], tf.int64)
_MATRIX = tf.TensorSpec([None, None], tf.int64)
_SCALAR = tf.TensorSpec([], tf.int32)
_BLOCK = 32


class Ensemble:
    """A `StepDecoder` that averages the probabilities and the attention of its models.

    The encoder's memory and the hypotheses' state stay on the device.
    """

    def __init__(self, models: Sequence[Translator]) -> None:
        self._models = models
        self._encode = tf.function(self._encode_graph, [_MATRIX], autograph=False)
        self._step: Any = None
        self._memories: list[Tensors] = []
        self._states: list[Tensors] = []
        self._position = 0

    def begin(self, source: NDArray[np.int64]) -> None:
        self._memories, self._states = self._encode(source)
        self._position = 0
        if self._step is None:
            encoded = self._encode.get_concrete_function().structured_outputs
            specs = tf.nest.map_structure(_growing_spec, encoded)
            traced = tf.function(self._step_graph, autograph=False)
            self._step = traced.get_concrete_function(
                *specs, _VECTOR, _MATRIX, _MATRIX, _SCALAR, _SCALAR
            )

    def advance(
        self, kept: NDArray[Any], parents: NDArray[Any], tokens: NDArray[Any], count: int
    ) -> NextTokens:
        arguments = (kept, parents, tokens, np.int32(self._position), np.int32(count))
        predicted, self._memories, self._states = self._step(
            self._memories, self._states, *map(tf.constant, arguments)
        )
        self._position += 1
        return NextTokens(*(part.numpy() for part in predicted))

    def _encode_graph(self, source: tf.Tensor) -> tuple[list[Tensors], list[Tensors]]:
        encoded = [model.encode(source) for model in self._models]
        return [memory for memory, _ in encoded], [state for _, state in encoded]

    def _step_graph(
        self,
        memories: list[Tensors],
        states: list[Tensors],
        kept: tf.Tensor,
        parents: tf.Tensor,
        tokens: tf.Tensor,
        position: tf.Tensor,
        count: tf.Tensor,
    ) -> tuple[Tensors, list[Tensors], list[Tensors]]:
        sentences, hypotheses = (
            tf.shape(tensors[0][0], tf.int64)[0] for tensors in (memories, states)
        )
        rows = tf.reshape(kept[:, None] * (hypotheses // sentences) + parents, [-1])
        memories = tf.nest.map_structure(lambda part: tf.gather(part, kept), memories)
        states = tf.nest.map_structure(lambda part: tf.gather(part, rows), states)

        by_model, attentions = [], []
        for i, model in enumerate(self._models):
            features, attention, states[i] = model.step(tokens, position, memories[i], states[i])
            by_model.append(tf.nn.log_softmax(model.logits(features)))
            attentions.append(tf.cast(attention, tf.float32))
        log_probs = by_model[0]
        if len(by_model) > 1:
            log_probs = tf.reduce_logsumexp(by_model, axis=0) - math.log(len(by_model))
        values, indices = blocked_top_k(log_probs, count)
        shape = [*tf.unstack(tf.shape(tokens)), -1]
        predicted = [
            tf.reshape(indices, shape),
            tf.reshape(values, shape),
            tf.reshape(log_probs[:, END], shape[:2]),
            tf.add_n(attentions) / len(attentions),
        ]
        return predicted, memories, states


def blocked_top_k(rows: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the `count` largest values of each row, or all that it has, and their columns.

    They lie in the `count` blocks with the largest maxima. A maximum is vectorised and `top_k` is
    not, so finding those blocks first is about three times as quick on a CPU.
    """
    columns = rows.shape[-1]
    block_count = -(-columns // _BLOCK)
    padded = tf.pad(rows, [[0, 0], [0, -columns % _BLOCK]], constant_values=-math.inf)
    blocks = tf.reshape(padded, [-1, block_count, _BLOCK])
    top_blocks = tf.math.top_k(
        tf.reduce_max(blocks, axis=-1), tf.minimum(count, block_count)
    ).indices
    candidates = tf.reshape(tf.gather(blocks, top_blocks, batch_dims=1), [tf.shape(rows)[0], -1])
    values, offsets = tf.math.top_k(candidates, tf.minimum(count, columns))
    indices = tf.gather(top_blocks, offsets // _BLOCK, batch_dims=1) * _BLOCK + offsets % _BLOCK
    return values, tf.minimum(indices, columns - 1)  # padding can tie with what is not finite


def _growing_spec(tensor: tf.Tensor) -> tf.TensorSpec:
    """Returns the tensor's spec with its empty axes left open: those are caches, which grow."""
    return tf.TensorSpec([size or None for size in tensor.shape], tensor.dtype)
