"""Counts what the decoder holds in memory, without TensorFlow."""

import math

from msgspec.structs import replace

from gputui.engine.tasks.tokens.architecture import Architecture, Shapes
from gputui.engine.tasks.tokens.config import TokenConfig
from gputui.engine.training.footprint import Workload

DEFAULT_RANK = 16
MAX_LOGITS = 2**24
"""The loss is computed in chunks of about this many logits."""
_LARGER_MODELS = (
    "Every tower holds the whole model, unquantised. To shard or quantise a larger one, train it "
    "with a script of your own under `gputui run`"
)


def workload(config: TokenConfig, architecture: Architecture) -> Workload:
    """Count the numbers that a step holds, and list the settings with which it would hold fewer."""
    alternatives = []
    recomputed = replace(config, train=replace(config.train, recompute=True))
    if not config.train.recompute:
        alternatives.append(("train.recompute=true", _count(recomputed, architecture)))
    if config.model.base and not config.lora.rank:
        adapted = replace(recomputed, lora=replace(config.lora, rank=DEFAULT_RANK))
        settings = f"lora.rank={DEFAULT_RANK}, which trains a LoRA adapter and not all weights"
        alternatives.append((settings, _count(adapted, architecture)))
    counted = _count(config, architecture)._replace(
        alternatives=tuple(alternatives), footnote=_LARGER_MODELS
    )
    return counted._replace(last_resort="use a smaller base") if config.model.base else counted


def _count(config: TokenConfig, architecture: Architecture) -> Workload:
    weights = _size(architecture.weight_shapes())
    adapter = _size(architecture.adapter_shapes(config.lora.rank, config.lora.targets))
    time, layers = config.train.seq_length, architecture.layers
    vectors = time * _layer_vectors(config, architecture)
    attention = architecture.heads * time * time
    if config.train.recompute:
        kept = layers * time * architecture.width + vectors + attention
    else:
        kept = layers * (vectors + attention)
    # The layer that the backward pass has reached holds gradients too.
    in_progress = vectors // 2 + 2 * attention
    return Workload(
        parameters=adapter or weights,
        frozen=weights if adapter else 0,
        rows=config.train.batch_size,
        activations=kept + in_progress,
        logits=time * architecture.vocabulary,
        max_logits=MAX_LOGITS,
    )


def _layer_vectors(config: TokenConfig, architecture: Architecture) -> int:
    """Count the numbers that one layer keeps of one token, apart from its attention weights."""
    queries = architecture.heads * architecture.head_size
    # Dropout keeps its masks, and trained norms keep their inputs.
    streams = 6 + 2 * (config.model.dropout > 0) + 3 * (not config.lora.rank)
    hidden = (4 if architecture.is_gpt2 else 3) * architecture.mlp_width
    return streams * architecture.width + 4 * queries + hidden


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))
