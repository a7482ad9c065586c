"""Finds repeated rows and constant columns in frames or points, for `gputui check`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import Indices, splitmix64
from gputui.engine.io.tables.table import listing, slices

MAX_ROWS = 200_000
MAX_NUMBERS = 2**24

Hashes = NDArray[np.uint64]


def max_rows(width: int) -> int:
    """Returns how many rows of this width a check may sample."""
    return min(max(MAX_NUMBERS // width, 1), MAX_ROWS)


def hashes(rows: NDArray[Any]) -> Hashes:
    """Hashes each row. Two different rows collide with a probability of 1 in 2^64."""
    matrix = rows.reshape(len(rows), -1)
    salts = splitmix64(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64))
    blocks = (block.astype(np.float64) + 0.0 for block, _ in slices(matrix))  # -0 becomes 0
    return np.concatenate(
        [splitmix64(block.view(np.uint64) + salts).sum(axis=1) for block in blocks]
    )


def first_indices(keys: Hashes) -> Indices:
    """Returns, for each key, the index at which it first appears."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def repeats(keys: Hashes) -> NDArray[np.bool_]:
    """Returns a mask of the keys that have appeared before."""
    return np.asarray(first_indices(keys) != np.arange(len(keys)))


def constant_columns(report: DataReport, matrix: NDArray[Any], names: Sequence[str]) -> None:
    """Counts the columns that hold a single value, and warns of them by name."""
    is_constant = (matrix.min(axis=0) == matrix.max(axis=0)) & (len(matrix) > 1)
    constant = [names[i] for i in np.flatnonzero(is_constant).tolist()]
    report.figures["constant_columns"] = len(constant)
    if constant:
        report.warnings.append(f"the same in every row, so of no use: {listing(constant)}")
