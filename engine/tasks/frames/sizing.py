"""A frames run's defaults."""

import math
from typing import Protocol

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.training import sizing
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.sizing import Card

_STEPS = 3000
"""Small data gets epochs enough for about this many."""
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 200
_SHORTEST_ROUND = 300
"""In steps. After fewer, a small validation set shows more noise than gain."""
_CPU_FRAMES, _GPU_FRAMES = 2e7, 2e9
"""The most to train on."""


class Facts(Protocol):
    """What preparing the arrays found and decided."""

    @property
    def fraction(self) -> float: ...
    @property
    def kind(self) -> str: ...
    @property
    def buffer(self) -> str: ...
    @property
    def frames(self) -> int: ...
    @property
    def sequences(self) -> int: ...
    @property
    def longest(self) -> int: ...
    def updates(self, config: FramesRunConfig) -> int: ...


def sized_frames(chosen: Values, facts: Facts, card: Card | None) -> FramesRunConfig:
    """A whole config: the user's `chosen` values, and defaults that suit them for the rest."""
    decided = {"valid.fraction": facts.fraction, "frames.kind": facts.kind}
    values = keys.merge(chosen, decided | {"frames.buffer": facts.buffer})
    default, large = values.setdefault, facts.frames > 100_000
    if facts.buffer == "sequences":
        name = default("model.name", "gru")
        default("train.seq_length", max(min(facts.longest, 64), 1))
        default("train.batch_size", min(max(facts.sequences // 8, 4), 128 if card else 32))
    else:
        name = default("model.name", "mlp")
        default("train.batch_size", (1024 if card else 256) if large else 32)
    # A user's model may scale its inputs itself.
    default("frames.standardise", name in ModelConfig.BUILT_IN)
    default("model.width", (512 if large and card else 256) // (1 if name == "mlp" else 2))
    default("model.layers", 2 if name == "mlp" else 1)
    default("model.dropout", 0.2 if facts.kind == "classes" and not large else 0.0)
    default("optimizer.lr", 0.05 if values.get("optimizer.name") == "sgd" else 3e-3)
    if card:
        sizing.fit(values, card, 0)

    updates = max(facts.updates(keys.build(values)), 1)
    each = max(facts.frames, 1) / updates
    if updates < _SHORTEST_ROUND // 2:
        default(
            "valid.epochs", 1 if "valid.every" in values else math.ceil(_SHORTEST_ROUND / updates)
        )
    sizing.pace(
        values,
        updates,
        epochs=min(max(math.ceil(_STEPS / updates), _FEWEST_EPOCHS), _MOST_EPOCHS),
        most_steps=int((_GPU_FRAMES if card else _CPU_FRAMES) / each),
        round_steps=5000,
        warmup=100,
    )
    return keys.build(values)
