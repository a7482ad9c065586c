"""Infers a text table's layout from its first lines."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from gputui.engine.errors import InputError
from gputui.engine.io.tables import columns, header, numbers, separators
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.extra_columns import PickExtraColumns
from gputui.engine.io.tables.header import RowShape, TableHead
from gputui.engine.io.tables.lines import COMMENT_MARKS, CsvRecord
from gputui.engine.io.tables.numbers import DecimalMark
from gputui.engine.io.tables.table import listing
from gputui.engine.text import excerpt

_MAX_SAMPLE_LINES = 20_000
_SAMPLE_LIMITS = ((1000, 0), (12, 2**16), (3, 2**19))
"""A sample ends on reaching any of these (lines, characters), not counting opening comments."""

_ColumnKind = Literal["numbers", "text", "empty"]


@dataclass(frozen=True)
class TableLayout:
    """How to parse a text table: its separator, decimal mark, first row and columns."""

    separator: str
    mark: DecimalMark | None
    shape: RowShape
    first_line: int
    """The line on which the rows start."""
    has_header: bool
    names: list[str]
    chosen: list[int]
    empty_columns: list[int]
    """The columns that were left out for being empty. A later number in one is an error."""
    notices: list[str]
    text_columns: list[int]
    """The chosen columns that are read as text."""


def find(
    path: Path, lines: list[str], options: TableConfig, pick_extras: PickExtraColumns | None = None
) -> TableLayout:
    """Infers the layout from `lines`, the start of the file, wherever `options` leave it open."""
    sample = _take_sample(lines[:_MAX_SAMPLE_LINES])
    # Trying each separator on a vast line takes seconds, and counting them does not.
    longest = max(sample, key=len)
    columns.check_width(path, max(len(longest.split(each)) for each in (None, *",;|")))
    separator, records = separators.find(path, sample, options)
    shape = _row_shape(path, records, separator == " ")
    head = header.split(path, records, shape, options.header)
    if not head.rows:
        raise InputError(f"{path} has no rows below its header")
    names = columns.make_names(path, max(shape.width, len(head.header)), head.header)
    kinds = _column_kinds(head.rows, len(names))
    _refuse_brackets(path, head.rows[0])
    index = header.has_index(head)
    numeric = [i for i in range(index, len(names)) if kinds[i] == "numbers"]
    # A column that starts with a long run of "none" has no numbers, but it may well have labels.
    filled = [
        i for i in range(index, len(names)) if any(any(r.cells[i : i + 1]) for r in head.rows)
    ]
    text = [i for i in filled if kinds[i] != "numbers"]
    extras = pick_extras(names, filled, text) if pick_extras else []
    chosen = columns.choose(path, names, options.columns, numeric, [each.column for each in extras])
    text_columns = [each.column for each in extras if each.as_text]
    for each in extras:
        kinds[each.column] = "numbers"  # so it is not among those left out
    plain = [i for i in chosen if i not in text_columns]
    notices = []
    if head.titles:
        first, count = head.titles[0], len(head.titles)
        more = f" and {count - 1:,} more" if count > 1 else ""
        notices.append(f"skipped as a title: line {first.line} ('{header.preview(first)}'){more}")
    if not options.columns:
        notices += _left_out_notices(head, names, kinds, index and 0 not in chosen)
    empty = [i for i, kind in enumerate(kinds) if kind == "empty"]
    mark = options.decimal
    return TableLayout(
        separator=separator,
        mark=_decimal_mark(path, head.rows, plain, separator) if mark == "auto" else mark,
        shape=shape,
        first_line=_first_line(records, head.rows[0]),
        has_header=bool(head.header),
        names=names,
        chosen=chosen,
        empty_columns=[] if options.columns else empty,
        notices=notices,
        text_columns=text_columns,
    )


def _take_sample(lines: list[str]) -> list[str]:
    line_count = characters = 0
    for number, line in enumerate(lines):
        if any(line_count >= count and characters > size for count, size in _SAMPLE_LIMITS):
            return lines[:number]
        if line_count or (line and not line.startswith(COMMENT_MARKS)):
            line_count, characters = line_count + 1, characters + len(line)
    return lines


def _row_shape(path: Path, records: list[CsvRecord], spaced: bool) -> RowShape:
    with_numbers = [record for record in records if any(map(numbers.is_number, record.cells))]
    rows = [record for record in with_numbers if not record.starts_like_comment] or with_numbers
    if rows:
        # In a short file, a title with a number in it must not outvote the rows.
        plain = [row for row in rows if numbers.is_number(row.cells[0])]
        width = Counter(len(row.cells) for row in rows + plain).most_common(1)[0][0]
        kinds = _column_kinds([row for row in rows if len(row.cells) == width], width)
        if numeric := [i for i, kind in enumerate(kinds) if kind == "numbers"]:
            return RowShape(width, numeric, spaced)
    filled = [record for record in records if record.filled]
    if not any(char.isdigit() for record in filled[1:] for char in "".join(record.cells)):
        within = (
            f" in its first {_MAX_SAMPLE_LINES:,} lines"
            if len(records) == _MAX_SAMPLE_LINES
            else ""
        )
        raise InputError(f"{path} has no rows of numbers{within}")
    raise InputError(
        f"{path} has no columns of plain numbers: line {filled[-1].line} is "
        f"'{header.preview(filled[-1])}'; remove any units from the cells, or set points.separator"
    )


def _column_kinds(rows: list[CsvRecord], width: int) -> list[_ColumnKind]:
    """Classifies each column. It is text only if most cells are, so a few bad cells are errors."""
    kinds: list[_ColumnKind] = []
    for i in range(width):
        cells = [row.cells[i] for row in rows if i < len(row.cells) and row.cells[i]]
        present = [cell for cell in cells if not numbers.is_absent(cell)]
        count = sum(map(numbers.is_number, present))
        if not present:
            kinds.append("empty")
        else:
            kinds.append("numbers" if 2 * count >= len(present) else "text")
    return kinds


def _refuse_brackets(path: Path, row: CsvRecord) -> None:
    """Refuses rows like [1, 2, 3], whose two ends would pass for text and leave one column."""
    opening, closing = row.cells[0], row.cells[row.filled - 1]
    inner = opening.lstrip("[("), closing.rstrip("])")
    if inner[0] != opening and inner[1] != closing and all(map(numbers.is_number, inner)):
        raise InputError(f"{path}, line {row.line}: remove the brackets around each row")


def _first_line(records: list[CsvRecord], first_row: CsvRecord) -> int:
    """Returns the first row's line, or that of any blank rows above it, which get a notice."""
    above = reversed(records[: records.index(first_row)])
    blank = takewhile(lambda record: not record.filled, above)
    return min((record.line for record in blank if record.cells), default=first_row.line)


def _left_out_notices(
    head: TableHead, names: list[str], kinds: list[_ColumnKind], index: bool
) -> list[str]:
    def example(i: int) -> str:
        cells = (row.cells[i] for row in head.rows if i < len(row.cells))
        return excerpt(next(cell for cell in cells if cell and not numbers.is_number(cell)), 20)

    def has_content(i: int) -> bool:
        return any(any(cells[i : i + 1]) for cells in (head.header, *(r.cells for r in head.rows)))

    text = [f"{names[i]} ('{example(i)}')" for i, kind in enumerate(kinds) if kind == "text"]
    empty = [names[i] for i, kind in enumerate(kinds) if kind == "empty" and has_content(i)]
    groups = {"an index": names[:index], "text": text, "empty": empty}
    return [f"left out as {why}: {listing(group)}" for why, group in groups.items() if group]


def _decimal_mark(
    path: Path, rows: list[CsvRecord], chosen: list[int], separator: str
) -> DecimalMark | None:
    """Returns the decimal mark that the rows use, if any. Refuses if it is ambiguous."""
    marked = [
        (row.line, cell)
        for row in rows
        for i in chosen
        for cell in row.cells[i : i + 1]
        if ("." in cell or "," in cell) and numbers.is_number(cell)
    ]
    if mark := numbers.likelier_mark(cell for _, cell in marked):
        return mark
    # A point is taken as decimal, except in files with semicolons, whose locales put it between
    # thousands.
    for line, cell in marked:
        if "," in cell or separator == ";":
            raise InputError(
                f"{path}, line {line}: the mark in '{excerpt(cell)}' may be for decimals or for "
                "thousands; set points.decimal to point or comma, whichever marks decimals"
            )
    return None
