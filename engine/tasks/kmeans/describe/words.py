"""Finds the words that distinguish each cluster, by Dunning's log-likelihood ratio."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gputui.engine.io.records.record_file import ArrowArray
from gputui.engine.tasks.kmeans.describe.statistics import Floats, Labels, PairCounts, highest

WORDS = 10
MAX_CHARACTERS = 2000
"""How much of each text is read for words."""

_SAMPLE_CHARACTERS = 20_000_000
_SAMPLE_ROWS = 250_000
_MAX_WORD_LENGTH = 40
_MIN_RATIO = 3.84
"""The ratio that chance exceeds one time in twenty."""
_MIN_LIFT = 1.5
"""With many rows, even a word such as `the` differs beyond chance, though by little."""
_COMMON_RATE = 0.1
"""A word that more of the other rows have comes after all the rest. So no stop list is needed."""


class WordCounts:
    """Counts the rows of each cluster that have each word. Large clusters are sampled."""

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        self._sizes = sizes
        self._read = np.zeros(len(sizes), np.int64)
        self._limit = 0
        self._random = np.random.default_rng(0)
        self._codes: dict[str, int] = {}
        self._pairs = PairCounts()

    @property
    def sampled_rows(self) -> int | None:
        """The number of rows that were read, if those are only a sample."""
        return int(self._read.sum()) if 0 < self._limit < self._sizes.max() else None

    def add(self, labels: Labels, texts: ArrowArray) -> None:
        texts = pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS)
        if not self._limit:
            length = max(pc.mean(pc.utf8_length(texts)).as_py(), 1)
            self._limit = _even_limit(self._sizes, min(_SAMPLE_CHARACTERS / length, _SAMPLE_ROWS))
        chosen = self._random.random(len(labels)) * self._sizes[labels] < self._limit
        labels = labels[chosen]
        self._read += np.bincount(labels, minlength=len(self._sizes))
        rows, words = _split(texts.filter(chosen))
        encoded, known = words.dictionary_encode(), self._codes
        codes = [known.setdefault(word, len(known)) for word in encoded.dictionary.to_pylist()]
        once = np.unique(rows << 32 | np.array(codes, np.int64)[encoded.indices.to_numpy()])
        self._pairs.add(labels[once >> 32], once & (2**32 - 1))

    def result(self) -> dict[int, list[str]]:
        """Returns each cluster's words, with the most telling first."""
        clusters, codes, inside = self._pairs.result()
        rows, sizes = self._read[clusters], self._sizes[clusters]
        scaled = inside * (sizes / rows)
        others = np.maximum(self._sizes.sum() - sizes, 1)
        rate_outside = np.clip((np.bincount(codes, scaled)[codes] - scaled) / others, 0, 1)
        rows_outside = self._read.sum() - rows
        outside = rate_outside * rows_outside
        ratios = 2 * (
            _log_likelihood(inside, rows)
            + _log_likelihood(outside, rows_outside)
            - _log_likelihood(inside + outside, rows + rows_outside)
        )
        recurs = inside >= np.minimum(rows, 2)
        telling = recurs & (ratios >= _MIN_RATIO) & (inside / rows >= _MIN_LIFT * rate_outside)
        words, codes = list(self._codes), codes[telling]
        scores = np.where(rate_outside > _COMMON_RATE, -1 / np.maximum(ratios, 1), ratios)
        found = highest(clusters[telling], scores[telling], WORDS)
        return {cluster: [words[codes[at]] for at in places] for cluster, places in found.items()}


def join_texts(columns: Sequence[ArrowArray]) -> ArrowArray:
    """Makes one text of each row's cells."""
    cells = (pc.utf8_trim_whitespace(column.fill_null("")) for column in columns)
    joined = pc.binary_join_element_wise(*cells, " · ")
    return joined if len(columns) == 1 else pc.utf8_trim(joined, " ·")


def _split(texts: ArrowArray) -> tuple[NDArray[np.int64], ArrowArray]:
    """Returns each word in lower case, after the row that it is in.

    Marks count as letters, as Indic scripts need. A Chinese character is a word by itself.
    """
    texts = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(texts, "NFC")), "’", "'")
    texts = pc.replace_substring_regex(texts, r"(\p{Han})", r" \1 ")
    lists = pc.split_pattern_regex(texts, r"[^\p{L}\p{M}\p{N}_']+")
    words = pc.utf8_trim(lists.flatten(), "'_")
    lengths = pc.utf8_length(words).to_numpy()
    usable = (lengths > 0) & (lengths <= _MAX_WORD_LENGTH)
    rows = pc.list_parent_indices(lists).cast(pa.int64()).to_numpy()
    return rows[usable], words.filter(usable)


def _log_likelihood(hits: NDArray[Any], trials: NDArray[Any]) -> Floats:
    """Of `hits` in `trials`, at the rate that fits them best."""
    tiny, rate = np.finfo(float).tiny, hits / np.maximum(trials, 1)
    return np.asarray(hits * np.log(rate + tiny) + (trials - hits) * np.log(abs(1 - rate) + tiny))


def _even_limit(sizes: NDArray[np.int64], budget: float) -> int:
    """Returns the most rows that may be read of any one cluster, for `budget` rows in all."""
    ordered = np.sort(sizes)
    limits = (budget - (np.cumsum(ordered) - ordered)) / np.arange(len(sizes), 0, -1)
    over = ordered > limits
    return max(int(limits[over.argmax()]), 1) if over.any() else int(ordered[-1])
