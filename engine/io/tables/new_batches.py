"""Converts the batches of a table that `predict` reads: to numbers, and to cells to copy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gputui.engine.io.records import cells
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.records.record_file import ArrowArray, RecordBatch
from gputui.engine.io.tables.columns import Codes, Column
from gputui.engine.io.tables.matrix import Matrix


def for_arrow(values: NDArray[Any]) -> NDArray[Any]:
    """Returns an array in a type that Arrow can hold and write as text, a column after another."""
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.asfortranarray(values, dtype)


def slices(batches: Iterable[RecordBatch], step: int) -> Iterator[RecordBatch]:
    """Cuts batches to `step` rows, since one-hot features take far more room than their cells."""
    for batch in batches:
        for start in range(0, len(batch), step):
            part = slice(start, start + step)
            yield replace(
                batch, columns=[x[part] for x in batch.columns], numbers=batch.numbers[part]
            )


def convert(
    batch: RecordBatch, columns: Sequence[Column], chosen: Sequence[int], mark: DecimalMark | None
) -> tuple[Matrix, dict[int, list[str]]]:
    """Returns the chosen fields as numbers, and the cell that each category's code stands for."""
    parts: list[NDArray[Any]] = []
    spellings, sources = {}, list(batch.columns)
    for column, at in zip(columns, chosen, strict=True):
        # Each block has codes of its own, so that new categories cannot fill the memory.
        codes: Codes | None = column.codes and column.codes.afresh()
        if not codes and sources[at].type == pa.string():  # so that Arrow can convert the rest
            sources[at] = pc.if_else(
                pc.is_in(sources[at], pa.array(cells.MISSING_SPELLINGS)), None, sources[at]
            )
        part = replace(column, codes=codes).convert(replace(batch, columns=sources), at, mark)
        if codes:
            spellings[sum(each.shape[1] for each in parts)] = codes.cells
        parts.append(part)
    return np.hstack(parts, dtype=np.float64), spellings


def are_empty(batch: RecordBatch) -> NDArray[np.bool_]:
    """Finds a text table's rows that have no cell at all. In a lone column, that is a gap."""
    empty = np.full(len(batch), len(batch.columns) > 1)
    for column in batch.columns:
        if empty.any():
            empty &= pc.equal(column.fill_null(""), "").to_numpy(False)
    return empty


def in_order(batch: RecordBatch, header: Sequence[str]) -> Sequence[ArrowArray]:
    """Returns a shard's columns in the first shard's order. One that it lacks is empty."""
    if list(batch.names) == list(header):
        return batch.columns
    by_name = dict(zip(map(str.casefold, batch.names), batch.columns, strict=True))
    by_name |= dict(zip(batch.names, batch.columns, strict=True))
    empty = pa.nulls(len(batch))
    return [by_name.get(name, by_name.get(name.casefold(), empty)) for name in header]
