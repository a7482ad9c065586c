"""Encodes sentence pairs, and drops those that are empty or too long."""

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
OnShareDone = Callable[[float], None]
"""Receives the share of a job that is done, and may raise to cancel the job."""

_BLOCK_PAIRS = 20_000
_MAX_TOKEN_CHARACTERS = 1000
"""The assumed limit on a token's length. It bounds the work on a line that is no sentence."""


class EvalText(msgspec.Struct):
    """The text of an evaluation set, as its cache file holds it."""

    sources: list[str]
    references: list[list[str]]


class PairFilter:
    """Keeps the pairs of `text` that have 1 to `max_length` tokens on each side."""

    def __init__(self, text: SentencePairs, max_length: int, purpose: str) -> None:
        """`purpose` completes the phrase "pairs to ..." in messages, as "train on" does."""
        self.text, self._max_length, self.purpose = text, max_length, purpose
        empty, self._too_long = np.zeros(len(text), bool), np.zeros(len(text), bool)
        for side in (text.sources, text.targets):
            sizes = np.fromiter(map(len, side), np.int64, len(side))
            empty |= sizes == 0
            # A word is at least a token, so these can go before they shape the vocabulary.
            self._too_long |= sizes > max_length * _MAX_TOKEN_CHARACTERS
            for index in np.flatnonzero(sizes > 2 * max_length).tolist():
                self._too_long[index] |= len(side[index].split(maxsplit=max_length)) > max_length
        self._empty = empty

    @property
    def candidates(self) -> Indices:
        """The pairs not yet known to fail. Some fail only once they are encoded."""
        return np.flatnonzero(~(self._empty | self._too_long))

    def hashes(self, indices: Indices, seed: int, on_progress: OnShareDone) -> NDArray[np.int64]:
        """Returns the hashes of these pairs' sources, which decide the validation split."""
        blocks = _blocks(indices, on_progress)
        parts = [split.hashes(pick(self.text.sources, block), seed) for block in blocks]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    def encode(
        self, indices: Indices, vocabs: VocabPair, on_progress: OnShareDone = lambda _: None
    ) -> tuple[EncodedSentences, EncodedSentences]:
        """Encodes these pairs, and returns the sources and the targets of those that pass."""
        sources, targets = [], []
        for block in _blocks(indices, on_progress):
            source = EncodedSentences.of(vocabs.source.encode(pick(self.text.sources, block)))
            target = EncodedSentences.of(vocabs.target.encode(pick(self.text.targets, block)))
            self._empty[block] = np.minimum(source.lengths, target.lengths) == 0
            self._too_long[block] = np.maximum(source.lengths, target.lengths) > self._max_length
            passed = ~(self._empty[block] | self._too_long[block])
            sources.append(source.select(passed))
            targets.append(target.select(passed))
        return EncodedSentences.joined(sources), EncodedSentences.joined(targets)

    def passed(self, indices: Indices) -> Indices:
        """Returns those of `indices` that pass. Call it after they have been encoded."""
        return indices[~(self._empty[indices] | self._too_long[indices])]

    def eval_text(self, indices: Indices, vocabs: VocabPair) -> EvalText:
        """Returns the text of those of these pairs that pass."""
        self.encode(indices, vocabs)
        passed = self.passed(indices)
        references = [self.text.references(index) for index in passed.tolist()]
        return EvalText(pick(self.text.sources, passed), references)

    def notices(self) -> list[str]:
        """Returns the notices about reading and dropping. Call it once, after all encoding."""
        long = np.flatnonzero(self._too_long & ~self._empty)
        self.text.note_dropped(np.flatnonzero(self._empty), "with an empty side")
        self.text.note_dropped(long, f"longer than data.max_length={self._max_length} tokens")
        return self.text.notices

    def no_pairs_error(self) -> InputError:
        names = ", ".join(str(path) for _, path in self.text.files[:3])
        reason = "; ".join(self.notices()[-3:]) if len(self.text) else f"{names} is empty"
        return InputError(f"no pairs are left to {self.purpose}: {reason}")


def pick(texts: Sequence[str], indices: Indices) -> list[str]:
    return [texts[index] for index in indices.tolist()]


def _blocks(indices: Indices, on_progress: OnShareDone) -> Iterator[Indices]:
    for start in range(0, len(indices), _BLOCK_PAIRS):
        on_progress(start / len(indices))
        yield indices[start : start + _BLOCK_PAIRS]
