"""Moves the rows of a model's embeddings and output layer to a new vocabulary, token by token."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.data.vocabulary import SPECIAL_TOKENS, Vocabulary

_SPECIAL = len(SPECIAL_TOKENS)
"""The special tokens keep their ids, even if a user's words are spelt like them."""


def old_rows(old: Vocabulary, new: Vocabulary) -> NDArray[np.int64]:
    """Returns the old row of each new token, or -1 for a token that the old vocabulary lacks."""
    rows = {token: row for row, token in enumerate(_as_pieces(old), _SPECIAL)}
    return np.array([*range(_SPECIAL), *(rows.get(token, -1) for token in _as_pieces(new))])


def _as_pieces(vocabulary: Vocabulary) -> list[str]:
    """Spells tokens as SentencePiece does: a whole word starts with its mark for a space."""
    mark = "▁" if vocabulary.kind == "words" else ""
    return [mark + token for token in vocabulary.tokens[_SPECIAL:]]


def transfer_rows(
    arrays: Mapping[str, NDArray[Any]], source: NDArray[np.int64], target: NDArray[np.int64]
) -> dict[str, NDArray[Any]]:
    """Returns the weights and optimiser slots with their token rows moved.

    `source` and `target` come from `old_rows`. A new token starts as the mean of the old ones, so
    it takes little probability from them.
    """
    moved = dict(arrays)
    for name, array in arrays.items():
        if any(f"{side}_tokens" in name for side in ("source", "target", "output")):
            rows = source if "source_tokens" in name else target
            moved[name] = array[rows]
            moved[name][rows < 0] = array.mean(axis=0)
    return moved
