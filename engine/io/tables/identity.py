"""Records which row of the user's files each prepared row was, so results can be joined back."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.report import Location
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables.raw_table import RawTable

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class SourceRow(NamedTuple):
    """A row of the user's files: its file, its number there from 1, and its ids by column."""

    file: str
    row: int
    ids: dict[str, str]


class RowIdentity(msgspec.Struct, frozen=True, omit_defaults=True):
    """The source rows of a prepared table. They are counted from 0 through all of its files."""

    files: tuple[tuple[str, int], ...]
    """The name of each file, and its number of rows, including those that were dropped."""
    sources: StoredFile | None = None
    """The source row of each prepared row, as int64, unless the two are the same."""
    id_names: tuple[str, ...] = ()
    ids: StoredFile | None = None
    """The cells of the columns that name the rows, as `RawTable.ids` has them."""

    @classmethod
    def of(cls, table: RawTable) -> "RowIdentity":
        ids = StoredFile(table.ids.keep(), table.ids.size) if table.id_names else None
        return cls(table.files, store_rows(table.kept), table.id_names, ids)

    @property
    def stored(self) -> list[StoredFile]:
        return [file for file in (self.sources, self.ids) if file]

    @property
    def count(self) -> int:
        return sum(rows for _, rows in self.files)

    def source_rows(self, rows: Indices, folder: Path) -> Indices:
        """Returns the source row of each of these prepared rows."""
        if self.sources is None:
            return rows
        return np.asarray(np.memmap(cache.locate(self.sources, folder), "<i8", "r")[rows])

    def locate(self, row: int, folder: Path) -> Location:
        """Returns the file that a prepared row came from, and its row there, counted from 1."""
        source = int(self.source_rows(np.array([row]), folder)[0])
        for name, count in self.files:
            if source < count:
                return name, source + 1
            source -= count
        raise IndexError(row)

    def identify(self, rows: Indices, folder: Path) -> list[SourceRow]:
        """Returns where each of these prepared rows came from. They must be in order."""
        sources = self.source_rows(rows, folder)
        starts = np.cumsum([0, *(count for _, count in self.files)])
        files = np.searchsorted(starts, sources, "right") - 1
        found = [
            SourceRow(self.files[file][0], number, {})
            for file, number in zip(files, (sources - starts[files] + 1).tolist(), strict=True)
        ]
        start = 0
        for block in self._id_blocks(folder):
            for at in range(*np.searchsorted(sources, [start, start + len(block[0])])):
                cells = (column[sources[at] - start] or "" for column in block)
                found[at].ids.update(zip(self.id_names, cells, strict=True))
            start += len(block[0])
        return found

    def integer_ids(self, folder: Path) -> list[bool]:
        """Returns whether each column of ids holds only integers, written as an int64 would be."""
        found = [True] * len(self.id_names)
        for block in self._id_blocks(folder):
            for i, cells in enumerate(block):
                found[i] = found[i] and all(not cell or _INTEGER.fullmatch(cell) for cell in cells)
        return found

    def describe_rows(self, folder: Path) -> Iterator[tuple[object, ...]]:
        """Yields each source row's file, its number there from 1, and its ids."""
        places = chain.from_iterable(
            zip(repeat(name), range(1, count + 1)) for name, count in self.files
        )
        ids = chain.from_iterable(zip(*block, strict=True) for block in self._id_blocks(folder))
        for place in places:
            yield *place, *next(ids, ())

    def _id_blocks(self, folder: Path) -> Iterator[list[list[str | None]]]:
        if self.ids:
            with cache.locate(self.ids, folder).open("rb") as file:
                for line in file:
                    yield msgspec.json.decode(line, type=list[list[str | None]])


def store_rows(rows: Indices | None) -> StoredFile | None:
    """Stores the `sources` of a `RowIdentity`."""
    return None if rows is None else cache.store("the row numbers", [rows.astype("<i8").tobytes()])
