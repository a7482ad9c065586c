"""Writes what `predict` finds: the input's columns with the answers after them, or an array."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.records.record_file import ArrowArray
from gputui.engine.io.tables.new_table import NewRows
from gputui.engine.runs import export_arrow
from gputui.engine.runs.export_files import atomic_file
from gputui.engine.runs.export_tables import distinct_names
from gputui.engine.text import listing


class Answered(NamedTuple):
    """Some rows of the input, and the columns to add. Those have a cell for each kept row."""

    rows: NewRows
    added: Sequence[tuple[str, ArrowArray]]


def write_with_input(
    target: Path, blocks: Iterable[Answered], notices: list[str]
) -> tuple[int, int]:
    """Write a table in the format that its name says, and return its rows and columns.

    An added column whose name the input has already is numbered, as `prediction.1`.
    """
    first, blocks = _peek(blocks)
    own, wanted = list(first.rows.names), [name for name, _ in first.added]
    added = distinct_names([*own, *wanted])[len(own) :]
    if renamed := [f"{a} as {b}" for a, b in zip(wanted, added, strict=True) if a != b]:
        notices.append(f"the input has columns of the same names, so wrote {listing(renamed)}")
    count = 0

    def batches() -> Iterator[list[ArrowArray]]:
        nonlocal count
        for rows, columns in blocks:
            count += rows.kept.size
            places = pa.array(np.cumsum(rows.kept) - 1, mask=~rows.kept.ravel())
            yield [*rows.cells, *(cells.take(places) for _, cells in columns)]

    copied = len(own) if first.rows.as_written else 0
    export_arrow.write_table(target, [*own, *added], batches(), copied)
    return count, len(own) + len(added)


def write_outputs(
    target: Path, blocks: Iterable[tuple[NDArray[np.bool_], NDArray[Any]]]
) -> tuple[int, int]:
    """Write an .npy file from each block's kept rows, and return its rows and numbers a row.

    A row that was left out is NaN, or -1 among whole numbers.
    """
    (kept, first), blocks = _peek(blocks)
    header = {"descr": np.lib.format.dtype_to_descr(first.dtype), "fortran_order": False}
    shape = (1, *kept.shape[1:], *first.shape[1:])
    blank = np.full(shape, -1 if first.dtype.kind == "i" else np.nan, first.dtype)
    count = 0
    with atomic_file(target) as temp, temp.open("wb") as file:
        # NumPy pads a header so that the number of rows can grow, so it is written again in place.
        np.lib.format.write_array_header_1_0(file, header | {"shape": blank.shape})
        for kept, outputs in blocks:
            if kept.shape[1:] != shape[1 : kept.ndim]:
                raise InputError(
                    "the input's files are padded to other lengths: give one at a time"
                )
            whole = np.repeat(blank, len(kept), axis=0)
            whole[kept] = outputs
            file.write(whole.tobytes())
            count += len(kept)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *blank.shape[1:])})
    return count, blank.size


def _peek(blocks: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    rest = iter(blocks)
    if (first := next(rest, None)) is None:
        raise InputError("the input has no rows")
    return first, chain([first], rest)
