"""The config keys of a language model on tokens, beyond those of all language models."""

from typing import Annotated, ClassVar

from msgspec import field

from gputui.engine.config.parsers import NAMES, PATH, Parser, name_or_path
from gputui.engine.config.schema import Section, fixed, live, restart
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.text_config import (
    SampleConfig,
    TextConfig,
    TextTrainConfig,
    TokenizerConfig,
)


class TokenModelConfig(ModelConfig, frozen=True):
    """Adds the pretrained model to the `model` keys."""

    base: Annotated[
        str,
        fixed(
            "the pretrained model to fine-tune: a folder, a Hub name, or NAME@REVISION",
            parser=Parser(name_or_path, expects="a folder or a Hub name"),
        ),
    ] = ""


class LoraConfig(Section, frozen=True):
    """The `lora` keys: the low-rank adapter that is trained beside a frozen base."""

    rank: Annotated[
        int, fixed("the adapter's rank; 0 trains all weights", ge=0, le=1024, sized=True)
    ] = 0
    alpha: Annotated[
        float, fixed("the adapter's output is scaled by alpha / rank", ge=0, sized=True)
    ] = 32.0
    targets: Annotated[
        tuple[str, ...],
        fixed("the linear layers to adapt, such as q_proj,v_proj; none means all", parser=NAMES),
    ] = ()

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


class TokenTokenizerConfig(TokenizerConfig, frozen=True):
    """Adds the learned vocabulary and the chat template to the `tokenizer` keys."""

    size: Annotated[
        int, fixed("bpe: the most tokens in the vocabulary", ge=260, le=2**18, sized=True)
    ] = 4096
    template: Annotated[
        str, fixed("a Jinja file to use in place of the model's chat template", parser=PATH)
    ] = ""


class TokenTrainConfig(TextTrainConfig, frozen=True):
    """Adds recomputation to the `train` keys."""

    recompute: Annotated[
        bool,
        restart("redo each layer's forward pass in the backward one, to save memory", sized=True),
    ] = False


class TokenSampleConfig(SampleConfig, frozen=True):
    """Adds the held-out prompts to the `sample` keys."""

    prompts: Annotated[
        int, live("held-out prompts that the dashboard shows answers to", ge=0, le=16)
    ] = 3


class TokenConfig(TextConfig, frozen=True):
    """The config of a run of a language model on tokens."""

    UNUSED_KEYS: ClassVar = ("model.embedding",)

    train: TokenTrainConfig = field(default_factory=TokenTrainConfig)
    model: TokenModelConfig = field(default_factory=TokenModelConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    tokenizer: TokenTokenizerConfig = field(default_factory=TokenTokenizerConfig)
    sample: TokenSampleConfig = field(default_factory=TokenSampleConfig)
