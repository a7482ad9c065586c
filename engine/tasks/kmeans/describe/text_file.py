"""Reads the file of `describe.text`, which has a line or a record for each point."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import records
from gputui.engine.io.records import formats, lines
from gputui.engine.io.records.record_file import ArrowArray
from gputui.engine.io.records.text_field import is_header
from gputui.engine.io.source_file import Source
from gputui.engine.io.tables.files import find_shards
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.kmeans.points import PointMatrix
from gputui.engine.text import decode_large, pluralize

Cells = tuple[Sequence[str], Sequence[ArrowArray]]
"""The names of some columns, and their cells in consecutive rows."""


class TextFile:
    """Lines or records, in a file or in shards, that are known to be as many as the points."""

    def __init__(self, path: Path, points: PointMatrix) -> None:
        """Raises InputError unless there is one for each point, or each row of the points' file."""
        self.path, self._points = path, points
        with wrap_os_errors(f"cannot read {path}"):
            self._sources = [Source(file, file) for file in find_shards(path).files]
            if any(is_piped(source.path) for source in self._sources):
                raise InputError(f"{path} is a pipe, and describe.text needs a file that stays")
            self.is_lines = formats.identify(self._sources[0]) is None
            self._count = filled = 0
            for _, columns in self._blocks():
                blanks = _trailing_blanks(columns[0]) if self.is_lines else 0
                self._count += len(columns[0])
                filled = self._count - blanks if blanks < len(columns[0]) else filled
        rows = points.identity.count if points.identity else points.rows
        # Blank lines at the end stand for rows only as far as the rows need them.
        self._rows = rows if self._count >= rows else points.rows
        if filled <= points.rows < self._rows:
            raise InputError(
                f"{path} ends in blank lines, so it is unclear whether it has lines for the rows "
                "that were dropped: remove the blank lines, or write something in the last"
            )
        if not filled <= self._rows <= self._count:
            dropped = f", from {rows:,} rows" if rows != points.rows else ""
            raise InputError(
                f"{path} has {pluralize(self._count, 'line' if self.is_lines else 'record')}, and "
                f"the run has {pluralize(points.rows, 'point')}{dropped}: "
                "it needs one for each, in the same order"
            )

    def blocks(self, folder: Path) -> Iterator[Cells]:
        """Yields the cells of each point. `folder` is the run's data folder."""
        points, start, done = self._points, 0, 0
        with wrap_os_errors(f"cannot read {self.path}"):
            for names, columns in self._blocks():
                count = len(columns[0])
                ahead = np.arange(done, min(done + count, points.rows))
                if points.identity and self._rows != points.rows:
                    ahead = points.identity.source_rows(ahead, folder)
                places = ahead[ahead < start + count] - start
                if len(places) < count:
                    columns = [column.take(places) for column in columns]
                start, done = start + count, done + len(columns[0])
                yield names, columns
        if start != self._count:
            raise InputError(f"{self.path} changed while it was being read")

    def _blocks(self) -> Iterator[Cells]:
        names: list[str] = []
        for source in self._sources:
            if self.is_lines:
                for block in lines.blocks(source, lines.MAX_RECORD):
                    texts = decode_large(block.content).split("\n")[:-1]
                    yield ["text"], [pa.array(texts, pa.string())]
                continue
            with records.open_text_records(source, partial(is_header, "")) as file:
                if file.names != (names := names or file.names):
                    raise InputError(f"{source.path} has other columns than the files before it")
                for batch in file.batches(range(len(names))):
                    yield names, batch.columns


def _trailing_blanks(texts: ArrowArray) -> int:
    filled = np.flatnonzero(pc.utf8_length(pc.utf8_trim_whitespace(texts)).to_numpy())
    return len(texts) - (int(filled[-1]) + 1 if len(filled) else 0)
