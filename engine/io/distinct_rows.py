"""Counts distinct rows, because k clusters need at least k different points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_BLOCK_BYTES = 2**24


def count_distinct(
    get_rows: Callable[[NDArray[np.intp]], NDArray[Any]],
    rows: int,
    limit: int,
    weights: NDArray[np.float64] | None = None,
) -> int:
    """Counts the distinct rows of nonzero weight, up to `limit`, which it usually reaches early."""
    seen: set[bytes] = set()
    start, size = 0, 2 * limit
    while start < rows and len(seen) < limit:
        indices = np.arange(start, min(start + size, rows))
        block = get_rows(indices if weights is None else indices[weights[indices] > 0])
        row_bytes = block.itemsize * block.shape[1]
        seen.update(np.unique((block + 0).view(f"V{row_bytes}")).tolist())  # + 0 makes −0.0 0.0
        start, size = start + size, min(4 * size, _MAX_BLOCK_BYTES // row_bytes)
    return min(len(seen), limit)


def too_few_message(distinct: int, k: int) -> str:
    points = "point" if distinct == 1 else "points"
    return f"cannot make {k:,} clusters from only {distinct:,} distinct {points}"
