"""What every reader takes and gives, and the checks that hold for every format."""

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
"""Enough to tell a file's format by."""

LARGEST = {"float32": 1e15, "float64": 1e140}
"""Squared distances between such numbers, over the most columns, leave room to be summed."""

Matrix = NDArray[np.floating[Any]]


class Source(NamedTuple):
    path: Path
    """What the user named, for messages."""
    file: Path
    """A regular file with its content."""

    def head(self) -> bytes:
        with self.file.open("rb") as file:
            return file.read(HEAD_BYTES)

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        return sources.chunks(self.file, called=self.path)

    def notice(self, text: str) -> str:
        return f"{printable(self.path.name)}: {text}"


@dataclass(frozen=True)
class NumericTable:
    """The chosen columns of a file, to be read once."""

    path: Path
    names: tuple[str, ...]
    dtype: np.dtype[Any]
    blocks: Iterator[tuple[NDArray[Any], float]]
    """[rows, columns] of any numeric type, each with the share of the file read so far."""
    notices: list[str] = field(default_factory=list)
    """Complete once the blocks have been read."""
    offset: int | None = None
    """Where the matrix starts in the user's file, if it can be mapped as it is."""
    words: dict[int, list[str]] = field(default_factory=dict)
    """For each column read as text, the cell that each number stands for. Complete at the end."""

    def checked(self) -> Iterator[tuple[Matrix, float]]:
        """The blocks as `dtype`. There is at least one, and every number is usable."""
        rows = 0
        for raw, done in self.blocks:
            if len(raw) == 0:
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                block = np.ascontiguousarray(raw, self.dtype)
            if not usable(block):
                row, column = np.argwhere(~(np.abs(block) <= LARGEST[self.dtype.name]))[0]
                raise InputError(
                    f"{self.path}, row {rows + row + 1}, {label(self.names[column])}: "
                    f"{describe_bad_value(float(block[row, column]), self.dtype.name)}"
                )
            rows += len(block)
            yield block, done
        if rows == 0:
            raise InputError(f"{self.path} has no rows")


def usable(block: Matrix) -> bool:
    largest = LARGEST[block.dtype.name]
    return bool(-largest <= block.min() and block.max() <= largest)  # NaN fails both


def describe_bad_value(value: float, dtype: str = "float64") -> str:
    """Why a value is not usable."""
    if math.isnan(value):
        return "the value is missing (NaN); fill it in, or remove the row"
    if math.isinf(value):
        return "the value is infinite; correct it, or remove the row"
    return (
        f"{value:.3g} is so large that squared distances would overflow "
        f"(the limit for {dtype} is {LARGEST[dtype]:g})"
    )


def float_type(cell: np.dtype[Any]) -> np.dtype[Any]:
    """float32 where it holds every value of this type exactly."""
    return np.dtype(np.float32 if np.can_cast(cell, np.float32) else np.float64)


def block_rows(columns: int) -> int:
    return max(BLOCK_BYTES // (8 * columns), 1)


def slices(matrix: NDArray[Any]) -> Iterator[tuple[NDArray[Any], float]]:
    step = block_rows(matrix.shape[1])
    for start in range(0, len(matrix), step):
        yield matrix[start : start + step], min((start + step) / len(matrix), 1)


def default_name(index: int) -> str:
    return f"column {index + 1}"


def are_default_names(names: Sequence[str]) -> bool:
    return all(name.startswith("column ") and name[7:].isdigit() for name in names)


def label(name: str) -> str:
    """A column as a message names it."""
    return name if are_default_names([name]) else f"column '{name}'"


def listing(items: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
