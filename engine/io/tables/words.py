"""Turns a column of free text into numbers: 1 or 0 for each word of a learned vocabulary."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MAX_WORDS = 1000
"""The size of the vocabulary, which a table's columns of text share equally."""

_WORD = re.compile(r"\w+")
_MAX_WORD_LENGTH = 40


def words_of(cell: str) -> list[str]:
    """Returns the runs of letters, digits and underscores, in lower case."""
    return _WORD.findall(cell.lower())


def is_prose(cells: Sequence[str]) -> bool:
    """Tells sentences from names and addresses, most of whose words have capitals or digits."""
    plain = sum(word.islower() and word.isalpha() for cell in cells for word in cell.split())
    return plain >= 2 * len(cells) > 0


def learn_vocabulary(cells: Counter[str], size: int) -> tuple[str, ...]:
    """Returns the words that are in the most rows, given the number of rows with each cell."""
    rows: Counter[str] = Counter()
    for cell, count in cells.items():
        rows.update(dict.fromkeys(words_of(cell), count))
    # A word that only a few rows have would let a model learn those rows by heart.
    least = min(max(cells.total() // 100, 2), 5)
    common = [word for word, n in rows.items() if n >= least and len(word) <= _MAX_WORD_LENGTH]
    return tuple(sorted(sorted(common, key=lambda word: (-rows[word], word))[:size]))


def encode_words(cells: Sequence[str], vocabulary: Sequence[str]) -> NDArray[np.bool_]:
    """Returns [cells, words]: whether each cell has each word."""
    index = {word: i for i, word in enumerate(vocabulary)}
    found = np.zeros((len(cells), len(vocabulary)), bool)
    for row, cell in enumerate(cells):
        found[row, [index[word] for word in words_of(cell) if word in index]] = True
    return found
