"""Encoding pairs, and dropping those that are empty or too long."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.tasks.translation.data import split
from gputui.engine.tasks.translation.data.encoded import EncodedSentences
from gputui.engine.tasks.translation.data.sentences import SentencePairs
from gputui.engine.tasks.translation.data.vocab_pair import VocabPair

Indices = NDArray[np.intp]
Report = Callable[[float], None]
"""Hears the share of a job that is done, and may raise to end it."""

_BLOCK = 20_000
_LONGEST_TOKEN = 1000
"""Characters. It bounds the work on a line that is no sentence at all."""


class EvalText(msgspec.Struct):
    """A set to score a model on, as its file holds it."""

    sources: list[str]
    references: list[list[str]]


class PairFilter:
    """Lets through the pairs of `text` that have 1 to `limit` tokens on each side."""

    def __init__(self, text: SentencePairs, limit: int, purpose: str) -> None:
        """`purpose` completes "pairs to", in messages."""
        self.text, self._limit, self.purpose = text, limit, purpose
        empty, self._long = np.zeros(len(text), bool), np.zeros(len(text), bool)
        for side in (text.sources, text.targets):
            sizes = np.fromiter(map(len, side), np.int64, len(side))
            empty |= sizes == 0
            # A word is at least a token, so these can go before they shape the vocabulary.
            self._long |= sizes > limit * _LONGEST_TOKEN
            for index in np.flatnonzero(sizes > 2 * limit).tolist():
                self._long[index] |= len(side[index].split(maxsplit=limit)) > limit
        self._empty = empty

    @property
    def candidates(self) -> Indices:
        """Those not yet known to fail. Some fail only once they are encoded."""
        return np.flatnonzero(~(self._empty | self._long))

    def hashes(self, indices: Indices, seed: int, report: Report) -> NDArray[np.int64]:
        """Of these pairs' sources."""
        blocks = _blocks(indices, report)
        parts = [split.hashes(pick(self.text.sources, block), seed) for block in blocks]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def encode(
        self, indices: Indices, lexicon: VocabPair, report: Report = lambda _: None
    ) -> tuple[EncodedSentences, EncodedSentences]:
        """The sources and targets of those of the pairs that pass."""
        sources, targets = [], []
        for block in _blocks(indices, report):
            source = EncodedSentences.of(lexicon.source.encode(pick(self.text.sources, block)))
            target = EncodedSentences.of(lexicon.target.encode(pick(self.text.targets, block)))
            self._empty[block] = np.minimum(source.lengths, target.lengths) == 0
            self._long[block] = np.maximum(source.lengths, target.lengths) > self._limit
            passed = ~(self._empty[block] | self._long[block])
            sources.append(source.only(passed))
            targets.append(target.only(passed))
        return EncodedSentences.joined(sources), EncodedSentences.joined(targets)

    def passed(self, indices: Indices) -> Indices:
        """Those of these pairs that pass, once they have been encoded."""
        return indices[~(self._empty[indices] | self._long[indices])]

    def scored(self, indices: Indices, lexicon: VocabPair) -> EvalText:
        """Those of the pairs that pass, as text."""
        self.encode(indices, lexicon)
        passed = self.passed(indices)
        references = [self.text.references(index) for index in passed.tolist()]
        return EvalText(pick(self.text.sources, passed), references)

    def notices(self) -> list[str]:
        """All that there is to say about the text. Ask once, when every pair has been tried."""
        long = np.flatnonzero(self._long & ~self._empty)
        self.text.report(np.flatnonzero(self._empty), "with an empty side")
        self.text.report(long, f"longer than data.max_length={self._limit} tokens")
        return self.text.notices

    def nothing_left(self) -> InputError:
        names = ", ".join(str(path) for _, path in self.text.files[:3])
        why = "; ".join(self.notices()[-3:]) if len(self.text) else f"{names} is empty"
        return InputError(f"no pairs are left to {self.purpose}: {why}")


def pick(texts: Sequence[str], indices: Indices) -> list[str]:
    return [texts[index] for index in indices.tolist()]


def _blocks(indices: Indices, report: Report) -> Iterator[Indices]:
    for start in range(0, len(indices), _BLOCK):
        report(start / len(indices))
        yield indices[start : start + _BLOCK]
