"""Holding pairs out for validation, so that no source is on both sides.

A pair is held out if the hash of its source is under a cutoff. The run stores the cutoff, so a
pair stays on its side whatever is later added to the files, removed or reordered.
"""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_USUAL_SHARE = 0.1
_USUAL_PAIRS = 1000


def usual_fraction(pairs: int) -> float:
    return min(_USUAL_SHARE, _USUAL_PAIRS / max(pairs, 1))


def hashes(sources: Iterable[str], seed: int) -> NDArray[np.int64]:
    """Not negative, and equal for sources that differ only in case, spacing or Unicode form."""
    keyed = hashlib.blake2b(digest_size=8, salt=seed.to_bytes(8, "little"))
    digests = bytearray()
    for source in sources:
        digest = keyed.copy()
        digest.update(" ".join(unicodedata.normalize("NFKC", source).casefold().split()).encode())
        digests += digest.digest()
    return np.array(np.frombuffer(digests, "<u8") >> 1, np.int64)


def cutoff(hashed: NDArray[np.int64], fraction: float, before: int = 0) -> int:
    """The one that holds out nearest to `fraction`, and leaves neither side empty; or else 0.

    The cutoff from `before` stays, unless it would leave a side empty.
    """
    if len(hashed) and hashed.min() < before <= hashed.max():
        return before
    values, counts = np.unique(hashed, return_counts=True)
    if len(values) < 2:
        return 0
    held = np.cumsum(counts[:-1])
    return int(values[1 + np.abs(held - fraction * len(hashed)).argmin()])
