"""A language model's defaults."""

import math
from typing import NamedTuple

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.config.schema import Config
from gputui.engine.config.sizing import common
from gputui.engine.config.sizing.common import Card


class _Tier(NamedTuple):
    up_to: float
    """Bytes of corpus."""
    recurrent_width: int
    transformer_width: int
    transformer_layers: int
    batch: int
    window: int
    dropout: float
    epochs: int


_CPU_TIERS = (
    _Tier(3e5, 128, 96, 2, 32, 16, 0.1, 10),
    _Tier(3e6, 192, 128, 3, 32, 16, 0.0, 4),
    _Tier(math.inf, 256, 192, 4, 32, 32, 0.0, 2),
)
_GPU_TIERS = (
    _Tier(3e5, 256, 128, 4, 32, 64, 0.2, 40),
    _Tier(1e7, 512, 384, 6, 64, 128, 0.2, 20),
    _Tier(3e8, 1024, 512, 8, 64, 256, 0.1, 4),
    _Tier(math.inf, 2048, 768, 12, 128, 256, 0.0, 1),
)


class _Budget(NamedTuple):
    """In bytes of text."""

    training: float
    round: float
    validation: float


_CPU_BUDGET = _Budget(training=5e7, round=4e5, validation=2.5e5)
_GPU_BUDGET = _Budget(training=5e9, round=2e6, validation=4e6)
_SMALLEST_BATCH = 8
_FEWEST_UPDATES = 16


def sized(chosen: Values, corpus_size: int, card: Card | None) -> Config:
    """A whole config: the user's `chosen` values, and defaults that suit them for the rest."""
    values = keys.merge(chosen)
    default = values.setdefault
    tier = next(tier for tier in (_GPU_TIERS if card else _CPU_TIERS) if corpus_size <= tier.up_to)
    budget = _GPU_BUDGET if card else _CPU_BUDGET

    if values.get("data.valid"):
        values["valid.fraction"] = 0.0
    fraction = default("valid.fraction", min(0.1, float(f"{budget.validation / corpus_size:.1e}")))
    size = int(corpus_size * (1 - fraction))

    batch, window = tier.batch, tier.window
    while size < _FEWEST_UPDATES * batch * window and window > 16:
        window //= 2
    while size < _FEWEST_UPDATES * batch * window and batch > _SMALLEST_BATCH:
        batch //= 2

    # A recurrence is thousands of small kernels a step, which leaves a GPU mostly idle.
    transformer = default("model.name", "transformer" if card else "mlstm") == "transformer"
    if transformer and not card and size >= _FEWEST_UPDATES * batch * window * 2:
        batch, window = batch // 2, window * 2
    window = default("train.seq_length", window)
    tokens = default("train.batch_size", batch) * window
    width = default("model.width", tier.transformer_width if transformer else tier.recurrent_width)
    layers = default("model.layers", tier.transformer_layers if transformer else 1)
    default("model.heads", common.heads(width, 64 if card else 32))
    default("model.context", window)
    default("model.dropout", tier.dropout)
    default("optimizer.lr", _rate(values, width))

    if card:
        per_token = layers * (80 * width + transformer * 16 * values["model.heads"] * window)
        common.fit(values, card, tokens * per_token)
    common.pace(
        values,
        max((size - 1) // tokens, 1),
        epochs=tier.epochs,
        most_steps=int(budget.training) // tokens,
        round_steps=budget.round / tokens,
        warmup=200 if transformer else 50,
    )
    return keys.build(values)


def _rate(values: Values, width: int) -> float:
    if values.get("optimizer.name") == "sgd":
        return 0.2
    at_192 = {"mlstm": 3e-3, "lstm": 6e-3, "gru": 4e-3, "transformer": 3e-3}.get(
        values["model.name"]
    )
    return float(f"{at_192 * min(192 / width, 1.3):.1e}") if at_192 else 2e-3
