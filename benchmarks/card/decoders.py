"""The runs of the token task's decoder that are recorded, on models that are made from a seed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.run_spec import RunSpec
from gputui.engine.tasks.tokens import sizing
from gputui.engine.tasks.tokens.architecture import Architecture
from gputui.engine.tasks.tokens.base import Base
from gputui.engine.tasks.tokens.data.record import TokenData, TokenRun
from gputui.engine.training.sizing import GpuLimits

SMOLLM2 = Architecture(
    family="llama",
    vocabulary=49_152,
    width=576,
    layers=30,
    heads=9,
    key_value_heads=3,
    head_size=64,
    mlp_width=1536,
    max_positions=8192,
    rope_theta=100_000.0,
)
"""The shape of SmolLM2-135M."""
GPT2 = Architecture(
    family="gpt2",
    vocabulary=50_257,
    width=768,
    layers=12,
    heads=12,
    key_value_heads=12,
    head_size=64,
    mlp_width=3072,
    max_positions=1024,
)
_TINY = {"vocabulary": 320, "width": 32, "layers": 2, "heads": 4, "head_size": 8, "mlp_width": 64}
TINY_LLAMA = replace(SMOLLM2, **_TINY, key_value_heads=2)
TINY_GPT2 = replace(GPT2, **_TINY, key_value_heads=4)


def fine_tuning(
    text: Path, architecture: Architecture, settings: Mapping[str, Any], gpu: GpuLimits
) -> TokenRun:
    """Makes a run on `text` with that card's defaults, for a base that has no weights yet.

    A vocabulary that is learned from the text stands in for the base's own.
    """
    vocabulary = {"tokenizer.name": "bpe", "tokenizer.size": min(architecture.vocabulary, 4096)}
    values = keys.check({"data.train": text, "sample.length": 0, **vocabulary, **settings})
    base = Base(name="random", revision="", architecture=architecture, weights=(), dtype="float32")
    data = replace(TokenData.prepare(values), base=base)
    return RunSpec(sizing.size_config(values | {"model.base": base.name}, data, gpu), data)
