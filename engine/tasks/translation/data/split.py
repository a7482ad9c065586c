"""Holds pairs out for validation, so that no source is in both training and validation.

A pair is held out if the hash of its source is under a cutoff. The run stores the cutoff, so a pair
stays on its side whatever is later added to the files, removed or reordered.
"""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_DEFAULT_SHARE = 0.1
_DEFAULT_MAX_PAIRS = 1000


def default_fraction(pairs: int) -> float:
    return min(_DEFAULT_SHARE, _DEFAULT_MAX_PAIRS / max(pairs, 1))


def hashes(sources: Iterable[str], seed: int) -> NDArray[np.int64]:
    """Returns hashes that are not negative, and that ignore case, spacing and Unicode form."""
    keyed = hashlib.blake2b(digest_size=8, salt=seed.to_bytes(8, "little"))
    digests = bytearray()
    for source in sources:
        digest = keyed.copy()
        digest.update(" ".join(unicodedata.normalize("NFKC", source).casefold().split()).encode())
        digests += digest.digest()
    return np.array(np.frombuffer(digests, "<u8") >> 1, np.int64)


def cutoff(hashed: NDArray[np.int64], fraction: float, previous: int = 0) -> int:
    """Returns the cutoff that holds out nearest to `fraction`, or 0 if a side would be empty.

    The `previous` cutoff is kept, unless it would leave a side empty.
    """
    if len(hashed) and hashed.min() < previous <= hashed.max():
        return previous
    values, counts = np.unique(hashed, return_counts=True)
    if len(values) < 2:
        return 0
    held_out = np.cumsum(counts[:-1])
    return int(values[1 + np.abs(held_out - fraction * len(hashed)).argmin()])
