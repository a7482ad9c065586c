"""One block of the decoder, as plain functions of its weights, for every supported family."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.training.protocols import Tensor

KeysAndValues = tuple[Tensor, Tensor]
"""What one block attends to. Each is [rows, key-value heads, tokens, head size]."""

_MASKED = -1e30
"""Added to a float32 score to hide it. Pretrained models have real scores in the thousands."""


class Context(NamedTuple):
    """What all blocks need to know of where the tokens are."""

    mask: Tensor
    """[rows, 1, 1, queries, keys]: 0 where a query sees a key, and very negative elsewhere."""
    cos: Tensor
    """[rows, 1, queries, head size / 2]: the rotary angles' cosines."""
    sin: Tensor


def context_of(
    architecture: Architecture, positions: Tensor, shared: Tensor, past: Tensor, dtype: str
) -> Context:
    """Describe tokens with a `TokenBatch`'s `positions` and `shared`, after `past` cached ones."""
    time = ops.shape(positions)[1]
    places = ops.cast(positions, "float32")[..., None]
    shared = ops.cast(shared, "float32")[:, None, None]
    keys = ops.cast(ops.arange(past + time, dtype="int32"), "float32")
    steps_back = keys[past:, None] - keys
    is_shared, is_own = keys < shared, steps_back <= places - shared
    is_seen = (steps_back >= 0) & (is_shared | is_own)
    if architecture.sliding_window:
        is_seen &= ops.where(is_shared, places - keys, steps_back) < architecture.sliding_window
    mask = ops.where(is_seen, 0.0, _MASKED)
    angles = (places * rotary_frequencies(architecture))[:, None]
    cos, sin = ops.cast(ops.cos(angles), dtype), ops.cast(ops.sin(angles), dtype)
    return Context(mask[:, None, None], cos, sin)


def rotary_frequencies(architecture: Architecture) -> NDArray[np.float32]:
    """Return the radians by which each pair of a head's dimensions turns from token to token."""
    half, scaling = architecture.head_size // 2, architecture.rope_scaling
    frequencies = architecture.rope_theta ** (-np.arange(half) / half)
    if scaling:
        kept: float | NDArray[np.float64] = 0.0
        if scaling.kind == "llama3":
            turns = scaling.original_positions * frequencies / (2 * math.pi)
            low, high = scaling.low_frequency_factor, scaling.high_frequency_factor
            kept = np.clip((turns - low) / (high - low), 0, 1)
        frequencies = frequencies * (kept + (1 - kept) / scaling.factor)
    return np.asarray(frequencies, np.float32)


class Block:
    """Attention and then an MLP. Tokens are the rows of a matrix, [rows × time, width]."""

    def __init__(
        self, architecture: Architecture, weights: Mapping[str, Tensor], lora_scale: Tensor
    ) -> None:
        """`weights` has the block's tensors, and any adapter's, by their names within it."""
        self._architecture = architecture
        self._weights = weights
        self._lora_scale = lora_scale

    def attend(
        self, x: Tensor, context: Context, past: KeysAndValues | None = None
    ) -> tuple[Tensor, KeysAndValues]:
        """Return what attention adds to `x`, and the keys and values with those of `past`."""
        architecture = self._architecture
        rows, _, time, _ = ops.shape(context.cos)

        def split_heads(flat: Tensor) -> Tensor:
            shape = (rows, time, flat.shape[-1] // architecture.head_size, architecture.head_size)
            return ops.transpose(ops.reshape(flat, shape), (0, 2, 1, 3))

        if architecture.is_gpt2:
            joined = self._linear("attn.c_attn", self.norm("ln_1", x))
            queries, keys, values = map(split_heads, ops.split(joined, 3, axis=-1))
        else:
            x = self.norm("input_layernorm", x)
            queries, keys, values = (
                split_heads(self._linear(f"self_attn.{name}_proj", x)) for name in "qkv"
            )
            if architecture.family == "qwen3":
                queries = self.norm("self_attn.q_norm", queries)
                keys = self.norm("self_attn.k_norm", keys)
            queries, keys = _rotate(queries, context), _rotate(keys, context)
        if past:
            keys, values = (
                ops.concatenate([past[0], keys], 2),
                ops.concatenate([past[1], values], 2),
            )

        mixed = ops.transpose(self._mix(queries, keys, values, context.mask), (0, 2, 1, 3))
        flat = ops.reshape(mixed, (-1, architecture.heads * architecture.head_size))
        output = "attn.c_proj" if architecture.is_gpt2 else "self_attn.o_proj"
        return self._linear(output, flat), (keys, values)

    def feed_forward(self, x: Tensor) -> Tensor:
        """Return what the MLP adds to `x`."""
        if self._architecture.is_gpt2:
            hidden = self._linear("mlp.c_fc", self.norm("ln_2", x))
            return self._linear("mlp.c_proj", ops.gelu(hidden, approximate=True))
        x = self.norm("post_attention_layernorm", x)
        gate, up = self._linear("mlp.gate_proj", x), self._linear("mlp.up_proj", x)
        return self._linear("mlp.down_proj", _gated(gate, up))

    def norm(self, name: str, x: Tensor) -> Tensor:
        """Normalise the last axis, in float32 so that the squares cannot overflow."""
        wide = ops.cast(x, "float32")
        if self._architecture.is_gpt2:
            wide -= ops.mean(wide, -1, keepdims=True)
        mean_square = ops.mean(ops.square(wide), -1, keepdims=True)
        wide *= ops.rsqrt(mean_square + self._architecture.norm_epsilon)
        return self._add_bias(name, ops.cast(wide, x.dtype) * self._weights[f"{name}.weight"])

    def _mix(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Return each query's weighted mean of the values, as [rows, heads, time, head size]."""
        rows, heads, time, size = ops.shape(queries)
        groups = self._architecture.key_value_heads
        # The heads that share keys are stacked, so the keys and values need not be repeated.
        stacked = ops.reshape(queries * size**-0.5, (rows, groups, -1, size))
        scores = ops.cast(ops.matmul(stacked, ops.transpose(keys, (0, 1, 3, 2))), "float32")
        scores = ops.reshape(scores, (rows, groups, heads // groups, time, -1)) + mask
        shares = ops.cast(ops.softmax(scores), values.dtype)
        shares = ops.reshape(shares, (rows, groups, heads // groups * time, -1))
        return ops.reshape(ops.matmul(shares, values), (rows, heads, time, size))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        weight = self._weights[f"{name}.weight"]
        y = ops.matmul(x, weight if self._architecture.is_gpt2 else ops.transpose(weight))
        if f"{name}.lora_A.weight" in self._weights:
            down, up = (ops.transpose(self._weights[f"{name}.lora_{m}.weight"]) for m in "AB")
            y += ops.matmul(ops.matmul(x, down) * self._lora_scale, up)
        return self._add_bias(name, y)

    def _add_bias(self, name: str, x: Tensor) -> Tensor:
        bias = self._weights.get(f"{name}.bias")
        return x if bias is None else x + bias


@ops.custom_gradient
def _gated(gate: Tensor, up: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
    """Return `silu(gate) * up`, and keep only its two arguments for the backward pass."""

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        # Without the dependency, TensorFlow would reuse the forward pass's sigmoid, and keep it.
        with tf.control_dependencies([upstream]):
            share = ops.sigmoid(gate)
        d_silu = upstream * share
        return d_silu * up * (1 + gate * (1 - share)), d_silu * gate

    return gate * ops.sigmoid(gate) * up, gradient


def _rotate(x: Tensor, context: Context) -> Tensor:
    left, right = ops.split(x, 2, axis=-1)
    cos, sin = context.cos, context.sin
    return ops.concatenate([left * cos - right * sin, left * sin + right * cos], axis=-1)
