"""Writes a table in batches, as CSV, TSV, JSON, JSON lines or Parquet, and an array as .npy."""

import bz2
import contextlib
import csv
import gzip
import lzma
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputui.engine.io.compression import zstd
from gputui.engine.runs.export_files import atomic_file
from gputui.engine.runs.export_formats import MATRIX_FORMATS, METRICS_FORMATS, choose_format

CellType = Literal["string", "bool", "int32", "int64", "float64"]
Cells = Sequence[Any] | NDArray[Any]
"""One column of a batch. A missing cell is None, or is masked in a `numpy.ma` array."""
Batch = Sequence[Cells]
"""Some rows of a table, as its columns in order."""

# A spreadsheet may split the line at another separator, so a cell can begin inside one of ours.
# CSV quotes any cell that holds a comma, and TSV does not.
_FORMULA_START = {
    separator: re.compile(
        rf'(?:\A|(?<=[{breaks}\t\r\n]))(?=[\s"\ufeff]*[=+\-@＝＋－＠])|\A(?=[\t\r])'
    )
    for separator, breaks in ((",", ";"), ("\t", ";,"))
}


class Column(NamedTuple):
    """A column's name and type. Parquet needs the type before it has seen any cell."""

    name: str
    type: CellType


def write_table(target: Path, columns: Sequence[Column], batches: Iterable[Batch]) -> None:
    """Write a table in the format that the target's name says, holding one batch at a time.

    A missing cell is empty in CSV and TSV, and null in the other formats.
    """
    suffix, compression, _ = choose_format(target, METRICS_FORMATS)
    names = [column.name for column in columns]
    with open_table(target, compression) as file:
        if suffix == ".parquet":
            _write_parquet(file, columns, batches)
        elif suffix in (".json", ".jsonl"):
            write_json(file, names, _rows(batches), as_array=suffix == ".json")
        else:
            _write_delimited(file, names, _rows(batches), "\t" if suffix == ".tsv" else ",")


@contextlib.contextmanager
def open_table(target: Path, compression: str) -> Iterator[IO[bytes]]:
    """Open a file that replaces the target once it is complete."""
    with atomic_file(target) as temp, temp.open("wb") as raw, _compress(raw, compression) as file:
        yield file


def as_text(cell: str, separator: str) -> str:
    """Put an apostrophe wherever a spreadsheet could see a formula in a cell."""
    return _FORMULA_START[separator].sub("'", cell.replace("\0", ""))


def is_npy(target: Path) -> bool:
    """Return whether the target's name asks for `write_npy`, and not for `write_table`."""
    return choose_format(target, MATRIX_FORMATS).suffix == ".npy"


def write_npy(
    target: Path, shape: tuple[int, ...], dtype: DTypeLike, blocks: Iterable[NDArray[Any]]
) -> None:
    """Write an array of this shape, whose rows come in blocks."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with atomic_file(target) as temp, temp.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(block.astype(dtype, copy=False).tobytes())


def write_matrix(target: Path, names: Sequence[str], matrix: NDArray[np.float64]) -> None:
    """Write a [rows, columns] matrix as .npy, or as a table under the names of its columns."""
    if is_npy(target):
        write_npy(target, matrix.shape, matrix.dtype, [matrix])
    else:
        blocks = np.array_split(matrix, 1 + matrix.size // 2**20)
        columns = [Column(name, "float64") for name in names]
        write_table(target, columns, (list(block.T) for block in blocks))


def _rows(batches: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        lists = [cells.tolist() if isinstance(cells, np.ndarray) else cells for cells in batch]
        yield from zip(*lists, strict=True)


def _write_delimited(
    file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]], separator: str
) -> None:
    """Write CSV or TSV."""

    def format_cell(value: object) -> object:
        if isinstance(value, str):
            return as_text(value, separator)
        return str(value).lower() if isinstance(value, bool) else value

    table = csv.writer(_NewlineEnds(file), delimiter=separator, lineterminator="\r\n")
    table.writerow(map(format_cell, names))
    table.writerows(map(format_cell, row) for row in rows)


class _NewlineEnds:
    """Turns each row's CRLF into LF. `csv` quotes a cell with a CR only if its rows end in one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row[:-2].encode() + b"\n")


def write_json(
    file: IO[bytes], names: Sequence[str], rows: Iterable[Sequence[Any]], *, as_array: bool
) -> None:
    """Write an object for each row, each on its own line. NaN and infinity become null."""
    keys, encode = distinct_names(names), msgspec.json.Encoder().encode
    objects = (encode(dict(zip(keys, row, strict=True))) for row in rows)
    if not as_array:
        for line in objects:
            file.write(line + b"\n")
        return
    file.write(b"[")
    for index, line in enumerate(objects):
        file.write((b",\n" if index else b"\n") + line)
    file.write(b"\n]\n")


def _write_parquet(file: IO[bytes], columns: Sequence[Column], batches: Iterable[Batch]) -> None:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    names = distinct_names([column.name for column in columns])
    schema = pa.schema(zip(names, (column.type for column in columns), strict=True))
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            arrays = [pa.array(*pair) for pair in zip(batch, schema.types, strict=True)]
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the repeats of a name, as `x.1`, since readers of JSON and Parquet go by name."""
    chosen: dict[str, None] = {}
    given = set(names)
    for name in names:
        candidate, repeats = name, 0
        while candidate in chosen or (repeats and candidate in given):
            repeats += 1
            candidate = f"{name}.{repeats}"
        chosen[candidate] = None
    return list(chosen)


def _compress(file: IO[bytes], compression: str) -> contextlib.AbstractContextManager[Any]:
    match compression:
        case ".gz":  # with no name in its header, which would be the temporary one
            return gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file)
        case ".bz2":
            return bz2.open(file, "wb")
        case ".xz":
            return lzma.open(file, "wb")
        case ".zst":
            return zstd.open(file, "wb")
    return contextlib.nullcontext(file)
