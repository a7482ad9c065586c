"""The limits on a matrix of points or features, and its division into blocks of rows."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError

BLOCK_BYTES = 8 * 2**20
MAX_COLUMNS = 4096
MAX_MAGNITUDE = {"float32": 1e15, "float64": 1e140}
"""The largest usable values. Sums of squared distances between them cannot overflow."""

Matrix = NDArray[np.floating[Any]]


def check_count(path: Path, count: int) -> None:
    """Refuses too many columns."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns of numbers, and at most {MAX_COLUMNS:,} can be "
            "read; choose some with points.columns"
        )


def is_usable(block: Matrix) -> bool:
    """Returns whether every value is finite and within `MAX_MAGNITUDE`."""
    if block.dtype == np.float16:  # none is too large, and NumPy is slow to compare them
        return bool(np.isfinite(block).all())
    largest = MAX_MAGNITUDE[block.dtype.name]
    return bool(-largest <= block.min() and block.max() <= largest)  # NaN fails both


def describe_bad_value(value: float, dtype: str = "float64") -> str:
    """Says why a value is not usable, and what to do about it."""
    if math.isnan(value):
        return "the value is missing (NaN); fill it in, or remove the row"
    if math.isinf(value):
        return "the value is infinite; correct it, or remove the row"
    return (
        f"{value:.3g} is so large that squared distances would overflow "
        f"(the limit for {dtype} is {MAX_MAGNITUDE[dtype]:g})"
    )


def float_type(cell: np.dtype[Any]) -> np.dtype[Any]:
    """Returns float32 if it holds every value of the dtype `cell` exactly, or else float64."""
    return np.dtype(np.float32 if np.can_cast(cell, np.float32) else np.float64)


def block_rows(columns: int) -> int:
    """Returns how many rows of float64 fit in one block."""
    return max(BLOCK_BYTES // (8 * columns), 1)


def slices(matrix: NDArray[Any]) -> Iterator[tuple[NDArray[Any], float]]:
    """Yields a matrix in blocks, each with the share of the rows covered so far."""
    step = block_rows(matrix.shape[1])
    for start in range(0, len(matrix), step):
        yield matrix[start : start + step], min((start + step) / len(matrix), 1)
