"""Reads tables of numbers from text, NumPy, Parquet and vector files, recognised by content."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gputui.engine import pipes
from gputui.engine.errors import InputError
from gputui.engine.io import cache, compression
from gputui.engine.io.tables import arrays, lines
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.extra_columns import PickExtraColumns
from gputui.engine.io.tables.table import BLOCK_BYTES, HEAD_BYTES, NumericTable, Source

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow or Feather file",
    b"SQLite format 3": "an SQLite database",
    b"MATLAB 5.0": "a MATLAB file",
    b"\x80\x04\x95": "a pickle, which could run code",
    b"\x80\x05\x95": "a pickle, which could run code",
}


@contextlib.contextmanager
def open_table(
    path: Path,
    options: TableConfig,
    on_copy: Callable[[], None] = lambda: None,
    pick_extras: PickExtraColumns | None = None,
) -> Iterator[NumericTable]:
    """Opens the table in a file or pipe. `on_copy` is called for each chunk that is copied.

    The columns that `pick_extras` picks come last. Only text and Parquet tables can have any.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name one file of points")
    with contextlib.ExitStack() as stack:

        def copy(chunks: Iterable[bytes]) -> Source:
            """Copies to a regular file, because the binary formats are read out of order."""
            draft = stack.enter_context(cache.draft(f"a copy of {path}"))
            for chunk in chunks:
                draft.write(chunk)
                on_copy()
            return Source(path, draft.flushed())

        source = Source(path, path)
        if pipes.is_piped(path):
            source = copy(_read_pipe(path))
        head = source.head()
        if compression.is_compressed(head):
            head = next(source.chunks(), (b"", 0))[0]
            if head.startswith((arrays.NPY, b"PAR1")) or arrays.vector_type(path, head):
                source = copy(chunk for chunk, _ in source.chunks())
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            if pick_extras:
                raise _no_columns_error(path)
            source = copy(arrays.npz_member(source, options.array))
            head = arrays.NPY
        yield _read_table(source, head, options, pick_extras)


def _read_pipe(path: Path) -> Iterator[bytes]:
    """Yields a pipe's bytes. It refuses a text line that never ends, which would fill the disk."""
    with pipes.open_input(path) as pipe:
        block = pipe.read(BLOCK_BYTES)
        head = block[:HEAD_BYTES]
        binary = head.startswith((arrays.NPY, b"PAR1", b"PK", *_UNSUPPORTED))
        binary = binary or compression.is_compressed(head) or bool(arrays.vector_type(path, head))
        line = 1
        while block:
            if not binary and len(block) == BLOCK_BYTES and not re.search(rb"[\r\n]", block):
                raise lines.long_line_error(path, line)
            yield block
            line += block.count(b"\n")
            block = pipe.read(BLOCK_BYTES)


def _read_table(
    source: Source, head: bytes, options: TableConfig, pick_extras: PickExtraColumns | None
) -> NumericTable:
    if not head:
        raise InputError(f"{source.path} is empty")
    if pick_extras and (head.startswith(arrays.NPY) or arrays.vector_type(source.path, head)):
        raise _no_columns_error(source.path)
    if head.startswith(arrays.NPY):
        return arrays.read_npy(source, options)
    if dtype := arrays.vector_type(source.path, head):
        return arrays.read_vectors(source, dtype, options)
    for magic, description in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise InputError(f"{source.path} is {description}: save it as CSV, Parquet or .npy")

    # These two load pyarrow, which is slow to import.
    if head.startswith(b"PAR1") and b"\0" in head:
        from gputui.engine.io.tables import parquet

        return parquet.read(source, options, pick_extras)
    from gputui.engine.io.tables import delimited

    return delimited.read(source, options, pick_extras)


def _no_columns_error(path: Path) -> InputError:
    return InputError(
        f"{path} holds arrays, not a table: give them as a plain .npy or .npz file, "
        "not through a pipe or compressed again"
    )
