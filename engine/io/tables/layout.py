"""How a text table is laid out, as its first lines show."""

from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal

from gputui.engine.errors import InputError
from gputui.engine.io.tables import columns, header, numbers, separators
from gputui.engine.io.tables.config import TableConfig
from gputui.engine.io.tables.extra_columns import PickExtraColumns
from gputui.engine.io.tables.header import Shape, Top
from gputui.engine.io.tables.lines import COMMENT_MARKS, Record
from gputui.engine.io.tables.numbers import Mark
from gputui.engine.io.tables.table import listing
from gputui.engine.text import excerpt

_MOST_LINES = 20_000
_ENOUGH = ((1000, 0), (12, 2**16), (3, 2**19))
"""A sample is complete at any of these counts of lines and characters, opening comments apart."""

_Kind = Literal["numbers", "text", "empty"]


@dataclass(frozen=True)
class Layout:
    separator: str
    mark: Mark | None
    shape: Shape
    first_line: int
    """Where the rows start."""
    headed: bool
    names: list[str]
    chosen: list[int]
    vacant: list[int]
    """Columns left out for being empty, which they must then remain."""
    notices: list[str]
    worded: list[int]
    """Those of the chosen columns that are read as text."""


def find(
    path: Path, lines: list[str], options: TableConfig, set_aside: PickExtraColumns | None = None
) -> Layout:
    sample = _sample(lines[:_MOST_LINES])
    # Trying each separator on a vast line takes seconds, and counting them does not.
    longest = max(sample, key=len)
    columns.check_width(path, max(len(longest.split(each)) for each in (None, *",;|")))
    separator, records = separators.find(path, sample, options)
    shape = _shape(path, records, separator == " ")
    top = header.split(path, records, shape, options.header)
    if not top.rows:
        raise InputError(f"{path} has no rows below its header")
    names = columns.named(path, max(shape.width, len(top.header)), top.header)
    kinds = _kinds(top.rows, len(names))
    _refuse_brackets(path, top.rows[0])
    index = header.has_index(top)
    numeric = [i for i in range(index, len(names)) if kinds[i] == "numbers"]
    # A column that starts with a long run of "none" has no numbers, but it may well have labels.
    filled = [i for i in range(index, len(names)) if any(any(r.cells[i : i + 1]) for r in top.rows)]
    text = [i for i in filled if kinds[i] != "numbers"]
    aside = set_aside(names, filled, text) if set_aside else []
    chosen = columns.choose(path, names, options.columns, numeric, [each.column for each in aside])
    worded = [each.column for each in aside if each.worded]
    for each in aside:
        kinds[each.column] = "numbers"  # so it is not among those left out
    plain = [i for i in chosen if i not in worded]
    notices = []
    if top.titles:
        first, count = top.titles[0], len(top.titles)
        more = f" and {count - 1:,} more" if count > 1 else ""
        notices.append(f"skipped as a title: line {first.line} ('{header.show(first)}'){more}")
    if not options.columns:
        notices += _left_out(top, names, kinds, index and 0 not in chosen)
    return Layout(
        separator,
        _mark(path, top.rows, plain, separator) if options.decimal == "auto" else options.decimal,
        shape,
        _start(records, top.rows[0]),
        bool(top.header),
        names,
        chosen,
        [] if options.columns else [i for i, kind in enumerate(kinds) if kind == "empty"],
        notices,
        worded,
    )


def _sample(lines: list[str]) -> list[str]:
    counted = characters = 0
    for number, line in enumerate(lines):
        if any(counted >= least and characters > most for least, most in _ENOUGH):
            return lines[:number]
        if counted or (line and not line.startswith(COMMENT_MARKS)):
            counted, characters = counted + 1, characters + len(line)
    return lines


def _shape(path: Path, records: list[Record], spaced: bool) -> Shape:
    with_numbers = [record for record in records if any(map(numbers.is_number, record.cells))]
    rows = [record for record in with_numbers if not record.remark] or with_numbers
    if rows:
        # In a short file, a title with a number in it must not outvote the rows.
        plain = [row for row in rows if numbers.is_number(row.cells[0])]
        width = Counter(len(row.cells) for row in rows + plain).most_common(1)[0][0]
        kinds = _kinds([row for row in rows if len(row.cells) == width], width)
        if numeric := [i for i, kind in enumerate(kinds) if kind == "numbers"]:
            return Shape(width, numeric, spaced)
    filled = [record for record in records if record.filled]
    if not any(char.isdigit() for record in filled[1:] for char in "".join(record.cells)):
        within = f" in its first {_MOST_LINES:,} lines" if len(records) == _MOST_LINES else ""
        raise InputError(f"{path} has no rows of numbers{within}")
    raise InputError(
        f"{path} has no columns of plain numbers: line {filled[-1].line} is "
        f"'{header.show(filled[-1])}'; remove any units from the cells, or set points.separator"
    )


def _kinds(rows: list[Record], width: int) -> list[_Kind]:
    """A column is text only if most of it is, so that a few bad cells are seen as such."""
    kinds: list[_Kind] = []
    for i in range(width):
        cells = [row.cells[i] for row in rows if i < len(row.cells) and row.cells[i]]
        present = [cell for cell in cells if not numbers.is_absent(cell)]
        count = sum(map(numbers.is_number, present))
        if not present:
            kinds.append("empty")
        else:
            kinds.append("numbers" if 2 * count >= len(present) else "text")
    return kinds


def _refuse_brackets(path: Path, row: Record) -> None:
    """The two ends of [1, 2, 3] would pass for text, and leave one column of the three."""
    opening, closing = row.cells[0], row.cells[row.filled - 1]
    inner = opening.lstrip("[("), closing.rstrip("])")
    if inner[0] != opening and inner[1] != closing and all(map(numbers.is_number, inner)):
        raise InputError(f"{path}, line {row.line}: remove the brackets around each row")


def _start(records: list[Record], first_row: Record) -> int:
    """The first row's line, or that of any rows of empty cells above it, which get a notice."""
    above = reversed(records[: records.index(first_row)])
    blank = takewhile(lambda record: not record.filled, above)
    return min((record.line for record in blank if record.cells), default=first_row.line)


def _left_out(top: Top, names: list[str], kinds: list[_Kind], index: bool) -> list[str]:
    def example(i: int) -> str:
        cells = (row.cells[i] for row in top.rows if i < len(row.cells))
        return excerpt(next(cell for cell in cells if cell and not numbers.is_number(cell)), 20)

    def shows(i: int) -> bool:
        return any(any(cells[i : i + 1]) for cells in (top.header, *(r.cells for r in top.rows)))

    text = [f"{names[i]} ('{example(i)}')" for i, kind in enumerate(kinds) if kind == "text"]
    empty = [names[i] for i, kind in enumerate(kinds) if kind == "empty" and shows(i)]
    groups = {"an index": names[:index], "text": text, "empty": empty}
    return [f"left out as {why}: {listing(group)}" for why, group in groups.items() if group]


def _mark(path: Path, rows: list[Record], chosen: list[int], separator: str) -> Mark | None:
    marked = [
        (row.line, cell)
        for row in rows
        for i in chosen
        for cell in row.cells[i : i + 1]
        if ("." in cell or "," in cell) and numbers.is_number(cell)
    ]
    if mark := numbers.likelier_mark(cell for _, cell in marked):
        return mark
    # A point is taken at face value, but for files with semicolons: their locales group with it.
    for line, cell in marked:
        if "," in cell or separator == ";":
            raise InputError(
                f"{path}, line {line}: the mark in '{excerpt(cell)}' may be for decimals or for "
                "thousands; set points.decimal to point or comma, whichever marks decimals"
            )
    return None
