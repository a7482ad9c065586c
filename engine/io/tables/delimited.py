"""The rows of CSV, TSV and whitespace tables.

Arrow parses each block of lines that is regular. A block that it cannot take, or that has a bad
cell, is read again cell by cell, which understands more and knows the line of each fault.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.tables import layout as layouts
from gputui.engine.io.tables import lines, numbers
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.extra_columns import CategoryCodes, PickExtraColumns
from gputui.engine.io.tables.layout import Layout
from gputui.engine.io.tables.lines import Block, OpenQuote, Record
from gputui.engine.io.tables.table import (
    LARGEST,
    NumericTable,
    Source,
    describe_bad_value,
    label,
    usable,
)
from gputui.engine.text import excerpt

_Rows = NDArray[np.float64]


def read(
    source: Source, options: TableConfig, set_aside: PickExtraColumns | None = None
) -> NumericTable:
    blocks = lines.blocks(source)
    top = next(blocks, None)
    if top is None:
        raise InputError(f"{source.path} is empty")
    layout = layouts.find(source.path, lines.split(top.content), options, set_aside)
    content = top.content.split(b"\n", layout.first_line - 1)[-1]
    reader = _Reader(source, layout)
    rows = reader.rows(chain([Block(content, layout.first_line, top.done)], blocks))
    names = tuple(layout.names[i] for i in layout.chosen)
    words = {layout.chosen.index(i): known.cells for i, known in reader.words.items()}
    return NumericTable(source.path, names, np.dtype(np.float64), rows, reader.notices, words=words)


class _Reader:
    def __init__(self, source: Source, layout: Layout) -> None:
        self._source, self._layout = source, layout
        self.notices = [source.notice(text) for text in layout.notices]
        self.words = {i: CategoryCodes() for i in layout.worded}
        self._skipped = self._first_skipped = 0
        self._blank: list[int] = []
        """The count and the first line of the skipped records not yet counted."""

    def rows(self, blocks: Iterator[Block]) -> Iterator[tuple[_Rows, float]]:
        open_record: Block | None = None
        for block in blocks:
            if open_record:
                block = Block(open_record.content + block.content, open_record.line, block.done)
            rows, open_record = _regular(block.content, self._layout, self.words), None
            if rows is None:
                rows, open_record = self._irregular(block)
            else:
                self._count_skipped()
            yield rows, block.done
        if open_record:
            raise lines.unclosed(self._source.path, open_record.line)
        if self._skipped:
            more = f" and {self._skipped - 1:,} more" if self._skipped > 1 else ""
            text = f"skipped as blank or a comment: line {self._first_skipped}{more}"
            self.notices.append(self._source.notice(text))

    def _irregular(self, block: Block) -> tuple[_Rows, Block | None]:
        """The rows, and the lines of a last one whose quoted cell runs on into the next block."""
        layout, rows, rest = self._layout, [], None
        try:
            for record in lines.records(lines.split(block.content), block.line, layout.separator):
                # pandas writes a missing value in a lone column as "".
                lone = record.cells == [""] and layout.shape.width == 1
                if lone or (record.filled and not layout.shape.is_comment(record)):
                    rows.append(self._row(record))
                elif record.cells or layout.shape.width == 1:  # it may have been meant as a row
                    count, first = self._blank or (0, record.line)
                    self._blank = [count + 1, first]
                if record.cells:
                    self._count_skipped()
        except OpenQuote as quote:
            content = block.content.split(b"\n", quote.line - block.line)[-1]
            if not quote.at_end or len(content) > lines.MAX_LINE:
                raise lines.unclosed(self._source.path, quote.line) from None
            rest = Block(content, quote.line, block.done)
        return np.array(rows, np.float64).reshape(-1, len(layout.chosen)), rest

    def _count_skipped(self) -> None:
        """Called when more follows, since empty lines at the end need no notice."""
        if self._blank:
            self._skipped += self._blank[0]
            self._first_skipped = self._first_skipped or self._blank[1]
            self._blank = []

    def _row(self, record: Record) -> list[float]:
        layout, cells = self._layout, record.cells
        width = len(layout.names)
        # A row may stop short of its last text cells, since no number can then have moved.
        needed = width if layout.shape.spaced else layout.shape.numeric[-1] + 1
        if record.filled > width or len(cells) < needed:
            count = record.filled if record.filled > width else len(cells)
            raise InputError(
                f"{self._source.path}, line {record.line} has {count:,} "
                f"cell{'s' * (count != 1)} where the table has {layout.shape.width:,}; "
                "correct it, or set points.separator if the table is split wrongly"
            )
        cells += [""] * (width - len(cells))
        for i in layout.vacant:
            if numbers.is_number(cells[i]):
                raise self._bad_cell(
                    record, i, f"the column has a number here but none in line {layout.first_line}"
                )
        row, largest = [], LARGEST["float64"]
        for i in layout.chosen:
            words = self.words.get(i)
            value = words.number(cells[i]) if words else numbers.parse(cells[i], layout.mark)
            if value is None or not abs(value) <= largest:
                raise self._bad_cell(record, i, self._why(record, cells[i], value))
            row.append(value)
        return row

    def _why(self, record: Record, cell: str, value: float | None) -> str:
        if value is not None:
            return describe_bad_value(value)
        if not cell:
            return "the cell is empty; fill it in, or remove the row"
        if numbers.is_number(cell):
            mark = self._layout.mark or "point"
            return f"'{excerpt(cell)}' is not a number with a decimal {mark} (see points.decimal)"
        if record.line == self._layout.first_line and not self._layout.headed:
            return f"'{excerpt(cell)}' is not a number; if this is a header, set points.header=yes"
        return f"'{excerpt(cell)}' is not a number; correct it, or choose other points.columns"

    def _bad_cell(self, record: Record, column: int, why: str) -> InputError:
        name = label(self._layout.names[column])
        return InputError(f"{self._source.path}, line {record.line}, {name}: {why}")


def _regular(content: bytes, layout: Layout, words: dict[int, CategoryCodes]) -> _Rows | None:
    """The rows, if each line that is not empty is one and all their numbers are usable."""
    width = layout.shape.width
    if max(layout.chosen) >= width or not layout.separator.isascii():
        return None
    if layout.shape.spaced:
        content = _single_spaced(content)
    # Arrow would take a comment for a row, unless it stumbles on it in the first column.
    if (0 not in layout.chosen or 0 in words) and _may_have_comments(content):
        return None
    # After a space, Arrow takes a quotation mark for part of the text.
    if words and b' "' in content:
        return None
    types = {str(i): pa.null() for i in layout.vacant if i < width}
    types |= {str(i): pa.string() if i in words else pa.float64() for i in layout.chosen}
    try:
        table = arrow_csv.read_csv(
            _arrows_own(content),
            arrow_csv.ReadOptions(
                column_names=[str(i) for i in range(width)], block_size=2 * lines.MAX_LINE
            ),
            arrow_csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=width > 1),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                decimal_point="," if layout.mark == "comma" else ".",
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) == 0 or (b'"' in content and not _line_for_line(content, len(table))):
        return None
    cells = {i: table[str(i)] for i in layout.chosen}
    worded = {i: known.column(cells[i].combine_chunks()) for i, known in words.items()}
    rows = np.stack([worded[i] if i in worded else cells[i].to_numpy() for i in cells], axis=1)
    return rows if usable(rows) else None


def _arrows_own(content: bytes) -> Any:
    """A copy, because an Arrow thread that lets go of Python's bytes as it exits aborts it."""
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def _may_have_comments(content: bytes) -> bool:
    marks = [mark for mark in map(str.encode, lines.COMMENT_MARKS) if mark in content]
    starts = (line.lstrip(b' \t"') for line in content.split(b"\n")) if marks else ()
    return any(line.startswith(tuple(marks)) for line in starts)


def _line_for_line(content: bytes, rows: int) -> bool:
    """No quote has swallowed a line, or is left open by the last."""
    filled = [line for line in content.split(b"\n") if line]
    return len(filled) == rows and filled[-1].count(b'"') % 2 == 0


def _single_spaced(content: bytes) -> bytes:
    codes = np.frombuffer(b"\n" + content.replace(b"\t", b" "), np.uint8)
    space, newline = codes == ord(" "), codes == ord("\n")
    spare = space[1:] & (space | newline)[:-1]
    return bytes(codes[1:][~spare].data).replace(b" \n", b"\n")
