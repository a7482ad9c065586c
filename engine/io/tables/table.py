"""Defines the input and output of every table reader, and the checks common to all formats."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import sources
from gputui.engine.text import printable

BLOCK_BYTES = 8 * 2**20
HEAD_BYTES = 2**16
"""How much of a file's start is enough to recognise its format."""

MAX_MAGNITUDE = {"float32": 1e15, "float64": 1e140}
"""The largest usable values. Sums of squared distances between them cannot overflow."""

Matrix = NDArray[np.floating[Any]]


class Source(NamedTuple):
    """A table's file: the path that the user gave, and a regular file with its content."""

    path: Path
    """The path that the user gave, for messages."""
    file: Path
    """The same path, or a temporary copy of a pipe's or an archive's content."""

    def head(self) -> bytes:
        with self.file.open("rb") as file:
            return file.read(HEAD_BYTES)

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        return sources.chunks(self.file, display_path=self.path)

    def notice(self, text: str) -> str:
        """Prefixes a notice with the file's name."""
        return f"{printable(self.path.name)}: {text}"


@dataclass(frozen=True)
class NumericTable:
    """The chosen columns of a file, as a stream of blocks that can be read once."""

    path: Path
    names: tuple[str, ...]
    dtype: np.dtype[Any]
    blocks: Iterator[tuple[NDArray[Any], float]]
    """Arrays [rows, columns] of any numeric type, each with the share of the file read so far."""
    notices: list[str] = field(default_factory=list)
    """What was skipped or left out. The list is complete once the blocks have been read."""
    offset: int | None = None
    """The byte at which the matrix starts in the user's file, if it can be mapped as it is."""
    categories: dict[int, list[str]] = field(default_factory=dict)
    """For each text column, the cell that each code stands for. It grows as blocks are read."""

    def checked(self) -> Iterator[tuple[Matrix, float]]:
        """Yields the blocks as `dtype`, and refuses an unusable number or an empty table."""
        rows = 0
        for raw, done in self.blocks:
            if len(raw) == 0:
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                block = np.ascontiguousarray(raw, self.dtype)
            if not is_usable(block):
                row, column = np.argwhere(~(np.abs(block) <= MAX_MAGNITUDE[self.dtype.name]))[0]
                raise InputError(
                    f"{self.path}, row {rows + row + 1}, {label(self.names[column])}: "
                    f"{describe_bad_value(float(block[row, column]), self.dtype.name)}"
                )
            rows += len(block)
            yield block, done
        if rows == 0:
            raise InputError(f"{self.path} has no rows")


def is_usable(block: Matrix) -> bool:
    """Returns whether every value is finite and within `MAX_MAGNITUDE`."""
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


def default_name(index: int) -> str:
    return f"column {index + 1}"


def are_default_names(names: Sequence[str]) -> bool:
    return all(name.startswith("column ") and name[7:].isdigit() for name in names)


def label(name: str) -> str:
    """Formats a column's name for a message."""
    return name if are_default_names([name]) else f"column '{name}'"


def listing(items: Sequence[str], limit: int = 8) -> str:
    """Joins items with commas, and only counts those beyond `limit`."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
