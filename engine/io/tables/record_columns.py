"""Streams the chosen columns of one or more files of records as blocks of numbers."""

from collections.abc import Iterator, Sequence

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io.records import cells
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.records.fields import are_default_names
from gputui.engine.io.records.record_file import NumberFields, RecordFile
from gputui.engine.io.tables import kinds, matrix
from gputui.engine.io.tables.columns import Column
from gputui.engine.io.tables.selection import Selection, find_names
from gputui.engine.io.tables.stream import Block, TableRequest, TableStream
from gputui.engine.text import excerpt, listing


class RecordColumns:
    """The columns that were picked from a table's first file, which its other shards share."""

    def __init__(self, first: RecordFile, request: TableRequest) -> None:
        earlier = request.expected.header if request.expected else ()
        one_is_unnamed = are_default_names(earlier) != are_default_names(first.names)
        if one_is_unnamed and len(earlier) == len(first.names):
            first.rename(earlier)
        selection = Selection(first, request)
        self._request, self.header, self._path = request, first.names, first.path
        self.features, self.extras = [*selection.features.values()], [*selection.extras.values()]
        self._columns = [*self.features, *self.extras]
        self._fields, self._id_fields = [*selection.features, *selection.extras], selection.ids
        self.id_names = tuple(first.names[i] for i in selection.ids)
        if len(self.id_names) == 1 and are_default_names(self.id_names):
            self.id_names = ("id",)
        self.left_out = selection.left_out
        matrix.check_count(first.path, sum(each.width for each in self.features))

    def stream(self, file: RecordFile) -> TableStream:
        """Returns the features of a file, and then its extra columns."""
        (fields, mark), id_fields = self.locate(file), self._find(file, self._id_fields)
        numeric = self._numeric(file, fields)

        def blocks() -> Iterator[Block]:
            for batch in file.batches([*fields, *id_fields], NumberFields(numeric, mark)):
                parts = [each.convert(batch, at, mark) for at, each in enumerate(self._columns)]
                ids = [batch.texts(at).to_pylist() for at in range(len(fields), len(batch.names))]
                values = parts[0] if len(parts) == 1 else np.hstack(parts)
                yield Block(values, batch.numbers, batch.done, batch.unit, ids)

        names = tuple(name for column in self._columns for name in column.names)
        dtype = np.result_type(*{column.dtype for column in self._columns})
        return TableStream(names, dtype, blocks(), file.notices)

    def locate(self, file: RecordFile) -> tuple[list[int], DecimalMark | None]:
        """Returns where a file has the features and the extra columns, and its decimal mark."""
        fields = self._find(file, self._fields)
        return fields, self._decimal_mark(file, self._numeric(file, fields))

    def codes(self) -> dict[int, list[str]]:
        """Returns the cell that each code stands for, by the column of the blocks."""
        return {at: each.codes.cells for at, each in self._placed() if each.codes}

    def text_places(self) -> list[int]:
        """Returns the columns of the blocks whose codes stand for free text."""
        return [at for at, each in self._placed() if each.kind == "text" and each.codes]

    def absent_spellings(self, at: int) -> list[str]:
        """Returns the words that were taken for missing values in a column of codes."""
        codes = next((each.codes for place, each in self._placed() if place == at), None)
        return sorted(filter(None, codes.absent)) if codes else []

    def useless(self, present: Sequence[int]) -> set[int]:
        """Leaves out the columns that proved to be empty or free text, and returns their places.

        `present` has the number of values that were found in each column of the blocks.
        """
        places = set()
        for at, column in self._placed():
            if column.optional and (reason := self._why_useless(column, present[at])):
                places.add(at)
                example = f" ('{column.example}')" if column.example else ""
                if reason != "as empty" or not are_default_names([column.name]):
                    self.left_out.setdefault(reason, []).append(column.name + example)
            elif column.codes and column.codes.overflowed:
                raise InputError(
                    f"{self._path}: '{column.name}' has over {matrix.MAX_COLUMNS:,} different "
                    "values, too many to give each a column: take it out of points.columns"
                )
        return places

    def _why_useless(self, column: Column, present: int) -> str | None:
        if not present:
            return "as empty" if column.width == 1 else None
        if column.codes and not kinds.are_categories(len(column.codes.cells), present):
            return "as text"
        return "as text" if column.codes and not self._request.use_categories else None

    def _numeric(self, file: RecordFile, fields: Sequence[int]) -> list[int]:
        ids = self._find(file, self._id_fields)
        return [
            i
            for i, column in zip(fields, self._columns, strict=True)
            if column.kind == "numbers" and not column.codes and i not in ids
        ]

    def _placed(self) -> Iterator[tuple[int, Column]]:
        at = 0
        for column in self._columns:
            yield at, column
            at += column.width

    def _find(self, file: RecordFile, fields: list[int]) -> list[int]:
        """Returns where a shard has these fields of the first file."""
        first = self.header
        # Cutting a table into shards leaves its header in the first one.
        headless = are_default_names(file.names) and len(file.names) == len(first)
        if headless or file.names == first:
            return fields
        if fields is self._fields and (more := [name for name in file.names if name not in first]):
            notice = f"not read, since the first file lacks them: {listing(more)}"
            file.notices.append(file.source.notice(notice))
        return find_names(file.path, file.names, [first[i] for i in fields])

    def _decimal_mark(self, file: RecordFile, numeric: list[int]) -> DecimalMark | None:
        """Returns the decimal mark that the first rows use, if any. Refuses if it is ambiguous."""
        if self._request.options.decimal != "auto":
            return self._request.options.decimal
        sample = file.sample
        marked = sorted(
            (line, cell)
            for i in numeric
            if not kinds.is_number_type(sample.columns[i].type)
            for line, cell in zip(sample.numbers, sample.texts(i).to_pylist(), strict=True)
            if cell and ("." in cell or "," in cell) and cells.is_number(cell)
        )
        if mark := cells.likelier_mark(cell for _, cell in marked):
            return mark
        # A point is taken as decimal, except in files with semicolons, whose locales put it between
        # thousands.
        for line, cell in marked:
            if "," in cell or file.separator == ";":
                raise InputError(
                    f"{file.path}, line {line}: the mark in '{excerpt(cell)}' may be for decimals "
                    "or for thousands; set points.decimal to point or comma, whichever marks "
                    "decimals"
                )
        return None
