"""`TokenBatch`: what the decoder is given in a step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class TokenBatch(NamedTuple):
    """Rows of `train.seq_length` tokens, each of which holds one or more examples and padding."""

    inputs: NDArray[np.int64]
    """[rows, time]: token ids."""
    targets: NDArray[np.int64]
    """[rows, time]: the token that follows each input in its example."""
    weights: NDArray[np.float32]
    """[rows, time]: 1 where the target is trained on, and 0 for prompts and padding."""
    positions: NDArray[np.int64]
    """[rows, time]: each input's place in its example. Padding has 0."""
    shared: NDArray[np.int64]
    """[rows]: how many of the row's first tokens belong to all of its examples. Each example after
    the first starts at this position, and sees only those tokens and its own."""
    tokens_per_byte: NDArray[np.float32]
    """[rows]: the trained tokens over the bytes of their text, which turns the loss into bits a
    byte. It is the ratio of the batch in training, and that of the whole set in scoring."""
