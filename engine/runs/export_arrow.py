"""Writes a table whose columns are Arrow arrays, such as a user's own, a column at a time.

The files are those of `export_tables`, which needs no Arrow for text, but handles each cell in
Python and is too slow for millions of rows.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gputui.engine.errors import InputError
from gputui.engine.io.records.cells import is_number
from gputui.engine.io.records.fields import are_default_names, default_name
from gputui.engine.io.records.record_file import ArrowArray
from gputui.engine.runs import export_tables
from gputui.engine.runs.export_formats import TABLE_FORMATS, choose_format

_FORMULA_MARKS = "=+-@＝＋－＠\t\r\0"
"""`export_tables.as_text` changes no cell that has none of these."""

Batches = Iterable[Sequence[ArrowArray]]


def write_table(target: Path, names: Sequence[str], batches: Batches, copied: int = 0) -> None:
    """Write a table in the format that the target's name says, holding one batch at a time.

    The first `copied` columns came from a text table, and those that had no name there get none.
    """
    suffix, compression, _ = choose_format(target, TABLE_FORMATS)
    with export_tables.open_table(target, compression) as file:
        if suffix == ".parquet":
            _write_parquet(file, names, batches)
        elif suffix in (".json", ".jsonl"):
            rows = (row for batch in batches for row in zip(*map(_values, batch), strict=True))
            export_tables.write_json(file, names, rows, as_array=suffix == ".json")
        else:
            separator = "\t" if suffix == ".tsv" else ","
            if not are_default_names(names[:copied]):  # pandas leaves its index without a name
                names = ["" if name == default_name(at) else name for at, name in enumerate(names)]
            _write_lines(file, [pa.array([name]) for name in names], separator)
            for batch in batches:
                _write_lines(file, batch, separator)


def _values(column: ArrowArray) -> list[object]:
    if column.type == pa.float32():  # by its text, or 0.1 would be 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    return list(column.to_pylist())


def _write_lines(file: IO[bytes], batch: Sequence[ArrowArray], separator: str) -> None:
    texts = [_cells(column, separator) for column in batch]
    lines = pc.binary_join_element_wise(*texts, separator, null_handling="replace")
    whole = pa.ListArray.from_arrays([0, len(lines)], lines)
    file.write(pc.binary_join(whole, "\n")[0].as_buffer())
    file.write(b"\n")


def _cells(column: ArrowArray, separator: str) -> ArrowArray:
    """Return a column as the cells of a text table, in quotes where they need them."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return column.cast(pa.string())
    try:
        texts = column.cast(pa.string())
    except pa.ArrowException:  # lists, and bytes that are no text
        encode = msgspec.json.encode
        texts = pa.array(
            [None if x is None else encode(x) for x in column.to_pylist()], pa.string()
        )
    texts = _without_formulas(texts, separator)
    special = f'"\r\n{separator}'
    if not _may_hold(texts, special):
        return texts
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, f"[{special}]"), quoted, texts)


def _without_formulas(texts: ArrowArray, separator: str) -> ArrowArray:
    """Put an apostrophe before any formula. A number such as -1, or a lone dash, is harmless."""
    if not _may_hold(texts, _FORMULA_MARKS) or _are_plain_numbers(texts):
        return texts
    # Such a column may still be mostly numbers, which are too many to look at in Python.
    harmless = pc.match_substring_regex(texts, r"^(?:-?[0-9.]*(?:[0-9][eE][-+]?[0-9]+)?)$")
    others = pc.invert(harmless.fill_null(True))
    encoded = texts.filter(others).dictionary_encode()
    safe = [
        text if text[0] in "+-" and is_number(text) else export_tables.as_text(text, separator)
        for text in encoded.dictionary.to_pylist()
    ]
    return pc.replace_with_mask(texts, others, pa.array(safe, pa.string()).take(encoded.indices))


def _may_hold(texts: ArrowArray, characters: str) -> bool:
    content = _bytes(texts)
    return any(character.encode() in content for character in characters)


def _are_plain_numbers(texts: ArrowArray) -> bool:
    """Return whether there are only digits, points, and minus signs that start a cell."""
    rest = _bytes(texts).translate(None, b"0123456789.")
    return len(rest) == int(pc.starts_with(texts, "-").true_count)


def _bytes(texts: ArrowArray) -> bytes:
    """Return all of a column's bytes, which are far quicker to search than each cell is."""
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8).tobytes()


def _write_parquet(file: IO[bytes], names: Sequence[str], batches: Batches) -> None:
    """The first batch fixes the types. A column that is empty there is taken for text."""
    rest = iter(batches)
    batch: Sequence[ArrowArray] | None = next(rest)
    types = [pa.string() if each.type == pa.null() else each.type for each in batch or ()]
    schema = pa.schema(zip(export_tables.distinct_names(names), types, strict=True))
    with pq.ParquetWriter(file, schema) as writer:
        while batch:
            writer.write_batch(pa.record_batch(list(map(_cast, batch, schema)), schema=schema))
            batch = next(rest, None)


def _cast(column: ArrowArray, field: pa.Field) -> ArrowArray:
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        raise InputError(
            f"the column '{field.name}' starts as {field.type} and goes on as {column.type}, "
            "which Parquet cannot hold: write .csv or .jsonl"
        ) from None
