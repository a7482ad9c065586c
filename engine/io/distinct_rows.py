"""k clusters need k different points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_BYTES_AT_ONCE = 2**24


def count_distinct(
    take: Callable[[NDArray[np.intp]], NDArray[Any]],
    rows: int,
    enough: int,
    weights: NDArray[np.float64] | None = None,
) -> int:
    """How many different rows have any weight. Counting stops at `enough`, usually at once."""
    seen: set[bytes] = set()
    start, size = 0, 2 * enough
    while start < rows and len(seen) < enough:
        indices = np.arange(start, min(start + size, rows))
        piece = take(indices if weights is None else indices[weights[indices] > 0])
        row_bytes = piece.itemsize * piece.shape[1]
        seen.update(np.unique((piece + 0).view(f"V{row_bytes}")).tolist())  # + 0 makes −0.0 0.0
        start, size = start + size, min(4 * size, _MOST_BYTES_AT_ONCE // row_bytes)
    return min(len(seen), enough)


def too_few_message(distinct: int, k: int) -> str:
    points = "point" if distinct == 1 else "points"
    return f"cannot make {k:,} clusters from only {distinct:,} distinct {points}"
