"""Hashes and samples row indices, in the same way on every machine."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def splitmix64(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Applies SplitMix64's finaliser, a bijection in which each bit affects all the others."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def sample(count: int, limit: int) -> Indices:
    """Returns every index, or a fixed, sorted sample of `limit`, one from each equal interval."""
    if count <= limit:
        return np.arange(count)
    edges = (np.arange(limit + 1) * (count / limit)).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], np.minimum(edges[1:], count))
