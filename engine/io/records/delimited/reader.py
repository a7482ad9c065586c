"""Streams the rows of a text table.

Arrow parses each block of lines that is regular. Any other block is parsed again by the csv
module, which accepts comments and uneven rows, and knows the line of each error.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gputui.engine.errors import InputError
from gputui.engine.io.records import cells, lines
from gputui.engine.io.records.config import CsvConfig
from gputui.engine.io.records.delimited import layout as layouts
from gputui.engine.io.records.delimited import rows as csv_rows
from gputui.engine.io.records.delimited import text_layout
from gputui.engine.io.records.delimited.layout import QUOTES_ADVICE, CsvLayout
from gputui.engine.io.records.delimited.rows import COMMENT_MARKS, CsvRow, UnclosedQuote
from gputui.engine.io.records.lines import LineBlock
from gputui.engine.io.records.record_file import (
    ArrowArray,
    NumberFields,
    RecordBatch,
    RecordFile,
    arrow_buffer,
)
from gputui.engine.io.source_file import Source
from gputui.engine.text import pluralize


class CsvFile(RecordFile):
    """Cells are strings without the spaces around them, unless they were read as numbers."""

    def __init__(
        self,
        source: Source,
        find_layout: Callable[[list[str]], CsvLayout],
        options: CsvConfig | None,
    ) -> None:
        """`options` is None where the user has no keys for the layout."""
        super().__init__(source)
        self._options = options
        self._max_line = lines.MAX_TABLE_LINE if options else lines.MAX_RECORD
        first, rest = lines.first_block(source, self._max_line)
        self._layout = layout = find_layout(first.split())
        self._blocks = chain([first.from_line(layout.first_line)], rest)
        self.names, self.separator = layout.names, layout.dialect.separator
        self.index = range(layout.index_columns)
        self.notices += map(source.notice, layout.notices)
        self.sample = self._select(layout.sample, range(len(self.names)), 0)
        self._skipped = self._first_skipped = 0
        self._pending_skips: list[int] = []
        """The count and the first line of the skipped rows that are not yet counted."""

    @classmethod
    def of_table(cls, source: Source, options: CsvConfig) -> "CsvFile":
        return cls(source, lambda head: layouts.find(source.path, head, options), options)

    @classmethod
    def of_text(cls, source: Source, is_header: Callable[[list[str]], bool]) -> "CsvFile":
        return cls(source, lambda head: text_layout.find(source, head, is_header), None)

    def batches(
        self, chosen: Sequence[int], numbers: NumberFields | None = None
    ) -> Iterator[RecordBatch]:
        open_row: LineBlock | None = None
        for block in self._blocks:
            if open_row:
                block = LineBlock(open_row.content + block.content, open_row.line, block.done)
            open_row = None
            if batch := self._parse_with_arrow(block, chosen, numbers or NumberFields()):
                self._count_skipped()
            else:
                rows, open_row = self._parse_row_by_row(block)
                batch = self._select(rows, chosen, block.done)
            if len(batch):
                yield batch
        if open_row:
            raise self._unclosed_quote_error(open_row.line)
        if self._skipped:
            more = f" and {self._skipped - 1:,} more" if self._skipped > 1 else ""
            text = f"skipped as blank or a comment: line {self._first_skipped}{more}"
            self.notices.append(self.source.notice(text))

    def _select(self, rows: Sequence[CsvRow], chosen: Sequence[int], done: float) -> RecordBatch:
        columns = [
            pa.array([row.cells[i] if i < len(row.cells) else "" for row in rows], pa.string())
            for i in chosen
        ]
        return self._batch(chosen, columns, [row.line for row in rows], done)

    def _parse_row_by_row(self, block: LineBlock) -> tuple[list[CsvRow], LineBlock | None]:
        """Returns the rows, and the lines of a last row whose quote runs into the next block."""
        shape, rows = self._layout.shape, []
        try:
            for row in csv_rows.parse(block.split(), block.line, self._layout.dialect):
                # pandas writes a missing value in a lone column as "".
                empty = row.cells == [""] * shape.width and (
                    shape.width == 1 or self.keeps_empty_rows
                )
                if empty or (row.filled and not shape.is_comment(row)):
                    self._check_row(row)
                    rows.append(row)
                elif row.cells or shape.width == 1:  # it may have been meant as a row
                    count, first = self._pending_skips or (0, row.line)
                    self._pending_skips = [count + 1, first]
                if row.cells:
                    self._count_skipped()
        except UnclosedQuote as quote:
            rest = block.from_line(quote.line)
            if not quote.at_end or len(rest.content) > self._max_line:
                raise self._unclosed_quote_error(quote.line) from None
            return rows, rest
        return rows, None

    def _count_skipped(self) -> None:
        """Counts the pending skips once more data follows. Blank last lines need no notice."""
        if self._pending_skips:
            self._skipped += self._pending_skips[0]
            self._first_skipped = self._first_skipped or self._pending_skips[1]
            self._pending_skips = []

    def _check_row(self, row: CsvRow) -> None:
        shape, width = self._layout.shape, len(self.names)
        if row.filled > width or len(row.cells) < self._layout.fewest_cells:
            count = row.filled if row.filled > width else len(row.cells)
            advice = "; correct it, or set points.separator if the table is split wrongly"
            raise InputError(
                f"{self.path}, line {row.line} has {pluralize(count, 'cell')} "
                f"where the table has {shape.width:,}{advice if self._options else ''}"
            )
        ambiguous = self._options and self._options.quotes == "auto" and len(row.raw) > 1
        if ambiguous and self._are_whole_rows(row.raw):
            raise InputError(
                f"{self.path}, line {row.line}: a quote joins {len(row.raw):,} lines, which may "
                "be one row or a row each; set points.quotes=yes for one row, or no if the "
                "quotation marks are part of the text"
            )

    def _are_whole_rows(self, raw: list[str]) -> bool:
        """Returns whether each line would be a row by itself, if quotes were plain text."""
        shape = self._layout.shape
        return bool(shape.numeric) and all(
            len(row.cells) == shape.width and any(map(cells.is_number, shape.numeric_cells(row)))
            for row in csv_rows.parse(raw, 1, self._layout.dialect._replace(quotes=False))
        )

    def _unclosed_quote_error(self, line: int) -> InputError:
        return csv_rows.unclosed_quote_error(
            self.path, line, QUOTES_ADVICE if self._options else ""
        )

    def _parse_with_arrow(
        self, block: LineBlock, chosen: Sequence[int], numbers: NumberFields
    ) -> RecordBatch | None:
        """Returns None unless each nonempty line is a full row, with numbers where expected."""
        shape, (separator, quotes) = self._layout.shape, self._layout.dialect
        content = _collapse_spaces(block.content) if shape.spaced else block.content
        numeric = set(numbers.fields)
        if not separator.isascii():
            return None
        # Arrow would take a comment for a row, unless it fails to parse the first column.
        if shape.numeric and 0 not in numeric and _may_have_comments(content):
            return None
        if quotes and not shape.spaced and _has_quote_after_spaces(content, separator):
            return None
        types = {
            str(i): pa.float64() if i in numeric else pa.string() for i in chosen if i < shape.width
        }
        try:
            table = arrow_csv.read_csv(
                arrow_buffer(content),
                arrow_csv.ReadOptions(
                    column_names=[str(i) for i in range(shape.width)],
                    block_size=2 * lines.MAX_TABLE_LINE,
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    quote_char='"' if quotes else False,
                    ignore_empty_lines=shape.width > 1,
                ),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=cells.MISSING_SPELLINGS,
                    decimal_point="," if numbers.mark == "comma" else ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        line_numbers = _filled_lines(block.line, content, len(table))
        if not types or len(table) == 0 or len(line_numbers) != len(table):
            return None
        if quotes and content.rstrip(b"\n").rpartition(b"\n")[2].count(b'"') % 2:
            return None
        if _has_blank_row(table.columns):
            return None
        columns = [
            _trimmed(table[str(i)]) if i < shape.width else pa.nulls(len(table), pa.string())
            for i in chosen
        ]
        return self._batch(chosen, columns, line_numbers, block.done)


def _trimmed(column: ArrowArray) -> ArrowArray:
    values = column.combine_chunks()
    return pc.utf8_trim_whitespace(values) if values.type == pa.string() else values


def _has_blank_row(columns: Sequence[ArrowArray]) -> bool:
    blank = None
    for column in columns:
        empty = pc.equal(_trimmed(column), "") if column.type == pa.string() else column.is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return False
    return True


def _filled_lines(first: int, content: bytes, expected: int) -> Sequence[int]:
    """Returns the numbers of the lines that are not empty, of which `expected` are likely."""
    if content.count(b"\n") == expected:
        return range(first, first + expected)
    return [number for number, line in enumerate(content.split(b"\n"), first) if line]


def _may_have_comments(content: bytes) -> bool:
    marks = [mark for mark in map(str.encode, COMMENT_MARKS) if mark in content]
    starts = (line.lstrip(b' \t"') for line in content.split(b"\n")) if marks else ()
    return any(line.startswith(tuple(marks)) for line in starts)


def _has_quote_after_spaces(content: bytes, separator: str) -> bool:
    """Whether a quoted cell may start after spaces, where Arrow takes its quotation marks for text.

    A doubled mark before a word does not count, since it lies within a cell: `"yes, ""sir"" "`.
    """
    escaped = re.escape(separator)
    pattern = rf'{escaped} +"(?!"[^"\s{escaped}])'
    return b' "' in content and re.search(pattern.encode(), content) is not None


def _collapse_spaces(content: bytes) -> bytes:
    codes = np.frombuffer(b"\n" + content.replace(b"\t", b" "), np.uint8)
    space, newline = codes == ord(" "), codes == ord("\n")
    redundant = space[1:] & (space | newline)[:-1]
    return bytes(codes[1:][~redundant].data).replace(b" \n", b"\n")
