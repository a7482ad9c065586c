"""Validates the arguments of `KMeans`. Arrays that are usable as they stand are not copied."""

import math
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from gputui.engine.io.scaling import unit_rows
from gputui.engine.kmeans.shards import MAX_DIMENSIONS, Vector
from gputui.engine.kmeans.towers import Array, on_host

_CHUNK_CELLS = 2**17
_GPU_CHUNK_CELLS = 2**26


def on_gpu(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def check_points(
    value: Any, *, unit_length: bool, min_dtype: Any = np.float32, name: str = "X"
) -> Array:
    """Returns `value` as a finite, C-contiguous float matrix [n, d], or raises ValueError.

    Types that float32 can hold become float32, and others float64. But float16 stands for float32
    as it is, unless `unit_length` is to scale each row to length 1. `name` is what error messages
    call the array.
    """
    if hasattr(value, "toarray"):
        raise ValueError(f"{name} is sparse, and KMeans takes dense arrays")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked cells: drop or fill them first")
    array: Array = value if on_gpu(value) or isinstance(value, np.memmap) else np.asarray(value)
    if array.dtype.kind == "O":
        try:
            array = array.astype(np.float64)
        except TypeError as error:
            raise ValueError(f"{name} must hold real numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must be a 2-D array with a row for each point, not {array.shape}")
    if array.shape[1] > MAX_DIMENSIONS:
        raise ValueError(f"{name} has {array.shape[1]:,} columns; the limit is {MAX_DIMENSIONS:,}")
    fits_float32 = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    dtype = np.result_type(np.float32 if fits_float32 else np.float64, min_dtype)

    is_half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    held_as = np.float16 if is_half and dtype == np.float32 and not unit_length else dtype
    usable_as_is = array.dtype == held_as and array.flags.c_contiguous and not unit_length
    result = array if usable_as_is else _empty_like(array, held_as)
    # Past this, the squared distance between two points could overflow, or the sum of them all.
    max_sum = min(float(np.finfo(dtype).max), float(np.finfo(np.float64).max) / len(array))
    limit = math.sqrt(max_sum / (16 * array.shape[1]))
    for rows in _chunks(array):
        chunk = array[rows]
        # No finite float16 is near the limit, and NumPy is slow to compare them.
        if not (np.isfinite(chunk).all() if is_half else _is_within(chunk, limit)):
            values = on_host(chunk).astype(np.float64)
            row, column = np.argwhere(~(np.abs(values) <= limit))[0]
            cell = values[row, column]
            too_large = f"too large to square in {dtype}; divide {name} by a constant"
            problem = too_large if math.isfinite(cell) else "not finite"
            raise ValueError(
                f"{name} has {cell} in row {rows.start + row}, column {column}: {problem}"
            )
        if unit_length:
            if not (nonzero := chunk.any(axis=1)).all():
                row = rows.start + int(nonzero.argmin())
                raise ValueError(f"row {row} of {name} is all zeros, so it has no direction")
            chunk = unit_rows(chunk)
        if not usable_as_is:
            result[rows] = chunk
    return result if on_gpu(result) else np.asarray(result)


def _is_within(chunk: Array, limit: float) -> bool:
    return -limit <= float(chunk.min()) <= float(chunk.max()) <= limit


def _empty_like(array: Array, dtype: Any) -> Array:
    """Allocates where `array` lives. A memory map may exceed RAM, so it gets a temporary file."""
    if isinstance(array, np.memmap):
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, dtype, "w+", shape=array.shape)
    return np.empty_like(array, dtype, order="C")


def _chunks(array: Array) -> Iterator[slice]:
    size = max((_GPU_CHUNK_CELLS if on_gpu(array) else _CHUNK_CELLS) // array.shape[1], 1)
    return (slice(start, start + size) for start in range(0, len(array), size))


def check_sample_weight(value: Any, count: int) -> Vector | None:
    """Returns the weights as float64 [count], or None if there are none."""
    if value is None:
        return None
    values = on_host(value).astype(np.float64)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), not {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return values


def column_names(value: Any) -> list[str] | None:
    """Returns the column names of a data frame, or None for any other array."""
    return [str(name) for name in value.columns] if hasattr(value, "columns") else None


def to_seed(random_state: Any) -> int:
    """Converts scikit-learn's `random_state` to a seed. None uses NumPy's global generator."""
    source = np.random if random_state is None else random_state
    if hasattr(source, "bytes"):
        return int.from_bytes(source.bytes(4))
    if isinstance(source, int | np.integer) and source >= 0:
        return int(source)
    raise ValueError(f"random_state must be None, a whole number or a generator, not {source!r}")
