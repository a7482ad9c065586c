"""Defaults sized to the corpus and the device. They are worked out once, when a run is made.

Nothing that shapes the model or its batches depends on the number of towers or on the run's
limit. So the same command on more towers, or for more steps, is the same experiment.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.config.schema import Config


@dataclass(frozen=True)
class Card:
    """The weakest of a run's GPUs."""

    memory: int | None
    capability: tuple[int, int] | None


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
_ROUNDS = 40
_SMALLEST_BATCH = 8
_FEWEST_UPDATES = 16


def sized(chosen: Values, corpus_size: int, card: Card | None) -> Config:
    """A whole config: the user's `chosen` values, and defaults that suit them for the rest."""
    values = keys.merge(chosen)

    def default(name: str, value: Any) -> Any:
        return values.setdefault(name, value)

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
    default("model.heads", _heads(width, 64 if card else 32))
    default("model.context", window)
    default("model.dropout", tier.dropout)
    default("optimizer.lr", _rate(values, width))

    if card:
        default("train.precision", _precision(card.capability))
        default("train.compile", transformer)
        needed = tokens * layers * (80 * width + transformer * 16 * values["model.heads"] * window)
        passes = math.ceil(2 * needed / (card.memory or math.inf))
        default("train.accumulate", min(max(passes, 1), values["train.batch_size"], 256))

    updates = max((size - 1) // tokens, 1)
    usual = min(tier.epochs * updates, max(int(budget.training) // tokens, 1))
    if values.get("train.steps") is None and values.get("train.epochs") is None:
        whole = usual == tier.epochs * updates
        values |= {"train.epochs": tier.epochs} if whole else {"train.steps": usual}
    steps = values.get("train.steps")
    length = default(
        "schedule.length", values["train.epochs"] * updates if steps is None else steps
    )
    constant = values.get("schedule.name") == "constant"
    default("schedule.warmup", 0 if constant else min(length // 20, 200 if transformer else 50))

    rounds_an_epoch = math.ceil(updates * tokens / max(budget.round, usual * tokens / _ROUNDS))
    default("valid.every", math.ceil(updates / rounds_an_epoch) if rounds_an_epoch > 1 else 0)
    # Without a gate, a user expects the run to reach its limit.
    default("gate.patience", 0 if values.get("gate.policy") == "off" else 5)
    return keys.build(values)


def _heads(width: int, head_size: int) -> int:
    """Rotary positions need heads of even size."""
    return next((n for n in range(width // head_size, 0, -1) if width % (2 * n) == 0), 1)


def _rate(values: Values, width: int) -> float:
    if values.get("optimizer.name") == "sgd":
        return 0.2
    at_192 = {"mlstm": 3e-3, "lstm": 6e-3, "gru": 4e-3, "transformer": 3e-3}[values["model.name"]]
    return float(f"{at_192 * min(192 / width, 1.3):.1e}")


def _precision(capability: tuple[int, int] | None) -> str:
    """Tensor cores came with 7.0, and bfloat16, which needs no loss scaling, with 8.0."""
    major = capability[0] if capability else 0
    return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
