"""`TokenSet`: the record of one prepared data set, and its mapped tokens.

A prepared set is one file in the cache: its tokens as uint32, an index with an entry for each
example, and the names of the user's files as JSON. A user's .bin files are mapped where they are.
"""

import json
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gputui.engine.files import text_to_path
from gputui.engine.io import cache, sources
from gputui.engine.io.cache import StoredFile

UNTRAINED = 1 << 31
"""The bit that is set in a stored token that is context only, and never a target."""

ENTRY = np.dtype(
    [
        ("start", "<i8"),
        ("line", "<i8"),
        ("file", "<i4"),
        ("length", "<i4"),
        # These count tokens from `start`. With nothing to learn, the first two are 0.
        ("first_trained", "<i4"),
        ("trained_end", "<i4"),
        ("question_start", "<i4"),
        ("question_end", "<i4"),
        ("is_text", "<i4"),  # text goes on in another row, where a chat is cut
        ("checksum", "<u4"),
    ]
)

QUANTILES = np.linspace(0, 1, 201)


class TokenSet(Struct, frozen=True, kw_only=True):
    """A run's record of a data set, as tokens."""

    files: tuple[StoredFile, ...]
    """The prepared file, or the user's own .bin files."""
    tokens: int
    trained_tokens: int
    examples: int = 0
    """The entries of the index. In continuous text, those are passages of a fixed size."""
    is_continuous: bool = False
    """Plain text or .bin files, which are cut into rows with no regard to where documents end."""
    chats: int = 0
    completions: int = 0
    fields: tuple[str, ...] = ()
    """The fields of the records that were read."""
    lengths: tuple[int, ...] = ()
    """The `QUANTILES` of the examples' lengths."""
    shared_prefix: int = 0
    """How many untrained tokens all examples start with, such as a system prompt's."""

    @property
    def is_pretokenised(self) -> bool:
        return self.files[0].in_place is not None

    def length_quantile(self, q: float) -> int:
        """Return a length in tokens that at least this share of the examples do not exceed."""
        if self.is_continuous:
            return self.tokens
        return self.lengths[int(np.searchsorted(QUANTILES, q - 1e-9))]

    def open(self, folder: Path) -> "MappedSet":
        return MappedSet(self, [cache.locate(file, folder) for file in self.files])


def map_ids(path: Path) -> NDArray[np.uint16]:
    """Map a .bin file. Those of llm.c and modded-nanogpt start with a header of 256 int32."""
    ids = np.asarray(np.memmap(path, "<u2", "r"))
    return ids[512:] if ids[:4].tobytes() == np.array([20240520, 1], "<i4").tobytes() else ids


class MappedSet:
    """The tokens and the index of a set, which are read from disk only as they are used."""

    def __init__(self, record: TokenSet, paths: list[Path]) -> None:
        self.record = record
        self._parts: list[NDArray[np.uint16] | NDArray[np.uint32]]
        if record.is_pretokenised:
            self._parts, self.index = [*map(map_ids, paths)], np.zeros(0, ENTRY)
        else:
            content = np.asarray(np.memmap(paths[0], np.uint8, "r"))
            ends = list(accumulate([4 * record.tokens, ENTRY.itemsize * record.examples]))
            tokens, index, self._names = np.split(content, ends)
            self._parts, self.index = [tokens.view("<u4")], index.view(ENTRY)
        self.part_starts = [0, *accumulate(map(len, self._parts))]

    @cached_property
    def files(self) -> list[tuple[str, str]]:
        """Each file's name, and whether an entry of it is a "line", a "row" or plain "text"."""
        if self.record.is_pretokenised:
            paths = [text_to_path(file.in_place or "") for file in self.record.files]
            return [(name, "token") for name in sources.short_names(paths)]
        return [(name, unit) for name, unit in json.loads(self._names.tobytes())]

    def read(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the ids of these tokens, and which of them are trained on."""
        first, last = (bisect_right(self.part_starts, at) - 1 for at in (start, stop - 1))
        parts = [
            self._parts[n][max(start - self.part_starts[n], 0) : stop - self.part_starts[n]]
            for n in range(first, max(first, last) + 1)
        ]
        stored = np.concatenate(parts).astype(np.int64)
        return stored & (UNTRAINED - 1), stored < UNTRAINED

    def location_of(self, example: int) -> tuple[str, int]:
        entry = self.index[example]
        return self.files[entry["file"]][0], int(entry["line"])
