"""Reads .npy and .npz files, and the .fvecs and .bvecs of nearest-neighbour benchmarks."""

import contextlib
import errno
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import compression
from gputui.engine.io.records import fields
from gputui.engine.io.source_file import Source
from gputui.engine.io.tables.config import TableConfig, find_columns
from gputui.engine.io.tables.matrix import BLOCK_BYTES, MAX_COLUMNS, check_count, float_type, slices
from gputui.engine.io.tables.stream import Block, TableStream
from gputui.engine.text import excerpt, listing

NPY = b"\x93NUMPY"
ZIP = (b"PK\x03\x04", b"PK\x05\x06")
VECTOR_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
# NumPy reads an .npy header as a Python literal, and lets the parser's errors through.
_BAD_NPY = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    MemoryError,
    SyntaxError,
    RecursionError,
    tokenize.TokenError,
)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def map_npy(source: Source) -> "np.memmap[Any, Any]":
    """Memory-maps the array in an .npy file, and never unpickles it."""
    path = source.path
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_header(source.file)
            array: np.memmap[Any, Any] = np.lib.format.open_memmap(source.file, "r")
    except _BAD_NPY as error:
        if "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded: "
                "save it with array.astype(float)"
            ) from None
        raise _damaged_error(path, error) from None
    return array


def _check_header(path: Path) -> None:
    """Refuses a negative shape or zero-size items, for which NumPy would divide by zero in C."""
    formats = np.lib.format
    with path.open("rb") as file:
        is_version_1 = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0
        shape, _, cell = read(file)
    if cell.itemsize == 0 or min(shape, default=0) < 0:
        raise ValueError(f"it claims the shape {shape}, in cells of {cell.itemsize} bytes")


def read_npy(source: Source, options: TableConfig | None) -> TableStream:
    """Reads an .npy file of one or two dimensions as a table. With no options, all of it."""
    path, array = source.path, map_npy(source)
    if array.dtype.kind not in "fiub":
        description = "records" if array.dtype.names else array.dtype.name
        raise InputError(f"{path} holds {description}, and points must be plain real numbers")
    if array.ndim not in (1, 2):
        raise InputError(f"{path} has the shape {array.shape}: reshape it to (points, columns)")
    matrix = array[:, None] if array.ndim == 1 else array
    names, chosen = _choose_columns(path, matrix.shape[1], options)
    dtype = float_type(array.dtype)
    mappable = (
        source.file == path
        and isinstance(chosen, slice)
        and array.dtype in (dtype, np.float16)
        and array.flags.c_contiguous
        and array.flags.aligned
    )
    blocks = _numbered((block[:, chosen], done) for block, done in slices(matrix))
    offset = array.offset if mappable else None
    return TableStream(names, dtype, blocks, offset=offset, is_flat=array.ndim == 1)


def npz_member(source: Source, array_name: str) -> Iterator[bytes]:
    """Yields the bytes of the .npz member that `points.array` names, or of the only one."""
    with _open_archive(source) as archive:
        name = _choose_member(source.path, archive.namelist(), array_name)
        check_member(source, archive.getinfo(name))
        with archive.open(name) as member:
            while chunk := member.read(BLOCK_BYTES):
                yield chunk


def check_member(source: Source, member: zipfile.ZipInfo) -> None:
    """Refuses a zip member that would expand too far, or that NumPy did not compress.

    `zipfile` holds a member to its declared size only under the methods that NumPy writes.
    """
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{source.path} is not compressed as NumPy does it: unpack it first")
    compressed_bytes = min(member.compress_size, source.file.stat().st_size)
    compression.check_expansion(
        source.path, compressed_bytes, member.file_size, "save it with numpy.savez"
    )


def npz_names(source: Source) -> list[str]:
    """Returns the names of the arrays in an .npz file."""
    with _open_archive(source) as archive:
        return list(_array_members(source.path, archive.namelist()))


@contextlib.contextmanager
def _open_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source.file) as archive:
            yield archive
    except _BAD_ZIP as error:
        raise _damaged_error(source.path, error) from None
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise _damaged_error(source.path, ValueError("its directory points outside it")) from None


def _damaged_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or cut short: {excerpt(str(error), 80)}")


def _array_members(path: Path, members: list[str]) -> dict[str, str]:
    arrays = {name.removesuffix(".npy"): name for name in members if name.endswith(".npy")}
    if "xl/workbook.xml" in members or "content.xml" in members:
        raise InputError(f"{path} is a spreadsheet workbook: save the sheet as CSV")
    if not arrays:
        raise InputError(f"{path} is a zip archive with no NumPy arrays: unpack it first")
    return arrays


def _choose_member(path: Path, members: list[str], array_name: str) -> str:
    arrays = _array_members(path, members)
    if array_name in arrays or (not array_name and len(arrays) == 1):
        return arrays[array_name or next(iter(arrays))]
    problem = f"no array '{excerpt(array_name)}'" if array_name else "several arrays"
    choices = listing([excerpt(name) for name in arrays])
    raise InputError(f"{path} has {problem}: set points.array to one of {choices}")


def vector_type(path: Path, head: bytes) -> str | None:
    """Returns the dtype of a vector file, where each row follows its length, or else None.

    The format has no signature, so without a known suffix the length must be seen to recur.
    """
    width = int.from_bytes(head[:4], "little")
    for suffix in path.suffixes[-2:]:
        if cell := VECTOR_TYPES.get(suffix.lower()):
            return cell
    if 0 < width <= MAX_COLUMNS:
        for cell in ("<f4", "u1"):
            stride = 4 + width * np.dtype(cell).itemsize
            if {head[at : at + 4] for at in (stride, 2 * stride)} == {head[:4]}:
                return cell
    return None


def read_vectors(source: Source, cell: str, options: TableConfig | None) -> TableStream:
    """Reads an .fvecs, .bvecs or .ivecs file, whose numbers have the dtype `cell`."""
    path, size = source.path, source.file.stat().st_size
    width = int.from_bytes(source.raw_head()[:4], "little", signed=True)
    stride = 4 + width * np.dtype(cell).itemsize
    if width < 1 or stride > size:
        raise InputError(f"{path} is damaged or cut short: row 1 claims {width:,} numbers")
    names, chosen = _choose_columns(path, width, options)
    records = np.memmap(source.file, np.uint8, "r", shape=(size // stride, stride))
    if size % stride:
        raise InputError(
            f"{path} is damaged or cut short: {size:,} bytes are not whole rows of {width:,}"
        )

    def blocks() -> Iterator[tuple[NDArray[Any], float]]:
        rows = 0
        for block, done in slices(records):
            widths = block[:, :4].view("<i4")[:, 0]
            if (uneven := np.flatnonzero(widths != width)).size:
                raise InputError(
                    f"{path}, row {rows + uneven[0] + 1} has {widths[uneven[0]]:,} numbers, "
                    f"and the rows before it have {width:,}"
                )
            rows += len(block)
            yield block[:, 4:].view(cell)[:, chosen], done

    return TableStream(names, float_type(np.dtype(cell)), _numbered(blocks()))


def _numbered(blocks: Iterator[tuple[NDArray[Any], float]]) -> Iterator[Block]:
    rows = 0
    for values, done in blocks:
        yield Block(values, range(rows + 1, rows + len(values) + 1), done)
        rows += len(values)


def _choose_columns(
    path: Path, width: int, options: TableConfig | None
) -> tuple[tuple[str, ...], slice | list[int]]:
    """Returns the chosen columns' names and index. All columns are a slice, to save a copy."""
    if options is None:
        return tuple(fields.make_names(path, width)), slice(None)
    if options.categories or options.ids:
        raise InputError(f"points.categories and points.ids are for tables, and {path} is an array")
    names = fields.make_names(path, width)
    chosen = find_columns(path, names, options.columns) or list(range(width))
    if not chosen:
        raise InputError(f"{path} has no columns of numbers")
    check_count(path, len(chosen))
    index = slice(None) if chosen == list(range(width)) else chosen
    return tuple(names[i] for i in chosen), index
