"""Seeded shuffles and validation splits that never list every frame in memory."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices, splitmix64

_MAX_LISTED = 2**20
"""Up to this count, listing a permutation once is quicker than computing it for each batch."""
_ROUNDS = 6
_BLOCK = 2**20


class LazyPermutation:
    """A permutation of range(count). Calling it gives the values at some positions."""

    def __init__(self, count: int, seed: int, epoch: int) -> None:
        random = np.random.default_rng([seed, epoch, 1])
        self._count, self._half_bits = count, np.uint64(((count - 1).bit_length() + 1) // 2)
        self._listed = random.permutation(count) if count <= _MAX_LISTED else None
        self._keys = random.integers(2**63, size=_ROUNDS).astype(np.uint64)

    def __call__(self, positions: Indices) -> Indices:
        if self._listed is not None:
            return self._listed[positions]
        # The Feistel network permutes a power of four. Cycle walking brings each value into range.
        values = self._feistel(positions.astype(np.uint64))
        while (beyond := np.flatnonzero(values >= self._count)).size:
            values[beyond] = self._feistel(values[beyond])
        return values.astype(np.int64)

    def _feistel(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        mask = np.uint64(2 ** int(self._half_bits) - 1)
        left, right = values >> self._half_bits, values & mask
        for key in self._keys:
            left, right = right, left ^ (splitmix64(right + key) & mask)
        return np.asarray((left << self._half_bits) | right)


def split_hashes(indices: Indices, seed: int) -> Indices:
    """Returns the numbers, below 2**62, by which rows are chosen for validation."""
    key = np.random.default_rng([seed, 0, 2]).integers(2**63).astype(np.uint64)
    return (splitmix64(indices.astype(np.uint64) + key) >> np.uint64(2)).astype(np.int64)


def hold_out(count: int, size: int, seed: int, cutoff: int = 0) -> tuple[Indices, int]:
    """Returns the `size` indices with the lowest hashes, ascending, and the cutoff they are under.

    An earlier `cutoff` is kept if it can be, so rows added at the end move no other row across.
    """
    held_out, hashes, limit = np.zeros(0, np.int64), np.zeros(0, np.int64), cutoff or 2**62
    for start in range(0, count, _BLOCK):
        indices = np.arange(start, min(start + _BLOCK, count))
        block = split_hashes(indices, seed)
        low = block < limit
        held_out, hashes = np.append(held_out, indices[low]), np.append(hashes, block[low])
        if not cutoff and len(held_out) > (size if start + _BLOCK >= count else 2 * size):
            limit = int(np.partition(hashes, size)[size])
            held_out, hashes = held_out[hashes < limit], hashes[hashes < limit]
    if cutoff and not 0 < len(held_out) < count:
        return hold_out(count, size, seed)
    return held_out, limit
