"""Reads a table's files into one matrix on disk, before anything is filled in or encoded."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io import cache, sources
from gputui.engine.io.cache import Draft
from gputui.engine.io.records.fields import label
from gputui.engine.io.sampling import Indices
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables import matrix
from gputui.engine.io.tables.files import Shards, open_file
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.io.tables.missing import MissingCells
from gputui.engine.io.tables.stream import Block, Features, TableRequest, TableStream
from gputui.engine.text import excerpt, listing

if TYPE_CHECKING:
    from gputui.engine.io.tables.record_columns import RecordColumns

_MAX_NOTICES = 10


@dataclass(frozen=True)
class RawTable:
    """A table as it was read. Its drafts last until `read_table` ends, and its map after that."""

    path: Path
    values: Matrix
    """[rows, columns], with a code for a category and NaN for a missing value."""
    names: tuple[str, ...]
    header: tuple[str, ...]
    """The names of all the first file's columns, whether they were read or not."""
    features: list[int]
    extras: list[int]
    """Where the features and the extra columns are in `values`. Any others proved of no use."""
    codes: dict[int, list[str]]
    """For each column of text, the cell that each code stands for."""
    kept: Indices | None
    """The rows that were not dropped, or None if none was."""
    has_missing: bool
    """Whether the features have missing cells that are to be filled."""
    files: tuple[tuple[str, int], ...]
    """The name of each file, and its number of rows."""
    notices: list[str]
    draft: Draft | None
    """What holds `values`, unless they are mapped from the user's own file."""
    offset: int
    id_names: tuple[str, ...]
    ids: Draft
    """A line of JSON for each block of rows, with a list for each column of ids."""
    text: Collection[int] = ()
    """The columns whose `codes` stand for free text, and not for categories."""

    @property
    def expected(self) -> Features:
        """What a later table needs, to be read in the same way."""
        categorical = [place for place, at in enumerate(self.features) if at in self.codes]
        text = [place for place, at in enumerate(self.features) if at in self.text]
        return Features([self.names[at] for at in self.features], categorical, self.header, text)

    def blocks(self, rows: Indices | None, width: int = 1) -> Iterator[tuple[Matrix, float]]:
        """Yields these rows, or all, each block with the share of them covered so far.

        The blocks are small enough to be widened to `width` columns.
        """
        count = len(self.values if rows is None else rows)
        step = matrix.block_rows(max(len(self.names), width))
        for start in range(0, count, step):
            part = slice(start, start + step)
            yield self.values[part if rows is None else rows[part]], min(part.stop / count, 1)

    def first_record(self, limit: int) -> tuple[tuple[str, str], ...]:
        """Returns the names and values in the first row, of the extras and `limit` features."""

        def text(at: int) -> str:
            value = self.values[0, at]
            if math.isnan(value):
                return "(missing)"
            if at in self.text:
                return excerpt(self.codes[at][int(value)], 200)
            return self.codes[at][int(value)] if at in self.codes else str(value).removesuffix(".0")

        return tuple((self.names[at], text(at)) for at in (*self.features[:limit], *self.extras))


@contextlib.contextmanager
def read_table(
    shards: Shards, request: TableRequest, report: Callable[[float], None]
) -> Iterator[RawTable]:
    """Reads and checks a table, and applies `data.missing` as far as it refuses or drops rows."""
    what = f"a copy of {shards.path}"
    with contextlib.ExitStack() as drafts:
        reader = _Reader(shards, request, lambda: drafts.enter_context(cache.draft(what)))
        sizes = [file.stat().st_size if file.is_file() else 0 for file in shards.files]
        before, total = 0, max(sum(sizes), 1)
        for file, size, partition in zip(shards.files, sizes, shards.partitions(), strict=True):
            with open_file(file, partition, request, partial(report, before / total)) as opened:
                for done in reader.add(file, opened):
                    report((before + done * size) / total)
            before += size
        yield reader.finish()


class _Reader:
    """Appends the rows of each shard to a draft."""

    def __init__(self, shards: Shards, request: TableRequest, draft: Callable[[], Draft]) -> None:
        self._shards, self._request, self._new_draft = shards, request, draft
        self._values, self._ids = draft(), draft()
        self._is_half = request.keeps_float16
        """Whether the values are held as float16, which lasts until a block is of another type."""
        self._columns: RecordColumns | None = None
        self._first: TableStream | None = None
        self._missing = MissingCells(())
        self._in_place = False
        self._rows: list[int] = []
        self._notices = list(shards.notices)

    def add(self, path: Path, opened: Any) -> Iterator[float]:
        """Reads one file, and yields the share of it that is done after each block."""
        stream = opened if isinstance(opened, TableStream) else self._stream_records(opened)
        if self._first is None:
            self._first, self._missing = stream, MissingCells(stream.names)
            large = stream.offset is not None and path.stat().st_size >= cache.IN_PLACE_BYTES
            self._in_place = large and len(self._shards.files) == 1
        first = self._first
        if stream.names != first.names or not np.can_cast(stream.dtype, first.dtype):
            raise InputError(
                f"{path} has {len(stream.names):,} columns of {stream.dtype}, and "
                f"{self._shards.files[0]} has {len(first.names):,} of {first.dtype}"
            )
        self._rows.append(0)
        for block in stream.blocks:
            if len(block.values):
                self._add_block(path, block, first)
            yield block.done
        self._notices += stream.notices

    def _stream_records(self, file: Any) -> TableStream:
        from gputui.engine.io.tables.record_columns import RecordColumns  # this loads Arrow

        self._columns = self._columns or RecordColumns(file, self._request)
        if not self._columns.features:
            raise self._no_features_error()
        return self._columns.stream(file)

    def _add_block(self, path: Path, block: Block, first: TableStream) -> None:
        is_half = block.values.dtype.name == "float16"
        if self._is_half and not is_half:
            self._widen(first)
        # A float16 file cannot be mapped as anything else.
        self._in_place &= is_half == self._is_half
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.ascontiguousarray(block.values, self._dtype(first))

        def locate(row: int) -> str:
            return f"{path}, {block.unit} {block.numbers[row]}"

        if not matrix.is_usable(values):
            sizes = np.abs(values, dtype=first.dtype)
            if (bad := np.argwhere(sizes > matrix.MAX_MAGNITUDE[first.dtype.name])).size:
                row, column = bad[0].tolist()
                reason = matrix.describe_bad_value(float(values[row, column]), first.dtype.name)
                raise InputError(f"{locate(row)}, {label(first.names[column])}: {reason}")
            self._missing.add(values, sum(self._rows), locate)
        if not self._in_place:
            self._values.write(values.tobytes())
        if block.ids:
            self._ids.write(msgspec.json.encode(block.ids) + b"\n")
        self._rows[-1] += len(values)

    def _dtype(self, first: TableStream) -> np.dtype[Any]:
        return np.dtype(np.float16) if self._is_half else first.dtype

    def _widen(self, first: TableStream) -> None:
        """Stops holding float16, and writes again any rows that were held so."""
        self._is_half = False
        if rows := sum(self._rows):
            halves = np.memmap(self._values.flushed(), np.float16, "r").reshape(rows, -1)
            self._values = self._new_draft()
            for block, _ in matrix.slices(halves):
                self._values.write(block.astype(first.dtype).tobytes())

    def finish(self) -> RawTable:
        shards, first, columns, rows = self._shards, self._first, self._columns, sum(self._rows)
        if first is None or rows == 0:
            raise InputError(f"{shards.path} has no rows")
        width = len(first.names)
        end = width - (len(columns.extras) if columns else 0)
        useless = columns.useless((rows - self._missing.counts).tolist()) if columns else set()
        features, extras = [at for at in range(end) if at not in useless], [*range(end, width)]
        if not features:
            raise self._no_features_error()
        file = shards.files[0] if self._in_place else self._values.flushed()
        offset = (first.offset or 0) if self._in_place else 0
        values = np.asarray(np.memmap(file, self._dtype(first), "r", offset, (rows, width)))
        spellings = columns.absent_spellings if columns else lambda _: []
        kept, notices = self._missing.apply(
            shards.path, values, self._request.missing, features, extras, spellings
        )
        notices = [*self._describe_left_out(), *notices]
        if (more := len(self._notices) - _MAX_NOTICES) > 0:
            self._notices[_MAX_NOTICES:] = [f"the other files have {more:,} more such notices"]
        return RawTable(
            path=shards.path,
            values=values,
            names=first.names,
            header=tuple(columns.header) if columns else (),
            features=features,
            extras=extras,
            codes=columns.codes() if columns else {},
            kept=kept,
            has_missing=self._request.missing == "fill"
            and bool(self._missing.counts[features].any()),
            files=tuple(zip(sources.short_names(shards.files), self._rows, strict=True)),
            notices=[*self._notices, *(file_notice(shards.path, text) for text in notices)],
            draft=None if self._in_place else self._values,
            offset=offset,
            id_names=columns.id_names if columns else (),
            ids=self._ids,
            text=columns.text_places() if columns else (),
        )

    def _describe_left_out(self) -> list[str]:
        left_out = self._columns.left_out if self._columns else {}
        return [f"left out {why}: {listing(names)}" for why, names in left_out.items() if names]

    def _no_features_error(self) -> InputError:
        extras = [label(each.name) for each in self._columns.extras] if self._columns else []
        beside = f" beside {listing(extras)}" if extras else ""
        reasons = "".join(f"; {text}" for text in self._describe_left_out())
        return InputError(f"{self._shards.path} has no columns of numbers{beside}{reasons}")
