"""Hashes and samples row indices, in the same way on every machine."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def splitmix64(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: one to one, and each bit of a value stirs all of the result's."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def sample(count: int, most: int) -> Indices:
    """Every index, or `most` of them in order: always the same, one from each equal stretch."""
    if count <= most:
        return np.arange(count)
    edges = (np.arange(most + 1) * (count / most)).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], np.minimum(edges[1:], count))
