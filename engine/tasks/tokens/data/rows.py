"""Lays tokens out in rows: examples are packed, and continuous text is cut.

A row is a list of pieces. A piece of n inputs covers n + 1 tokens, as each input has a target.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.sampling import Indices, splitmix64
from gputui.engine.tasks.tokens.data.packing import pack
from gputui.engine.tasks.tokens.data.token_set import MappedSet

Piece = tuple[int, int]
"""The place of its first token in the set, and the number of its inputs."""
RowOrder = Callable[[int], list[Piece]]
"""Gives the pieces of an epoch's first row, its second, and so on."""
Shuffle = tuple[int, int] | None
"""The seed and the epoch. Rows that are only scored have none."""


class CutRows:
    """A stretch of continuous text, in which every token but the first is a target once."""

    shared = saved_by_sharing = 0

    def __init__(self, tokens: MappedSet, start: int, stop: int, length: int) -> None:
        self.tokens, self.start, self.length = tokens, start, length
        self.inputs = max(stop - start - 1, 0)

    def __len__(self) -> int:
        return -(-self.inputs // self.length)

    def order(self, shuffle: Shuffle) -> RowOrder:
        # Each epoch cuts at other places, and the row that reaches the end goes on at the start.
        generator = np.random.default_rng(shuffle or 0)
        shift = int(generator.integers(min(self.length, self.inputs) or 1)) if shuffle else 0
        round_keys = generator.integers(2**63, size=(4, 1), dtype=np.uint64)

        def pieces(number: int) -> list[Piece]:
            row = _permuted(number, len(self), round_keys) if shuffle else number
            count = min(self.length, self.inputs - row * self.length)
            first = (row * self.length + shift) % self.inputs
            wrapped = max(first + count - self.inputs, 0)
            return [(self.start + first, count - wrapped), (self.start, wrapped)][
                : 1 + bool(wrapped)
            ]

        return pieces


class PackedRows:
    """Some of a set's examples. A long document goes on in further rows, and a long chat is cut.

    A row holds the `shared` tokens with which all examples start only once, in its first piece.
    """

    def __init__(self, tokens: MappedSet, chosen: Indices, length: int) -> None:
        self.tokens, self.chosen, self.length = tokens, chosen, length
        self.shared = min(tokens.record.shared_prefix, length - 1)
        first, end, is_text, start = (
            tokens.index[name][chosen].astype(np.int64)
            for name in ("first_trained", "trained_end", "is_text", "start")
        )
        # What follows the last trained token changes no loss, so it takes no room.
        inputs = np.maximum(end - 1, 0)
        self.unanswered = chosen[inputs == 0]
        self.out_of_reach = chosen[first > length]
        """The examples whose prompt fills a row, which leaves nothing to learn from."""
        self.cut = chosen[(inputs > length) & (first <= length) & (is_text == 0)]
        inputs = np.where(is_text, inputs, np.minimum(inputs, length) * (first <= length))
        self.used = chosen[inputs > 0]
        counts = -(-inputs // length)
        offsets = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) * length
        self._starts = np.repeat(start, counts) + offsets
        self._sizes = np.minimum(np.repeat(inputs, counts) - offsets, length)
        self.inputs = int(self._sizes.sum())

    @cached_property
    def _packed(self) -> tuple[Indices, Indices]:
        sizes, bounds = pack(self._sizes - self.shared, self.length - self.shared)
        return sizes + self.shared, bounds

    def __len__(self) -> int:
        return len(self._packed[1]) - 1

    @property
    def saved_by_sharing(self) -> int:
        """How many of the `inputs` take no room, since an earlier piece of their row has them."""
        return self.shared * (len(self._sizes) - len(self))

    def order(self, shuffle: Shuffle) -> RowOrder:
        """Pieces of one length swap places from epoch to epoch, so the rows are always as many."""
        generator = np.random.default_rng(shuffle or 0)
        sizes, bounds = self._packed
        mixed, placed = generator.permutation(len(sizes)), np.empty(len(sizes), np.int64)
        placed[_by_size(sizes)] = mixed[_by_size(self._sizes[mixed])]
        rows = generator.permutation(len(self))

        def pieces(number: int) -> list[Piece]:
            held = placed[bounds[rows[number]] : bounds[rows[number] + 1]]
            return list(zip(self._starts[held].tolist(), self._sizes[held].tolist(), strict=True))

        return pieces


Rows = CutRows | PackedRows


def split_rows(tokens: MappedSet, length: int, fraction: float) -> tuple[Rows, Rows]:
    """Return the rows to train on, and those of the share that is held out, whatever the seed."""
    record = tokens.record
    if record.is_continuous:
        end = int(record.tokens * (1 - fraction))
        return CutRows(tokens, 0, end, length), CutRows(tokens, end, record.tokens, length)
    count = min(max(round(record.examples * fraction), 1), record.examples - 1) if fraction else 0
    ranks = splitmix64(np.arange(1, record.examples + 1, dtype=np.uint64))
    is_held_out = ranks < np.partition(ranks, count)[count]
    kept, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    return PackedRows(tokens, kept, length), PackedRows(tokens, held_out, length)


def all_rows(tokens: MappedSet, length: int) -> Rows:
    return split_rows(tokens, length, 0)[0]


def refuse_empty(rows: Rows, what: str, advice: str = "") -> None:
    """Refuse rows that have no target, and say why."""
    if rows.inputs:
        return
    if isinstance(rows, PackedRows) and len(rows.out_of_reach):
        shortest = rows.tokens.index["first_trained"][rows.out_of_reach].min()
        raise InputError(
            f"{what} has no answer within a row of {rows.length:,} tokens, as its shortest "
            f"prompt has {shortest:,}: raise train.seq_length"
        )
    if isinstance(rows, PackedRows) and len(rows.unanswered):
        raise InputError(f"{what} has nothing to learn from: no example in it has an answer")
    raise InputError(f"{what} is too small: it has no two tokens. {advice or 'Add data'}")


def _by_size(sizes: Indices) -> Indices:
    """A size is from 1 to 65,536, and NumPy sorts 16-bit integers in linear time."""
    return np.argsort((sizes - 1).astype(np.uint16), kind="stable")


def _permuted(number: int, count: int, round_keys: NDArray[np.uint64]) -> int:
    """Shuffle `range(count)` by a Feistel network, as a table of billions of rows is too large."""
    bits = (count.bit_length() + 1) // 2
    mask = (1 << bits) - 1
    while True:
        left, right = number >> bits, number & mask
        for key in round_keys:
            left, right = right, left ^ (int(splitmix64(key + np.uint64(right))[0]) & mask)
        if (number := left << bits | right) < count:
            return number
