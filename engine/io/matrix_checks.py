"""Findings in rows of numbers, whether they are frames or points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import Indices, splitmix64
from gputui.engine.io.tables.table import listing, slices

MOST_ROWS = 200_000
MOST_NUMBERS = 2**24

Hashes = NDArray[np.uint64]


def max_rows(width: int) -> int:
    return min(max(MOST_NUMBERS // width, 1), MOST_ROWS)


def hashes(rows: NDArray[Any]) -> Hashes:
    """One for each row. Rows that differ have the same one only by a chance of 1 in 2^64."""
    matrix = rows.reshape(len(rows), -1)
    salts = splitmix64(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64))
    blocks = (block.astype(np.float64) + 0.0 for block, _ in slices(matrix))  # -0 becomes 0
    return np.concatenate(
        [splitmix64(block.view(np.uint64) + salts).sum(axis=1) for block in blocks]
    )


def first_indices(keys: Hashes) -> Indices:
    """For each key, the index at which it first appears."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def repeats(keys: Hashes) -> NDArray[np.bool_]:
    return np.asarray(first_indices(keys) != np.arange(len(keys)))


def constant_columns(found: DataReport, matrix: NDArray[Any], names: Sequence[str]) -> None:
    same = (matrix.min(axis=0) == matrix.max(axis=0)) & (len(matrix) > 1)
    constant = [names[i] for i in np.flatnonzero(same).tolist()]
    found.figures["constant_columns"] = len(constant)
    if constant:
        found.warnings.append(f"the same in every row, so of no use: {listing(constant)}")
