"""The built-in translation models. `Translator` describes the methods that they share."""

from gputui.engine.tasks.translation.config import TranslationConfig
from gputui.engine.tasks.translation.models.attention_rnn import AttentionRNN
from gputui.engine.tasks.translation.models.encoder_decoder import EncoderDecoder
from gputui.engine.tasks.translation.models.translator import Translator
from gputui.engine.training.tf.runtime import prepare_keras


def build_translator(config: TranslationConfig, sizes: tuple[int, int]) -> Translator:
    """Builds the model that `model.name` names, for source and target vocabularies of `sizes`."""
    prepare_keras(config)
    if config.model.name == "transformer":
        return EncoderDecoder(config.model, sizes)
    return AttentionRNN(config.model, sizes, use_cudnn=not config.train.compile)
