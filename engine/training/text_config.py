"""The config keys that language models share, whether they read bytes or tokens."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import field

from gputui.engine.config.parsers import NAME, Parser, name_or_path
from gputui.engine.config.schema import DataFiles, Section, fixed, live
from gputui.engine.training.config import (
    SeqLength,
    TrainConfig,
    TrainingConfig,
    TrainingDataConfig,
)


class TextDataConfig(TrainingDataConfig, frozen=True):
    """Adds the corpus to the `data` keys."""

    train: DataFiles = ()
    field: Annotated[
        str, live("corpora: the field with each record's text, if not obvious", parser=NAME)
    ] = ""
    # A new run gets `auto`. The runs that do not store this key were all made from raw bytes.
    format: Annotated[
        Literal["auto", "bytes"],
        live("corpora: auto, the default, reads records; bytes takes files raw", sized=True),
    ] = "bytes"


class TextTrainConfig(TrainConfig, frozen=True):
    """Adds the preset and the length of a row to the `train` keys."""

    preset: Annotated[
        Literal["quick", "standard", "thorough"],
        fixed("how much time the sized defaults spend on a language model"),
    ] = "standard"
    seq_length: SeqLength = 16


def _parse_tokenizer(value: Any, base: Path) -> str | None:
    return str(value) if value in ("bytes", "bpe") else name_or_path(value, base) or None


class TokenizerConfig(Section, frozen=True):
    """The `tokenizer` keys: how text is cut into what a model reads."""

    name: Annotated[
        str,
        fixed(
            "bytes; bpe, which is learned from the corpus; a Hub name; or a tokenizer.json",
            sized=True,
            parser=Parser(_parse_tokenizer, expects="bytes, bpe, a Hub name or a file"),
        ),
    ] = "bytes"


class SampleConfig(Section, frozen=True):
    """The `sample` keys: the text that the dashboard shows."""

    length: Annotated[
        int, live("bytes or tokens in the dashboard's sample; 0 is none", ge=0, le=4096)
    ] = 320
    temperature: Annotated[float, live("its randomness; 0 takes the likeliest", ge=0)] = 0.7


class TextConfig(TrainingConfig, frozen=True):
    """The config of any language model run."""

    data: TextDataConfig = field(default_factory=TextDataConfig)
    train: TextTrainConfig = field(default_factory=TextTrainConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    sample: SampleConfig = field(default_factory=SampleConfig)

    def describe_batch(self) -> tuple[str, str]:
        shape = f"{self.train.batch_size} × {self.train.seq_length}"
        return shape, "train.batch_size or train.seq_length"
