"""Reads Parquet files that have a column for each coordinate, or each point as one list."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import compression
from gputui.engine.io.tables import columns
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.extra_columns import CategoryCodes, ExtraColumn, PickExtraColumns
from gputui.engine.io.tables.table import (
    NumericTable,
    Source,
    block_rows,
    float_type,
    label,
    listing,
)
from gputui.engine.text import excerpt


def read(
    source: Source, options: TableConfig, pick_extras: PickExtraColumns | None = None
) -> NumericTable:
    """Returns a table that streams the file's rows, with each list column spread over several."""
    path = source.path
    with _wrap_arrow_errors(path):
        stream = pa.OSFile(os.fsencode(source.file))
        # Without a buffer, a whole row group is read at once, however large it is.
        file = pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        fields = list(file.schema_arrow)
        names = columns.make_names(path, len(fields), [field.name for field in fields])
        extras = _extra_columns(path, file.schema_arrow, names, pick_extras) if pick_extras else []
        chosen, notices = _choose(source, file.schema_arrow, names, options, extras)
        categories = {each.column: CategoryCodes() for each in extras if each.as_text}
        keys = [fields[i].name for i in chosen]
        _check_size(source, file.metadata, len(keys))
        first = next(file.iter_batches(1, columns=keys), None)
        if first is None:
            raise InputError(f"{path} has no rows")
        widths = [_width(path, names[i], first[fields[i].name]) for i in chosen]
    columns.check_count(path, sum(widths))
    _check_size(source, file.metadata, sum(widths))
    flat_names = tuple(
        f"{names[i]}[{place + 1}]" if _is_list(fields[i].type) else names[i]
        for i, width in zip(chosen, widths, strict=True)
        for place in range(width)
    )

    def blocks() -> Iterator[tuple[NDArray[Any], float]]:
        rows = 0
        with stream, _wrap_arrow_errors(path):
            for batch in file.iter_batches(block_rows(len(flat_names)), columns=keys):
                parts = [
                    categories[i].encode(batch[key].cast(pa.string()))[:, None]
                    if i in categories
                    else _numbers(path, names[i], batch[key], width, rows)
                    for i, key, width in zip(chosen, keys, widths, strict=True)
                ]
                rows += len(batch)
                yield np.hstack(parts), rows / max(file.metadata.num_rows, rows, 1)

    dtype = np.result_type(
        *{
            np.float64 if i in categories else _float_type(_element_type(fields[i].type))
            for i in chosen
        }
    )
    cells = {sum(widths[: chosen.index(i)]): codes.cells for i, codes in categories.items()}
    return NumericTable(path, flat_names, dtype, blocks(), notices, categories=cells)


@contextlib.contextmanager
def _wrap_arrow_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged or cut short: {excerpt(str(error), 80)}") from None


def _check_size(source: Source, metadata: Any, width: int) -> None:
    """Refuses a file whose footer declares too much data. A value counts as at least one byte.

    The footer also has sizes for each column, but pyarrow aborts the process if that part is
    damaged.
    """
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    unpacked = sum(max(group.num_rows * width, group.total_byte_size) for group in groups)
    compressed_bytes = source.file.stat().st_size
    compression.check_expansion(source.path, compressed_bytes, unpacked, "save it as .npy or CSV")


def _extra_columns(
    path: Path, fields: Any, names: list[str], pick_extras: PickExtraColumns
) -> list[ExtraColumn]:
    index = _pandas_index(fields)
    data_columns = [i for i, field in enumerate(fields) if field.name not in index]
    scalar = [i for i in data_columns if not pa.types.is_nested(fields[i].type)]
    text = [i for i in scalar if fields[i].type == pa.bool_() or not _is_number(fields[i].type)]
    extras = pick_extras(names, scalar, text)
    for i, _ in extras:
        if pa.types.is_nested(fields[i].type):
            kind = excerpt(str(fields[i].type))
            raise InputError(f"{path}, {label(names[i])} holds {kind}, not one value in each row")
    return extras


def _choose(
    source: Source, fields: Any, names: list[str], options: TableConfig, extras: list[ExtraColumn]
) -> tuple[list[int], list[str]]:
    """Returns the columns to read, and notices of those left out.

    Lists of floats are whole points, so the numbers beside them are taken for ids or labels.
    """
    index = _pandas_index(fields)
    data_columns = [i for i, field in enumerate(fields) if field.name not in index]
    numeric = [i for i in data_columns if _is_number(_element_type(fields[i].type))]
    lists = [i for i in numeric if _is_list(fields[i].type)]
    embeddings = [i for i in lists if pa.types.is_floating(_element_type(fields[i].type))]
    default = embeddings or numeric
    chosen = columns.choose(source.path, names, options.columns, default, [i for i, _ in extras])
    for i in chosen:
        if (
            not _is_number(_element_type(fields[i].type))
            and ExtraColumn(i, as_text=True) not in extras
        ):
            kind = excerpt(str(fields[i].type))
            raise InputError(f"{source.path}, {label(names[i])} holds {kind}, not numbers")
        if len(fields.get_all_field_indices(fields[i].name)) > 1:
            raise InputError(f"{source.path} has several columns named '{names[i]}': rename them")
    left_out = [names[i] for i in sorted(set(data_columns) - set(chosen))]
    if options.columns or not left_out:
        return chosen, []
    reason = "beside the embedding" if embeddings else "as not numbers"
    return chosen, [source.notice(f"left out {reason}: {listing(left_out)}")]


def _pandas_index(fields: Any) -> set[str]:
    index = {name for name in fields.names if name.startswith("__index_level_")}
    with contextlib.suppress(ValueError, LookupError, TypeError):
        listed = json.loads(fields.metadata[b"pandas"])["index_columns"]
        index.update(name for name in listed if isinstance(name, str))
    return index


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _element_type(kind: Any) -> Any:
    return kind.value_type if _is_list(kind) else kind


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _float_type(kind: Any) -> np.dtype[Any]:
    if pa.types.is_decimal(kind):
        return np.dtype(np.float64)
    return float_type(pa.array([], kind).to_numpy(zero_copy_only=False).dtype)


def _width(path: Path, name: str, first: Any) -> int:
    width = len(first.flatten()) if _is_list(first.type) else 1
    if width == 0:
        raise InputError(f"{path}, row 1, {label(name)}: the list is empty or missing")
    return width


def _numbers(path: Path, name: str, values: Any, width: int, rows_before: int) -> NDArray[Any]:
    """Converts a column to an array [rows, width], with NaN for a null."""
    if _is_list(values.type):
        lengths = values.value_lengths().fill_null(0).to_numpy()
        if (uneven := np.flatnonzero(lengths != width)).size:
            raise InputError(
                f"{path}, row {rows_before + uneven[0] + 1}, {label(name)}: the list has "
                f"{lengths[uneven[0]]:,} numbers, and those before it have {width:,}"
            )
        values = values.flatten()
    floats = values.cast(pa.from_numpy_dtype(_float_type(values.type)), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False)).reshape(-1, width)
