"""Holds sentences as token ids, end to end in one array, and reads and writes their cache file.

The file holds four int64 (pairs, source tokens, target tokens, bytes in an id), the lengths of the
sources and of the targets as uint16, and then the ids of each side.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.data.vocabulary import PAD

_HEADER_BYTES = 32


class EncodedSentences:
    """The token ids of the sources, or of the targets, of some pairs."""

    def __init__(self, ids: NDArray[np.integer[Any]], lengths: NDArray[np.integer[Any]]) -> None:
        self.ids = ids
        self.lengths = lengths.astype(np.int32)

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> "EncodedSentences":
        lengths = np.fromiter(map(len, sentences), np.int32, len(sentences))
        return cls(np.fromiter(chain.from_iterable(sentences), np.uint32, lengths.sum()), lengths)

    @classmethod
    def joined(cls, parts: Sequence["EncodedSentences"]) -> "EncodedSentences":
        parts = parts or [cls.of([])]
        ids = np.concatenate([part.ids for part in parts])
        return cls(ids, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, mask: NDArray[np.bool_]) -> "EncodedSentences":
        return EncodedSentences(self.ids[np.repeat(mask, self.lengths)], self.lengths[mask])

    def take(self, indices: NDArray[np.intp]) -> "EncodedSentences":
        lengths = self.lengths[indices]
        shifts = self._starts[indices] - (np.cumsum(lengths) - lengths)
        return EncodedSentences(
            self.ids[np.arange(lengths.sum()) + np.repeat(shifts, lengths)], lengths
        )

    def lists(self) -> list[list[int]]:
        return [part.tolist() for part in np.split(self.ids, self._starts[1:])]

    def padded(self, rows: int, width: int) -> NDArray[np.int64]:
        """Returns [rows, width] ids: a sentence in each of the first rows, and PAD elsewhere."""
        table = np.full((rows, width), PAD, np.int64)
        table[: len(self)][np.arange(width) < self.lengths[:, None]] = self.ids
        return table

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths


def dump(source: EncodedSentences, target: EncodedSentences) -> Iterator[bytes]:
    """Yields the bytes of the cache file."""
    width = 2 if max(source.ids.max(initial=0), target.ids.max(initial=0)) < 2**16 else 4
    yield np.array([len(source), len(source.ids), len(target.ids), width], "<i8").tobytes()
    for side in (source, target):
        yield side.lengths.astype("<u2").tobytes()
    for side in (source, target):
        for start in range(0, len(side.ids), 2**22):
            yield side.ids[start : start + 2**22].astype(f"<u{width}").tobytes()


def load(path: Path) -> tuple[EncodedSentences, EncodedSentences]:
    """Returns the source and the target, with their ids memory-mapped."""
    mapped = np.asarray(np.memmap(path, np.uint8, "r"))
    pairs, source_tokens, _, width = mapped[:_HEADER_BYTES].view("<i8").tolist()
    lengths = mapped[_HEADER_BYTES : _HEADER_BYTES + 4 * pairs].view("<u2")
    ids = mapped[_HEADER_BYTES + 4 * pairs :].view(f"<u{width}")
    return (
        EncodedSentences(ids[:source_tokens], lengths[:pairs]),
        EncodedSentences(ids[source_tokens:], lengths[pairs:]),
    )
