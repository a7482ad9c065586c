"""Finds the files of a table, and opens each as an array or as records."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from gputui.engine import pipes
from gputui.engine.errors import InputError
from gputui.engine.io import compression, records, source_file, sources
from gputui.engine.io.records import formats, lines
from gputui.engine.io.source_file import HEAD_BYTES, Source
from gputui.engine.io.tables import arrays
from gputui.engine.io.tables.stream import TableRequest, TableStream
from gputui.engine.text import listing

if TYPE_CHECKING:
    from gputui.engine.io.records.record_file import RecordFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".parquet", *formats.JSON_LINES_SUFFIXES),
    *(".npy", ".npz", *arrays.VECTOR_TYPES),
}


class Shards(NamedTuple):
    """The files that make up one table."""

    path: Path
    """The file, folder or glob that the user named."""
    files: list[Path]
    notices: list[str]

    def partitions(self) -> list[dict[str, str | None]]:
        """Returns the columns that each file's folders stand for, as in `year=2024/part-0`."""
        folders = (Path(name).parent.parts for name in sources.short_names(self.files))
        pairs = ([part.partition("=") for part in parts if "=" in part] for parts in folders)
        return [
            {name: None if value == _NULL_PARTITION else unquote(value) for name, _, value in each}
            for each in pairs
        ]


def find_shards(path: Path, leave_out: Collection[Path] = ()) -> Shards:
    """Expands a folder or a glob. Of several kinds of file, the shards are the largest kind."""
    found = sources.expand([path], leave_out)
    if len(found) == 1:
        return Shards(path, found, [])
    sizes: Counter[str] = Counter()
    for file in found:
        sizes[Source(file, file).suffix] += file.stat().st_size
    suffix = max(sizes, key=lambda each: (each in _TABLE_SUFFIXES, sizes[each]))
    shards, others = {}, []
    for file, name in zip(found, sources.short_names(found), strict=True):
        if Source(file, file).suffix == suffix and file.stat().st_size:
            shards[file] = name
        else:
            others.append(name)
    if not shards:
        raise InputError(f"the {suffix} files in {path} are all empty")
    notices = []
    if len(shards) > 1:
        notices.append(f"joined {len(shards):,} files: {listing([*shards.values()], 4)}")
    if others:
        notices.append(f"left out, as empty or not like the other files: {listing(others, 4)}")
    return Shards(path, list(shards), notices)


@contextlib.contextmanager
def open_file(
    path: Path, partition: dict[str, str | None], request: TableRequest, on_copy: Callable[[], None]
) -> "Iterator[TableStream | RecordFile]":
    """Opens a file or a pipe. `on_copy` is called for each chunk that has to be copied."""
    with contextlib.ExitStack() as stack:
        source = Source(path, path)
        if pipes.is_piped(path):
            source = stack.enter_context(source_file.copied(path, read_pipe(path), on_copy))
        is_zip = source.raw_head().startswith(arrays.ZIP)
        head = arrays.NPY if is_zip else source.head()
        if not head:
            raise InputError(f"{path} is empty")
        if description := formats.describe_unreadable(head):
            raise InputError(f"{path} is {description}: save it as CSV, Parquet or .npy")
        vector_type = arrays.vector_type(path, head)
        if not (head.startswith(arrays.NPY) or vector_type):
            yield stack.enter_context(
                records.open_table_records(source, request.options, on_copy, partition)
            )
            return
        if request.pick_extras:
            raise InputError(
                f"{path} holds arrays, not a table: give them as a plain .npy or .npz file, "
                "not through a pipe, in a glob or compressed again"
            )
        if is_zip:
            member = arrays.npz_member(source, request.options.array)
            source = stack.enter_context(source_file.copied(path, member, on_copy))
        source = stack.enter_context(source_file.unpacked(source, on_copy))
        options = None if request.whole_arrays else request.options
        if vector_type and not head.startswith(arrays.NPY):
            yield arrays.read_vectors(source, vector_type, options)
        else:
            yield arrays.read_npy(source, options)


def read_pipe(path: Path) -> Iterator[bytes]:
    """Yields a pipe's bytes. It refuses a text line that never ends, which would fill the disk."""
    line, is_text = 1, None
    for chunk in source_file.pipe_chunks(path):
        if is_text is None:
            is_text = not _needs_no_lines(path, chunk[:HEAD_BYTES])
        if is_text and len(chunk) > lines.MAX_TABLE_LINE and not re.search(rb"[\r\n]", chunk):
            raise lines.long_line_error(path, line, lines.MAX_TABLE_LINE)
        yield chunk
        line += chunk.count(b"\n")


def _needs_no_lines(path: Path, head: bytes) -> bool:
    return bool(
        head.startswith((arrays.NPY, b"PAR1", b"PK", b"[{"))
        or formats.describe_unreadable(head)
        or compression.is_compressed(head)
        or arrays.vector_type(path, head)
    )
