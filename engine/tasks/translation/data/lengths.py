"""How long a translation is, given its source."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

_OUTLIERS = 0.0005  # at each end
_STEP = 64  # ratios are multiples of its inverse, so that products with them are exact
_MOST = 100


class LengthBounds(msgspec.Struct, frozen=True):
    """shortest × s ≤ t ≤ longest × s + slack for 99.9% of pairs, in tokens without END."""

    shortest: float = 0.0
    longest: float = 2.0
    slack: int = 0

    @classmethod
    def of(cls, source: NDArray[np.int32], target: NDArray[np.int32]) -> "LengthBounds":
        if not len(source):
            return cls()
        spared = int(len(source) * _OUTLIERS)
        ratios = np.sort(target / source)
        shortest = min(math.floor(ratios[spared] * _STEP) / _STEP, _MOST)
        # The highest ratios are those of short sources, which slack covers more cheaply.
        longest = min(math.ceil(ratios[len(ratios) * 99 // 100] * _STEP) / _STEP, _MOST)
        excess = np.sort(target - longest * source)[-1 - spared]
        return cls(shortest, longest, max(math.ceil(excess), 0))
