"""Tables of numbers in any of the formats that people keep them in, told by their content."""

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

_FOREIGN = {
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
    set_aside: PickExtraColumns | None = None,
) -> Iterator[NumericTable]:
    """The table in a file or pipe. `on_copy` is called now and then while one is unpacked.

    The columns that `set_aside` picks come last. Only text and Parquet tables have any.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name one file of points")
    with contextlib.ExitStack() as stack:

        def copy(chunks: Iterable[bytes]) -> Source:
            """The binary formats are read out of order, which needs a plain file."""
            draft = stack.enter_context(cache.draft(f"a copy of {path}"))
            for chunk in chunks:
                draft.write(chunk)
                on_copy()
            return Source(path, draft.flushed())

        source = Source(path, path)
        if pipes.is_piped(path):
            source = copy(_piped(path))
        head = source.head()
        if compression.is_compressed(head):
            head = next(source.chunks(), (b"", 0))[0]
            if head.startswith((arrays.NPY, b"PAR1")) or arrays.vector_type(path, head):
                source = copy(chunk for chunk, _ in source.chunks())
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            if set_aside:
                raise _no_columns(path)
            source = copy(arrays.npz_member(source, options.array))
            head = arrays.NPY
        yield _table(source, head, options, set_aside)


def _piped(path: Path) -> Iterator[bytes]:
    """A pipe's bytes. Text is checked on the way, since a line with no end would fill the disk."""
    with pipes.open_input(path) as pipe:
        block = pipe.read(BLOCK_BYTES)
        head = block[:HEAD_BYTES]
        binary = head.startswith((arrays.NPY, b"PAR1", b"PK", *_FOREIGN))
        binary = binary or compression.is_compressed(head) or bool(arrays.vector_type(path, head))
        line = 1
        while block:
            if not binary and len(block) == BLOCK_BYTES and not re.search(rb"[\r\n]", block):
                raise lines.too_long(path, line)
            yield block
            line += block.count(b"\n")
            block = pipe.read(BLOCK_BYTES)


def _table(
    source: Source, head: bytes, options: TableConfig, set_aside: PickExtraColumns | None
) -> NumericTable:
    if not head:
        raise InputError(f"{source.path} is empty")
    if set_aside and (head.startswith(arrays.NPY) or arrays.vector_type(source.path, head)):
        raise _no_columns(source.path)
    if head.startswith(arrays.NPY):
        return arrays.read_npy(source, options)
    if cell := arrays.vector_type(source.path, head):
        return arrays.read_vectors(source, cell, options)
    for magic, what in _FOREIGN.items():
        if head.startswith(magic):
            raise InputError(f"{source.path} is {what}: save it as CSV, Parquet or .npy")

    # These two load pyarrow, which is slow to import.
    if head.startswith(b"PAR1") and b"\0" in head:
        from gputui.engine.io.tables import parquet

        return parquet.read(source, options, set_aside)
    from gputui.engine.io.tables import delimited

    return delimited.read(source, options, set_aside)


def _no_columns(path: Path) -> InputError:
    return InputError(
        f"{path} holds arrays, not a table: give them as a plain .npy or .npz file, "
        "not through a pipe or compressed again"
    )
