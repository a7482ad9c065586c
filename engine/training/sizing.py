"""Defaults that every training task works out alike. Each fills in what `values` lacks."""

import math
from dataclasses import dataclass

from gputui.engine.config.keys import Values
from gputui.engine.training.config import ModelConfig

FEWEST_UPDATES = 16
"""In an epoch. Little data gets smaller batches, to have so many."""
_MOST_ROUNDS = 40


@dataclass(frozen=True)
class Card:
    """The weakest of a run's GPUs."""

    memory: int | None
    capability: tuple[int, int] | None


def heads(width: int, head_size: int) -> int:
    """Rotary positions need heads of even size."""
    most = min(width // head_size, 256)
    return next((n for n in range(most, 0, -1) if width % (2 * n) == 0), 1)


def fit(values: Values, card: Card, needed: float) -> None:
    """How to compute on this card, for a step whose activations take `needed` bytes."""
    # Tensor cores came with 7.0, and bfloat16, which needs no loss scaling, with 8.0.
    major = card.capability[0] if card.capability else 0
    precision = "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    built_in = (
        values["model.name"] in ModelConfig.BUILT_IN
    )  # a user's may not survive half precision
    values.setdefault("train.precision", precision if built_in else "float32")
    values.setdefault("train.compile", values["model.name"] == "transformer")
    passes = math.ceil(2 * needed / (card.memory or math.inf))
    values.setdefault("train.accumulate", min(max(passes, 1), values["train.batch_size"], 256))


def pace(
    values: Values, updates: int, *, epochs: int, most_steps: int, round_steps: float, warmup: int
) -> None:
    """The limit, the schedule and the rounds, for `updates` steps an epoch."""
    default = values.setdefault
    usual = min(epochs * updates, max(most_steps, 1))
    if values.get("train.steps") is None and values.get("train.epochs") is None:
        values |= {"train.epochs": epochs} if usual == epochs * updates else {"train.steps": usual}
    steps = values.get("train.steps")
    default("schedule.length", values["train.epochs"] * updates if steps is None else steps)
    schedule = values.get("schedule.name", "linear")
    if schedule in ("linear", "cosine"):
        default("schedule.warmup", min(values["schedule.length"] // 20, warmup))
    elif schedule != "constant":
        default("schedule.floor", 0.0)
        if schedule == "noam":
            default("schedule.warmup", 1 if values.get("schedule.unit") == "epoch" else warmup)

    rounds_an_epoch = math.ceil(updates / max(round_steps, usual / _MOST_ROUNDS))
    in_steps = rounds_an_epoch > 1 and "valid.epochs" not in values
    default("valid.every", math.ceil(updates / rounds_an_epoch) if in_steps else 0)
    # Without a gate, a user expects the run to reach its limit.
    default("gate.patience", 0 if values.get("gate.policy") == "off" else 5)
