"""Checking the arrays that a caller hands to `KMeans`. Data that is fit already is not copied."""

import math
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from gputui.engine.io.scaling import unit_rows
from gputui.engine.kmeans.shards import MAX_DIMENSIONS, Vector
from gputui.engine.kmeans.towers import Array, on_host

_CELLS_AT_ONCE = 2**17
_GPU_CELLS_AT_ONCE = 2**26


def on_gpu(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def points(given: Any, *, unit_length: bool, at_least: Any = np.float32, name: str = "X") -> Array:
    """A finite, contiguous float matrix: float32 for float32 or smaller, and else float64."""
    if hasattr(given, "toarray"):
        raise ValueError(f"{name} is sparse, and KMeans takes dense arrays")
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked cells: drop or fill them first")
    array: Array = given if on_gpu(given) or isinstance(given, np.memmap) else np.asarray(given)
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
    narrow = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    dtype = np.result_type(np.float32 if narrow else np.float64, at_least)

    fit = array.dtype == dtype and array.flags.c_contiguous and not unit_length
    result = array if fit else _room_for(array, dtype)
    # Past this, the squared distance between two points could overflow, or the sum of them all.
    most = min(float(np.finfo(dtype).max), float(np.finfo(np.float64).max) / len(array))
    limit = math.sqrt(most / (16 * array.shape[1]))
    for rows in _pieces(array):
        piece = array[rows]
        if not -limit <= float(piece.min()) <= float(piece.max()) <= limit:
            values = on_host(piece).astype(np.float64)
            row, column = np.argwhere(~(np.abs(values) <= limit))[0]
            value = values[row, column]
            why = "too large to square" if math.isfinite(value) else "not finite"
            raise ValueError(
                f"{name} has {value} in row {rows.start + row}, column {column}: {why}"
            )
        if unit_length:
            if not (pointing := piece.any(axis=1)).all():
                row = rows.start + int(pointing.argmin())
                raise ValueError(f"row {row} of {name} is all zeros, so it has no direction")
            piece = unit_rows(piece)
        if not fit:
            result[rows] = piece
    return result if on_gpu(result) else np.asarray(result)


def _room_for(array: Array, dtype: Any) -> Array:
    """An empty array where `array` lives. What is mapped may be larger than memory."""
    if isinstance(array, np.memmap):
        with tempfile.TemporaryFile() as file:
            return np.memmap(file, dtype, "w+", shape=array.shape)
    return np.empty_like(array, dtype, order="C")


def _pieces(array: Array) -> Iterator[slice]:
    size = max((_GPU_CELLS_AT_ONCE if on_gpu(array) else _CELLS_AT_ONCE) // array.shape[1], 1)
    return (slice(start, start + size) for start in range(0, len(array), size))


def weights(given: Any, count: int) -> Vector | None:
    if given is None:
        return None
    values = on_host(given).astype(np.float64)
    values = np.full(count, values) if values.ndim == 0 else values
    if values.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), not {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return values


def column_names(given: Any) -> list[str] | None:
    """A data frame's."""
    return [str(name) for name in given.columns] if hasattr(given, "columns") else None


def seed(random_state: Any) -> int:
    """From whatever scikit-learn takes. None draws on NumPy's global stream, as it does there."""
    source = np.random if random_state is None else random_state
    if hasattr(source, "bytes"):
        return int.from_bytes(source.bytes(4))
    if isinstance(source, int | np.integer) and source >= 0:
        return int(source)
    raise ValueError(f"random_state must be None, a whole number or a generator, not {source!r}")
