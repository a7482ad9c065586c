"""The built-in language models.

A model is called with bytes [rows, time] and a list of carried state. It returns logits [rows,
time, 256] and the state for the next step. `state_shapes` gives the shapes of one row's state,
which is all zeros at the start of a text. `features` gives a vector for each byte. The embedding of
a whole text is the last of those if `POOLS_LAST_STATE` is set, or else their mean.

Every layer is named, because the names are the keys of the weights in a checkpoint.
"""

import keras

from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.tasks.lm.models.recurrent import Recurrent
from gputui.engine.tasks.lm.models.transformer import Transformer
from gputui.engine.training.tf.runtime import prepare_keras

BYTES = 256


def build(config: LMConfig) -> keras.Layer:
    """Builds the model that `model.name` names."""
    prepare_keras(config)
    if config.model.name == "transformer":
        return Transformer(config.model, BYTES)
    # XLA cannot compile cuDNN's kernels.
    return Recurrent(config.model, BYTES, use_cudnn=not config.train.compile)
