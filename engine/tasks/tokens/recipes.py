"""How large a model, a batch and a run are by default, by the data's size and the device's kind."""

import math
from typing import NamedTuple


class Recipe(NamedTuple):
    """The sizes that `sizing` starts from. Lengths are in tokens."""

    row: int
    """The length of a row of continuous text."""
    longest_row: int
    """The most that a row grows to, so as to hold long examples."""
    step: int
    epochs: int
    training: float
    """The most tokens to train on."""
    round: float
    validation: float
    """The most tokens to hold out."""
    width: int = 0
    layers: int = 0
    dropout: float = 0.0


class _Tier(NamedTuple):
    up_to: float
    """The most tokens in a corpus of this tier."""
    width: int
    layers: int
    row: int
    step: int
    dropout: float
    epochs: int


_CPU_TIERS = {
    "quick": (_Tier(math.inf, 64, 2, 32, 512, 0.0, 4),),
    "standard": (
        _Tier(1e5, 96, 2, 64, 512, 0.2, 6),
        _Tier(1e6, 128, 3, 64, 1024, 0.1, 4),
        _Tier(math.inf, 192, 4, 64, 2048, 0.0, 2),
    ),
    "thorough": (
        _Tier(1e5, 128, 3, 64, 512, 0.3, 10),
        _Tier(1e6, 192, 4, 128, 1024, 0.2, 6),
        _Tier(math.inf, 256, 4, 128, 2048, 0.0, 4),
    ),
}
_GPU_TIERS = (
    _Tier(1e5, 128, 4, 64, 1024, 0.2, 12),
    _Tier(3e6, 256, 6, 128, 4096, 0.2, 8),
    _Tier(1e8, 512, 8, 512, 16384, 0.1, 4),
    _Tier(math.inf, 768, 12, 1024, 65536, 0.0, 1),
)
_CPU_TRAINING = {"quick": 1e5, "standard": 1.5e7, "thorough": 6e7}
_GPU_TRAINING = {"quick": 2e6, "standard": 2.5e9, "thorough": 1e10}
_NO_LIMIT = 1e15


def from_scratch(tokens: int, preset: str, *, on_gpu: bool) -> Recipe:
    """Return the recipe for a new model on a corpus of this many tokens."""
    quick = preset == "quick"
    tiers = (_GPU_TIERS[:1] if quick else _GPU_TIERS) if on_gpu else _CPU_TIERS[preset]
    tier = next((tier for tier in tiers if tokens <= tier.up_to), tiers[-1])
    return Recipe(
        row=tier.row,
        longest_row=2048 if on_gpu else 512,
        step=tier.step,
        epochs=tier.epochs * (2 if on_gpu and preset == "thorough" else 1),
        training=(_GPU_TRAINING if on_gpu else _CPU_TRAINING)[preset],
        round=1e6 if on_gpu else 1.5e5,
        validation=(3e5 if on_gpu else 7e4) / (8 if quick else 1),
        width=tier.width,
        layers=tier.layers,
        dropout=tier.dropout,
    )


def fine_tuning(tokens: int, preset: str, *, on_gpu: bool) -> Recipe:
    """Return the recipe for a pretrained model. Only `quick` may leave some data unseen."""
    step = 8192 if on_gpu else 1024
    # Three epochs are usual, and one is for data that gives thousands of steps anyway.
    epochs = min(max(round((3000 if on_gpu else 600) * step / tokens), 1), 3)
    return Recipe(
        row=1024 if on_gpu else 256,
        longest_row=4096 if on_gpu else 2048,
        step=step,
        epochs={"quick": 1, "standard": epochs, "thorough": epochs + 2}[preset],
        training=30 * step if preset == "quick" else _NO_LIMIT,
        round=50 * step,
        validation=(2 if preset == "quick" else 25 if on_gpu else 8) * step,
    )
