"""Generates text a token at a time, with a key-value cache."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.tasks.tokens.decoder import Decoder

_PROMPT_CHUNK = 512
"""A long prompt is read in pieces, as attention's memory grows with the square of a piece."""


class Generator:
    """Samples from a decoder. Its randomness is its own, so it does not disturb training."""

    def __init__(self, decoder: Decoder) -> None:
        architecture = decoder.architecture
        self.max_positions = architecture.max_positions
        heads, size = architecture.key_value_heads, architecture.head_size
        cached = tf.TensorSpec([1, heads, None, size], decoder.compute_dtype)
        empty = tf.zeros([1, heads, 0, size], decoder.compute_dtype)
        self._empty_cache = [(empty, empty)] * architecture.layers
        signature = [
            tf.TensorSpec([None], tf.int64),
            [(cached, cached)] * architecture.layers,
            tf.TensorSpec([], tf.float32),
        ]
        self._next_logits = tf.function(decoder.next_logits, signature, autograph=False)

    def stream(
        self,
        prompt_ids: Sequence[int],
        max_tokens: int,
        *,
        temperature: float,
        seed: int | Sequence[int],
        stop_tokens: Collection[int] = (),
        adapter: bool = True,
    ) -> Iterator[int]:
        """Yield the tokens that follow a prompt, up to a stop token, which is left out.

        It also ends where the model's positions do. Without the `adapter`, the base answers.
        """
        if not 0 < len(prompt_ids) <= self.max_positions:
            raise InputError(
                f"the prompt has {len(prompt_ids):,} tokens, "
                f"and the model reads from 1 to {self.max_positions:,}"
            )
        random, share = np.random.default_rng(seed), tf.constant(float(adapter))
        unread, cache = list(prompt_ids), self._empty_cache
        for _ in range(min(max_tokens, self.max_positions - len(prompt_ids) + 1)):
            for start in range(0, len(unread), _PROMPT_CHUNK):
                ids = tf.constant(unread[start : start + _PROMPT_CHUNK], tf.int64)
                logits, cache = self._next_logits(ids, cache, share)
            token = _draw(logits.numpy(), temperature, random)
            if token in stop_tokens:
                return
            yield token
            unread = [token]


def _draw(logits: NDArray[np.float32], temperature: float, random: np.random.Generator) -> int:
    """Sample by the Gumbel-max trick, which takes the likeliest token at temperature 0."""
    noise = random.gumbel(size=len(logits)) * temperature if temperature else 0.0
    return int(np.argmax(logits + noise))
