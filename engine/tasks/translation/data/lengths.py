"""Estimates how long a translation can be, given the length of its source."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

_OUTLIER_SHARE = 0.0005  # at each end
_RATIO_STEPS = 64  # ratios are multiples of its inverse, so that products with them are exact
_MAX_RATIO = 100


class LengthBounds(msgspec.Struct, frozen=True):
    """Bounds on a target's length t, given its source's length s, in tokens without END.

    shortest × s ≤ t ≤ longest × s + slack holds for 99.9% of the training pairs.
    """

    shortest: float = 0.0
    longest: float = 2.0
    slack: int = 0

    @classmethod
    def of(cls, source: NDArray[np.int32], target: NDArray[np.int32]) -> "LengthBounds":
        if not len(source):
            return cls()
        outliers = int(len(source) * _OUTLIER_SHARE)
        ratios = np.sort(target / source)
        shortest = min(math.floor(ratios[outliers] * _RATIO_STEPS) / _RATIO_STEPS, _MAX_RATIO)
        # The highest ratios are those of short sources, which slack covers more cheaply.
        longest = min(
            math.ceil(ratios[len(ratios) * 99 // 100] * _RATIO_STEPS) / _RATIO_STEPS, _MAX_RATIO
        )
        excess = np.sort(target - longest * source)[-1 - outliers]
        return cls(shortest, longest, max(math.ceil(excess), 0))
