"""The built-in models. `Translator` says what those for translation do.

A language model is called with bytes [rows, time] and a list of carried state, and returns logits
[rows, time, 256] and the state to carry on. `state_shapes` gives one row's state, and zeros
are the state at the start of a text. `features` gives a vector for each byte: a text's is
the last of them where the model `SUMS_UP_IN_ITS_STATE`, and otherwise their mean.

Every layer is named, so that weights have stable names.
"""

import keras

from gputui.engine.config.schema import Config
from gputui.engine.training.models.attention_rnn import AttentionRNN
from gputui.engine.training.models.encoder_decoder import EncoderDecoder
from gputui.engine.training.models.recurrent import Recurrent
from gputui.engine.training.models.transformer import Transformer
from gputui.engine.training.models.translator import Translator

BYTES = 256

_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def build(config: Config) -> keras.Layer:
    """A language model."""
    begin(config)
    if config.model.name == "transformer":
        return Transformer(config.model, BYTES)
    # XLA cannot compile cuDNN's kernels.
    return Recurrent(config.model, BYTES, use_cudnn=not config.train.compile)


def build_translator(config: Config, sizes: tuple[int, int]) -> Translator:
    """`sizes` are those of the source's and the target's vocabulary."""
    begin(config)
    if config.model.name == "transformer":
        return EncoderDecoder(config.model, sizes)
    return AttentionRNN(config.model, sizes, use_cudnn=not config.train.compile)


def begin(config: Config) -> None:
    """Make the next model's first weights depend on the seed alone."""
    keras.utils.set_random_seed(config.seed)
    keras.config.set_dtype_policy(_POLICIES[config.train.precision])
