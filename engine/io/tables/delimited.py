"""Reads the rows of CSV, TSV and whitespace-separated tables.

Arrow parses each block of lines that is regular. A block that Arrow rejects, or that has a bad
cell, is parsed again cell by cell, which accepts more formats and knows the line of each error.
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
from gputui.engine.io.tables.layout import TableLayout
from gputui.engine.io.tables.lines import CsvRecord, LineBlock, UnclosedQuote
from gputui.engine.io.tables.table import (
    MAX_MAGNITUDE,
    NumericTable,
    Source,
    describe_bad_value,
    is_usable,
    label,
)
from gputui.engine.text import excerpt, pluralize

_Rows = NDArray[np.float64]


def read(
    source: Source, options: TableConfig, pick_extras: PickExtraColumns | None = None
) -> NumericTable:
    """Infers the layout from the file's first block, and returns a table that streams its rows."""
    blocks = lines.blocks(source)
    first_block = next(blocks, None)
    if first_block is None:
        raise InputError(f"{source.path} is empty")
    layout = layouts.find(source.path, lines.split(first_block.content), options, pick_extras)
    content = first_block.content.split(b"\n", layout.first_line - 1)[-1]
    reader = _RowReader(source, layout)
    rows = reader.rows(chain([LineBlock(content, layout.first_line, first_block.done)], blocks))
    names = tuple(layout.names[i] for i in layout.chosen)
    categories = {layout.chosen.index(i): codes.cells for i, codes in reader.categories.items()}
    return NumericTable(
        source.path, names, np.dtype(np.float64), rows, reader.notices, categories=categories
    )


class _RowReader:
    """Parses blocks of lines into rows of numbers, and collects notices of skipped lines."""

    def __init__(self, source: Source, layout: TableLayout) -> None:
        self._source, self._layout = source, layout
        self.notices = [source.notice(text) for text in layout.notices]
        self.categories = {i: CategoryCodes() for i in layout.text_columns}
        self._skipped = self._first_skipped = 0
        self._pending_skips: list[int] = []
        """The count and the first line of the skipped records that are not yet counted."""

    def rows(self, blocks: Iterator[LineBlock]) -> Iterator[tuple[_Rows, float]]:
        open_record: LineBlock | None = None
        for block in blocks:
            if open_record:
                block = LineBlock(open_record.content + block.content, open_record.line, block.done)
            rows = _parse_with_arrow(block.content, self._layout, self.categories)
            open_record = None
            if rows is None:
                rows, open_record = self._parse_cell_by_cell(block)
            else:
                self._count_skipped()
            yield rows, block.done
        if open_record:
            raise lines.unclosed_quote_error(self._source.path, open_record.line)
        if self._skipped:
            more = f" and {self._skipped - 1:,} more" if self._skipped > 1 else ""
            text = f"skipped as blank or a comment: line {self._first_skipped}{more}"
            self.notices.append(self._source.notice(text))

    def _parse_cell_by_cell(self, block: LineBlock) -> tuple[_Rows, LineBlock | None]:
        """Returns the rows, and the lines of a last row whose quote runs into the next block."""
        layout, rows, rest = self._layout, [], None
        try:
            for record in lines.records(lines.split(block.content), block.line, layout.separator):
                # pandas writes a missing value in a lone column as "".
                lone = record.cells == [""] and layout.shape.width == 1
                if lone or (record.filled and not layout.shape.is_comment(record)):
                    rows.append(self._parse_row(record))
                elif record.cells or layout.shape.width == 1:  # it may have been meant as a row
                    count, first = self._pending_skips or (0, record.line)
                    self._pending_skips = [count + 1, first]
                if record.cells:
                    self._count_skipped()
        except UnclosedQuote as quote:
            content = block.content.split(b"\n", quote.line - block.line)[-1]
            if not quote.at_end or len(content) > lines.MAX_LINE:
                raise lines.unclosed_quote_error(self._source.path, quote.line) from None
            rest = LineBlock(content, quote.line, block.done)
        return np.array(rows, np.float64).reshape(-1, len(layout.chosen)), rest

    def _count_skipped(self) -> None:
        """Counts the pending skips once more data follows. Blank last lines need no notice."""
        if self._pending_skips:
            self._skipped += self._pending_skips[0]
            self._first_skipped = self._first_skipped or self._pending_skips[1]
            self._pending_skips = []

    def _parse_row(self, record: CsvRecord) -> list[float]:
        layout, cells = self._layout, record.cells
        width = len(layout.names)
        # A row may stop short of its last text cells, since no number can then have moved.
        needed = width if layout.shape.spaced else layout.shape.numeric[-1] + 1
        if record.filled > width or len(cells) < needed:
            count = record.filled if record.filled > width else len(cells)
            raise InputError(
                f"{self._source.path}, line {record.line} has {pluralize(count, 'cell')} "
                f"where the table has {layout.shape.width:,}; "
                "correct it, or set points.separator if the table is split wrongly"
            )
        cells += [""] * (width - len(cells))
        for i in layout.empty_columns:
            if numbers.is_number(cells[i]):
                raise self._cell_error(
                    record, i, f"the column has a number here but none in line {layout.first_line}"
                )
        row, largest = [], MAX_MAGNITUDE["float64"]
        for i in layout.chosen:
            codes = self.categories.get(i)
            value = codes.code(cells[i]) if codes else numbers.parse(cells[i], layout.mark)
            if value is None or not abs(value) <= largest:
                raise self._cell_error(record, i, self._describe_bad_cell(record, cells[i], value))
            row.append(value)
        return row

    def _describe_bad_cell(self, record: CsvRecord, cell: str, value: float | None) -> str:
        if value is not None:
            return describe_bad_value(value)
        if not cell:
            return "the cell is empty; fill it in, or remove the row"
        if numbers.is_number(cell):
            mark = self._layout.mark or "point"
            return f"'{excerpt(cell)}' is not a number with a decimal {mark} (see points.decimal)"
        if record.line == self._layout.first_line and not self._layout.has_header:
            return f"'{excerpt(cell)}' is not a number; if this is a header, set points.header=yes"
        return f"'{excerpt(cell)}' is not a number; correct it, or choose other points.columns"

    def _cell_error(self, record: CsvRecord, column: int, reason: str) -> InputError:
        name = label(self._layout.names[column])
        return InputError(f"{self._source.path}, line {record.line}, {name}: {reason}")


def _parse_with_arrow(
    content: bytes, layout: TableLayout, categories: dict[int, CategoryCodes]
) -> _Rows | None:
    """Returns the rows, or None unless every nonempty line is a row of usable numbers."""
    width = layout.shape.width
    if max(layout.chosen) >= width or not layout.separator.isascii():
        return None
    if layout.shape.spaced:
        content = _collapse_spaces(content)
    # Arrow would take a comment for a row, unless it fails to parse the first column.
    if (0 not in layout.chosen or 0 in categories) and _may_have_comments(content):
        return None
    # After a space, Arrow takes a quotation mark for part of the text.
    if categories and b' "' in content:
        return None
    types = {str(i): pa.null() for i in layout.empty_columns if i < width}
    types |= {str(i): pa.string() if i in categories else pa.float64() for i in layout.chosen}
    try:
        table = arrow_csv.read_csv(
            _arrow_buffer(content),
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
    if len(table) == 0 or (b'"' in content and not _one_row_per_line(content, len(table))):
        return None
    cells = {i: table[str(i)] for i in layout.chosen}
    encoded = {i: codes.encode(cells[i].combine_chunks()) for i, codes in categories.items()}
    rows = np.stack([encoded[i] if i in encoded else cells[i].to_numpy() for i in cells], axis=1)
    return rows if is_usable(rows) else None


def _arrow_buffer(content: bytes) -> Any:
    """Copies the bytes, because an Arrow thread that frees Python's at exit aborts the process."""
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def _may_have_comments(content: bytes) -> bool:
    marks = [mark for mark in map(str.encode, lines.COMMENT_MARKS) if mark in content]
    starts = (line.lstrip(b' \t"') for line in content.split(b"\n")) if marks else ()
    return any(line.startswith(tuple(marks)) for line in starts)


def _one_row_per_line(content: bytes, rows: int) -> bool:
    """Returns whether no quoted cell spans lines, and the last line leaves no quote open."""
    filled = [line for line in content.split(b"\n") if line]
    return len(filled) == rows and filled[-1].count(b'"') % 2 == 0


def _collapse_spaces(content: bytes) -> bytes:
    codes = np.frombuffer(b"\n" + content.replace(b"\t", b" "), np.uint8)
    space, newline = codes == ord(" "), codes == ord("\n")
    redundant = space[1:] & (space | newline)[:-1]
    return bytes(codes[1:][~redundant].data).replace(b" \n", b"\n")
