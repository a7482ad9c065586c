"""Infers a text table's layout from its first lines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.io.records import cells, fields
from gputui.engine.io.records.config import CsvConfig
from gputui.engine.io.records.delimited import header, separators, text_header
from gputui.engine.io.records.delimited import rows as csv_rows
from gputui.engine.io.records.delimited.header import RowShape, TableHead
from gputui.engine.io.records.delimited.rows import COMMENT_MARKS, CsvRow, Dialect

QUOTES_ADVICE = "; set points.quotes=no if quotation marks are part of the text"

_MAX_SAMPLE_LINES = 20_000
_MAX_TITLES = 20
_SAMPLE_LIMITS = ((1000, 0), (12, 2**16), (3, 2**19))
"""A sample ends on reaching any of these (lines, characters), not counting opening comments."""


@dataclass(frozen=True)
class CsvLayout:
    """How to parse a text table: its dialect, its first row and its columns."""

    dialect: Dialect
    shape: RowShape
    first_line: int
    """The line on which the rows start."""
    names: list[str]
    fewest_cells: int
    index_columns: int
    sample: list[CsvRow]
    notices: list[str]


def find(path: Path, lines: list[str], options: CsvConfig) -> CsvLayout:
    """Infers the layout from `lines`, the start of the file, wherever `options` leave it open."""
    sample = _take_sample(lines[:_MAX_SAMPLE_LINES])
    # Trying each separator on a vast line takes seconds, and counting them does not.
    longest = max(sample, key=len)
    fields.check_width(path, max(len(longest.split(each)) for each in (None, *",;|")))
    declared, sample = separators.take_declared(sample)
    dialect = separators.find(path, sample, options, declared)
    rows, unclosed = csv_rows.parse_sample(sample, dialect)
    if unclosed and sum(bool(row.filled) for row in rows) < 2:
        raise csv_rows.unclosed_quote_error(path, unclosed, QUOTES_ADVICE)
    shape = _row_shape(rows, spaced=dialect.separator == " ")
    if shape.numeric:
        head = header.split(path, rows, shape, options)
    elif len(rows) == _MAX_SAMPLE_LINES:
        raise InputError(f"{path} has no rows in its first {_MAX_SAMPLE_LINES:,} lines")
    else:
        has_header = partial(text_header.heads_categories, path, options.header)
        head = text_header.split(rows, shape, has_header)
    if head.rows:
        _refuse_brackets(path, head.rows[0])
    unnamed = header.count_index_columns(head)
    index_columns = {"auto": unnamed, "yes": max(unnamed, 1), "no": 0}[options.index]
    return build(path, dialect, shape, rows, head, index_columns)


def build(
    path: Path,
    dialect: Dialect,
    shape: RowShape,
    rows: list[CsvRow],
    head: TableHead,
    index_columns: int,
) -> CsvLayout:
    """Makes the layout of a file whose first `rows` have been divided into `head`."""
    if not head.rows:
        raise InputError(f"{path} has no rows below its header")
    names = fields.make_names(path, max(shape.width, len(head.header)), head.header)
    notices = []
    if head.titles:
        first, count = head.titles[0], len(head.titles)
        more = f" and {count - 1:,} more" if count > 1 else ""
        notices.append(f"skipped as a title: line {first.line} ('{header.preview(first)}'){more}")
    # A row may stop short of its last text cells, since no number can then have moved.
    fewest_cells = shape.numeric[-1] + 1 if shape.numeric else shape.width
    return CsvLayout(
        dialect=dialect,
        shape=shape,
        first_line=_first_line(rows, head.rows[0], shape),
        names=names,
        fewest_cells=len(names) if shape.spaced else fewest_cells,
        index_columns=index_columns,
        sample=head.rows,
        notices=notices,
    )


def _take_sample(lines: list[str]) -> list[str]:
    line_count = characters = 0
    for number, line in enumerate(lines):
        if any(line_count >= count and characters > size for count, size in _SAMPLE_LIMITS):
            return lines[:number]
        if line_count or (line and not line.startswith(COMMENT_MARKS)):
            line_count, characters = line_count + 1, characters + len(line)
    return lines


def _row_shape(rows: list[CsvRow], spaced: bool) -> RowShape:
    with_numbers = [row for row in rows if any(map(cells.is_number, row.cells))]
    if voters := [row for row in with_numbers if not row.starts_like_comment] or with_numbers:
        # In a short file, a title with a number in it must not outvote the rows.
        plain = [row for row in voters if cells.is_number(row.cells[0])]
        width = Counter(len(row.cells) for row in voters + plain).most_common(1)[0][0]
        full = [row for row in voters if len(row.cells) == width]
        # Among many rows of text, a few names such as 1917 do not make a column of numbers.
        others = [row for row in rows if len(row.cells) == width and not row.starts_like_comment]
        full = others if len(others) > len(full) + _MAX_TITLES else full
        if numeric := [i for i in range(width) if _mostly_numbers([row.cells[i] for row in full])]:
            return RowShape(width, numeric, spaced)
    return RowShape(separators.usual_width(rows), (), spaced)


def _mostly_numbers(column: Sequence[str]) -> bool:
    present = [cell for cell in column if not cells.is_absent(cell)]
    return bool(present) and 2 * sum(map(cells.is_number, present)) >= len(present)


def _refuse_brackets(path: Path, row: CsvRow) -> None:
    """Refuses rows like [1, 2, 3], whose two ends would pass for text and leave one column."""
    opening, closing = row.cells[0], row.cells[row.filled - 1]
    inner = opening.lstrip("[("), closing.rstrip("])")
    if inner[0] != opening and inner[1] != closing and all(map(cells.is_number, inner)):
        raise InputError(
            f"{path}, line {row.line}: remove the brackets around each row, "
            "or name the file .jsonl if each line is JSON"
        )


def _first_line(rows: list[CsvRow], first_row: CsvRow, shape: RowShape) -> int:
    """Returns the first row's line, or that of any skipped rows above it, which get a notice.

    Those are blank rows, and comments that may have been meant as rows, such as `#5,1,2`.
    """

    def is_skipped(row: CsvRow) -> bool:
        return not row.filled or shape.is_comment(row)

    def is_like_row(row: CsvRow) -> bool:
        return len(row.cells) == shape.width and any(map(cells.is_number, row.cells[1:]))

    above = rows[: rows.index(first_row)][::-1]
    blank = [row for row in takewhile(lambda row: not row.filled, above) if row.cells]
    comments = filter(is_like_row, takewhile(is_skipped, above))
    return min(row.line for row in (first_row, *blank, *comments))
