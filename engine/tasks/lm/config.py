"""The config keys of a byte-level language model run, beyond those of all language models."""

from typing import Annotated

from msgspec import field

from gputui.engine.config.schema import fixed
from gputui.engine.training.config import ModelConfig
from gputui.engine.training.text_config import TextConfig


class LMModelConfig(ModelConfig, frozen=True):
    """Adds the Transformer's attention span to the `model` keys."""

    context: Annotated[
        int, fixed("transformer: how far back a layer looks", ge=1, le=2**16, sized=True)
    ] = 64


class LMConfig(TextConfig, frozen=True):
    """The config of a byte-level language model run."""

    model: LMModelConfig = field(default_factory=LMModelConfig)

    @property
    def has_small_operations(self) -> bool:
        return self.model.name == "mlstm" and self.model.width <= 384
