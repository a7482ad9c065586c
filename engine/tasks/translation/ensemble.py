"""One model, or an ensemble, a token at a time. Memory and state stay on the device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.tasks.translation.beam_search import NextTokens
from gputui.engine.tasks.translation.data import END
from gputui.engine.tasks.translation.models.translator import Tensors, Translator

_INDICES = tf.TensorSpec([None], tf.int64)
_TABLE = tf.TensorSpec([None, None], tf.int64)
_NUMBER = tf.TensorSpec([], tf.int32)
_BLOCK = 32


class Ensemble:
    """A `StepDecoder`. Its probabilities and its attention are the means over its models."""

    def __init__(self, models: Sequence[Translator]) -> None:
        self._models = models
        self._encode = tf.function(self._encode_graph, [_TABLE], autograph=False)
        self._step: Any = None
        self._memories: list[Tensors] = []
        self._states: list[Tensors] = []
        self._place = 0

    def begin(self, source: NDArray[np.int64]) -> None:
        self._memories, self._states = self._encode(source)
        self._place = 0
        if self._step is None:
            held = self._encode.get_concrete_function().structured_outputs
            specs = tf.nest.map_structure(_of_any_length, held)
            traced = tf.function(self._step_graph, autograph=False)
            self._step = traced.get_concrete_function(
                *specs, _INDICES, _TABLE, _TABLE, _NUMBER, _NUMBER
            )

    def advance(
        self, kept: NDArray[Any], parents: NDArray[Any], tokens: NDArray[Any], count: int
    ) -> NextTokens:
        given = (kept, parents, tokens, np.int32(self._place), np.int32(count))
        outlook, self._memories, self._states = self._step(
            self._memories, self._states, *map(tf.constant, given)
        )
        self._place += 1
        return NextTokens(*(part.numpy() for part in outlook))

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
        place: tf.Tensor,
        count: tf.Tensor,
    ) -> tuple[Tensors, list[Tensors], list[Tensors]]:
        sentences, hypotheses = (tf.shape(held[0][0], tf.int64)[0] for held in (memories, states))
        rows = tf.reshape(kept[:, None] * (hypotheses // sentences) + parents, [-1])
        memories = tf.nest.map_structure(lambda part: tf.gather(part, kept), memories)
        states = tf.nest.map_structure(lambda part: tf.gather(part, rows), states)

        each, attentions = [], []
        for i, model in enumerate(self._models):
            features, attention, states[i] = model.step(tokens, place, memories[i], states[i])
            each.append(tf.nn.log_softmax(model.logits(features)))
            attentions.append(tf.cast(attention, tf.float32))
        likelihoods = each[0]
        if len(each) > 1:
            likelihoods = tf.reduce_logsumexp(each, axis=0) - math.log(len(each))
        values, indices = largest(likelihoods, count)
        shape = [*tf.unstack(tf.shape(tokens)), -1]
        outlook = [
            tf.reshape(indices, shape),
            tf.reshape(values, shape),
            tf.reshape(likelihoods[:, END], shape[:2]),
            tf.add_n(attentions) / len(attentions),
        ]
        return outlook, memories, states


def largest(rows: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The `count` largest values of each row, or all that it has, and their columns.

    They lie in the `count` blocks with the largest maxima. A maximum is vectorised and `top_k`
    is not, so finding those blocks first is about three times as quick on a CPU.
    """
    columns = rows.shape[-1]
    number = -(-columns // _BLOCK)
    padded = tf.pad(rows, [[0, 0], [0, -columns % _BLOCK]], constant_values=-math.inf)
    blocks = tf.reshape(padded, [-1, number, _BLOCK])
    chosen = tf.math.top_k(tf.reduce_max(blocks, axis=-1), tf.minimum(count, number)).indices
    near = tf.reshape(tf.gather(blocks, chosen, batch_dims=1), [tf.shape(rows)[0], -1])
    values, places = tf.math.top_k(near, tf.minimum(count, columns))
    found = tf.gather(chosen, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK
    return values, tf.minimum(found, columns - 1)  # padding can tie with what is not finite


def _of_any_length(tensor: tf.Tensor) -> tf.TensorSpec:
    """An axis that starts empty is a cache, which grows."""
    return tf.TensorSpec([size or None for size in tensor.shape], tensor.dtype)
