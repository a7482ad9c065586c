"""A translation run's defaults."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.training import sizing
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.sizing import Card


class _Lengths(Protocol):
    @property
    def shortest(self) -> float: ...
    @property
    def longest(self) -> float: ...
    @property
    def slack(self) -> int: ...


class Facts(Protocol):
    """What preparing the pairs found and decided."""

    @property
    def fraction(self) -> float: ...
    @property
    def joint(self) -> bool: ...
    @property
    def pairs(self) -> int: ...
    @property
    def target_tokens(self) -> int: ...
    @property
    def target_size(self) -> int: ...
    @property
    def lengths(self) -> _Lengths: ...
    def updates(self, config: TranslationConfig) -> int: ...


class _Tier(NamedTuple):
    up_to: float
    """Target tokens in the corpus."""
    recurrent_width: int
    transformer_width: int
    transformer_layers: int
    batch_tokens: int
    dropout: float
    epochs: int


_CPU_TIERS = (
    _Tier(3e5, 96, 96, 2, 600, 0.1, 12),
    _Tier(math.inf, 256, 160, 2, 1200, 0.1, 4),
)
_GPU_TIERS = (
    _Tier(3e5, 256, 256, 3, 2048, 0.2, 60),
    _Tier(1e7, 512, 384, 4, 4096, 0.2, 40),
    _Tier(math.inf, 1024, 512, 6, 16384, 0.1, 20),
)
_CPU_TOKENS, _GPU_TOKENS = 2e7, 3e9
"""The most to train on."""
_CPU_ROUND, _GPU_ROUND = 1e6, 1e7


def sized_translation(chosen: Values, facts: Facts, card: Card | None) -> TranslationConfig:
    """A whole config: the user's `chosen` values, and defaults that suit them for the rest."""
    values = keys.merge(chosen, {"valid.fraction": facts.fraction, "vocab.joint": facts.joint})
    default: Callable[[str, Any], Any] = values.setdefault
    tokens = facts.target_tokens + facts.pairs  # each target has an end
    tier = next(tier for tier in (_GPU_TIERS if card else _CPU_TIERS) if tokens <= tier.up_to)

    # Whichever limit on a batch the user gives is the only one that binds.
    by_tokens = max(min(tier.batch_tokens, tokens // sizing.FEWEST_UPDATES), 128)
    batch_tokens = default("train.batch_tokens", 0 if "train.batch_size" in values else by_tokens)
    rows = default(
        "train.batch_size", min(max(batch_tokens // 2, 1), 2**16) if batch_tokens else 64
    )

    # In the few epochs that a CPU affords, the RNN learns far more. A GPU would idle through it.
    name = default("model.name", "transformer" if card else "gru")
    if name not in ModelConfig.BUILT_IN:  # whose attention is not known
        default("beam.replace_unknown", False)
    transformer = name == "transformer"
    width = default("model.width", tier.transformer_width if transformer else tier.recurrent_width)
    layers = default("model.layers", tier.transformer_layers if transformer else 1)
    default("model.embedding", width if card else min(width, 160))
    default("model.heads", sizing.heads(width, 64 if card else 32))
    default("model.tie", "all" if facts.joint else "output")
    default("model.dropout", tier.dropout)
    default("train.label_smoothing", 0.1)
    rule = values.get("optimizer.name")
    rate = (
        (1.3e-3 if transformer else 4e-3) * min(192 / width, 1.5) * (1.5 if rule == "muon" else 1)
    )
    default("optimizer.lr", 0.2 if rule == "sgd" else float(f"{rate:.1e}"))

    default("beam.shortest", min(facts.lengths.shortest, 1 / 3))
    default("beam.longest", min(max(facts.lengths.longest, 2.0), 100.0))
    default("beam.slack", min(facts.lengths.slack, 4096))

    if card:
        places = batch_tokens or 2 * rows * tokens / max(facts.pairs, 1)
        sizing.fit(values, card, places * (200 * layers * width + 16 * facts.target_size))
    updates = max(facts.updates(keys.build(values)), 1)
    each = tokens / updates
    sizing.pace(
        values,
        updates,
        epochs=tier.epochs,
        most_steps=int((_GPU_TOKENS if card else _CPU_TOKENS) / each),
        round_steps=(_GPU_ROUND if card else _CPU_ROUND) / each,
        warmup=2000 if card else 200,
    )
    return keys.build(values)
