"""Seeded orders and choices that need no list of every frame."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.sampling import Indices, splitmix64

_LISTED = 2**20
"""Up to this many, listing a permutation once is quicker than computing it for each batch."""
_ROUNDS = 6
_BLOCK = 2**20


class LazyPermutation:
    """A permutation of range(count), of which any part can be asked for."""

    def __init__(self, count: int, seed: int, epoch: int) -> None:
        random = np.random.default_rng([seed, epoch, 1])
        self._count, self._half = count, np.uint64(((count - 1).bit_length() + 1) // 2)
        self._listed = random.permutation(count) if count <= _LISTED else None
        self._keys = random.integers(2**63, size=_ROUNDS).astype(np.uint64)

    def __call__(self, places: Indices) -> Indices:
        if self._listed is not None:
            return self._listed[places]
        # The network permutes a power of four. Going on until a value is in range keeps it 1 to 1.
        values = self._feistel(places.astype(np.uint64))
        while (beyond := np.flatnonzero(values >= self._count)).size:
            values[beyond] = self._feistel(values[beyond])
        return values.astype(np.int64)

    def _feistel(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        mask = np.uint64(2 ** int(self._half) - 1)
        left, right = values >> self._half, values & mask
        for key in self._keys:
            left, right = right, left ^ (splitmix64(right + key) & mask)
        return np.asarray((left << self._half) | right)


def hold_out(count: int, wanted: int, seed: int, cutoff: int = 0) -> tuple[Indices, int]:
    """The `wanted` indices of lowest hash, in order, and the cutoff that they are under.

    An earlier `cutoff` is kept if it can be, so rows added at the end move no other row across.
    """
    key = np.random.default_rng([seed, 0, 2]).integers(2**63).astype(np.uint64)
    held, hashes, limit = np.zeros(0, np.int64), np.zeros(0, np.int64), cutoff or 2**62
    for start in range(0, count, _BLOCK):
        indices = np.arange(start, min(start + _BLOCK, count))
        block = (splitmix64(indices.astype(np.uint64) + key) >> np.uint64(2)).astype(np.int64)
        low = block < limit
        held, hashes = np.append(held, indices[low]), np.append(hashes, block[low])
        if not cutoff and len(held) > (wanted if start + _BLOCK >= count else 2 * wanted):
            limit = int(np.partition(hashes, wanted)[wanted])
            held, hashes = held[hashes < limit], hashes[hashes < limit]
    if cutoff and not 0 < len(held) < count:
        return hold_out(count, wanted, seed)
    return held, limit
