"""Telling a text table's titles and header from its first row of data."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gputui.engine.errors import InputError
from gputui.engine.io.tables import numbers
from gputui.engine.io.tables.lines import COMMENT_MARKS, Record
from gputui.engine.text import excerpt


class Shape(NamedTuple):
    """What most rows look like."""

    width: int
    numeric: Sequence[int]
    spaced: bool
    """Spaces separate the cells, so any title has several."""

    def numbers_in(self, record: Record) -> list[str]:
        return [record.cells[i] if i < len(record.cells) else "" for i in self.numeric]

    def is_comment(self, record: Record) -> bool:
        """A row whose first column is text may well start with #."""
        return record.remark and not (
            self.numeric[0] > 0
            and len(record.cells) == self.width
            and not (self.spaced and record.cells[0] in COMMENT_MARKS)
            and any(map(numbers.is_number, self.numbers_in(record)))
        )


class Top(NamedTuple):
    titles: list[Record]
    header: list[str]
    rows: list[Record]


def split(path: Path, records: list[Record], shape: Shape, choice: str) -> Top:
    """`choice` is `points.header`."""
    filled = [record for record in records if record.filled]
    body = [record for record in filled if not shape.is_comment(record)]
    start = _first_row(body, shape, choice)
    above, rows = body[:start], body[start:]
    if choice == "no" or not rows:
        return Top(above, [], rows)
    if above and (header := _header(path, above, rows, shape, choice)):
        return Top(above[:-1], header, rows)
    first, comments = rows[0], [record for record in filled if record.line < rows[0].line]
    if comments and comments[-1].remark and (header := _commented(comments[-1], shape)):
        return Top(above, header, rows)
    if choice == "yes" or (not first.cells[0] and _counts_rows(rows[1:], strictly=True)):
        return Top(above, first.cells, rows[1:])
    if _is_series(rows, shape):
        raise InputError(
            f"{path}, line {first.line}: '{show(first)}' may be a header of numbers or the "
            "first point; set points.header to yes or no"
        )
    return Top(above, [], rows)


def has_index(top: Top) -> bool:
    """The first column numbers the rows and has no name, as pandas and R write it."""
    return top.header[:1] in ([""], ["Unnamed: 0"]) and _counts_rows(top.rows, strictly=False)


def show(record: Record) -> str:
    return excerpt(" ".join(cell for cell in record.cells if cell))


def _is_word(cell: str) -> bool:
    """Neither a number, nor a mistyped or missing one."""
    mistyped = re.fullmatch(r"[\d\s.,+-]+", cell)
    return not (mistyped or numbers.is_absent(cell) or numbers.is_number(cell))


def _is_names(record: Record, shape: Shape) -> bool:
    cells = shape.numbers_in(record)
    return any(map(_is_word, cells)) and not any(map(numbers.is_number, cells))


def _first_row(body: list[Record], shape: Shape, choice: str) -> int:
    """Where the data starts: at the first record that cannot be a title or a header."""

    def is_title(record: Record) -> bool:
        short = len(record.cells) != shape.width if shape.spaced else record.filled == 1
        in_numbers = shape.numeric[0] == 0 or len(record.cells) == 1
        if short and shape.width > 1 and in_numbers and _is_word(record.cells[0]):
            return True
        fits = shape.numeric[-1] < record.filled <= shape.width
        return _is_names(record, shape) and not (choice == "no" and fits)

    whole = (all(map(numbers.is_number, shape.numbers_in(record))) for record in body)
    sound = next((i for i, is_whole in enumerate(whole) if is_whole), 0)
    # Whatever is above a header is a title, even with a number in it: "Year,2024".
    named = [i for i in range(sound) if all(map(_is_word, shape.numbers_in(body[i])[-2:]))]
    start = 0
    if named and choice != "no" and _is_names(body[named[0]], shape):
        start = named[0] * all(_is_word(record.cells[0]) for record in body[: named[0]])
    start = next((i for i in range(start, len(body)) if not is_title(body[i])), len(body))
    # A lone word right under a full header is a bad row, and not another title.
    if start > 1 and choice != "no" and not shape.spaced:
        names, last = body[start - 2 : start]
        if last.filled == 1 < names.filled == shape.width and names.line + 1 == last.line:
            return start - 1
    return start


def _header(
    path: Path, above: list[Record], rows: list[Record], shape: Shape, choice: str
) -> list[str]:
    """The names in the last record `above` the rows, unless it is a title."""
    last, needed = above[-1], shape.numeric[-1] + 1
    if len(last.cells) == shape.width - 1 == last.filled:  # R leaves out the index's name
        numbered = _counts_rows(rows, strictly=True) and rows[0].cells[0] == "1"
        if numbered or (shape.numeric[0] == 1 and last.filled > 1):
            return ["", *last.cells]
    if shape.spaced and last.filled != shape.width:
        return []
    if last.filled == 1 < needed:
        return []
    if len(last.cells) < needed and choice == "auto":
        raise InputError(
            f"{path}, line {last.line} has {last.filled} names for rows of {shape.width} cells; "
            "set points.header=no if it is a title, and quote any numbers that hold commas"
        )
    if choice == "auto" and len(above) > 1:
        other = above[-2]
        if other.line + 1 == last.line and other.filled == last.filled and all(other.cells[1:]):
            raise InputError(
                f"{path}, line {last.line}: '{show(last)}' may be the header, or a row that "
                f"lacks its numbers under the header in line {other.line}; correct the row, "
                "or set points.header=yes to take it as the header"
            )
    return last.cells


def _commented(record: Record, shape: Shape) -> list[str]:
    """The names in a comment, which is how `numpy.savetxt` writes a header."""
    cells = [record.cells[0].lstrip("#%/ "), *record.cells[1:]]
    if shape.spaced and not cells[0]:
        del cells[0]
    fits = len(cells) == shape.width > 1 and all(map(_is_word, cells[1:]))
    return cells if fits else []


def _counts_rows(rows: list[Record], *, strictly: bool) -> bool:
    """The first cells are whole numbers, which `strictly` count up from 0 or 1."""
    firsts = [row.cells[0] for row in rows]
    counts = ([str(start + i) for i in range(len(rows))] for start in (0, 1))
    return bool(rows) and (firsts in counts if strictly else all(map(str.isdigit, firsts)))


def _is_series(rows: list[Record], shape: Shape) -> bool:
    """The first row alone runs as 0 1 2 or 2021 2022 2023 do, and is unlike the others."""

    def integers(record: Record) -> list[int]:
        cells = shape.numbers_in(record)
        whole = all(re.fullmatch("-?[0-9]{1,9}", cell) for cell in cells)
        return [int(cell) for cell in cells] if whole else []

    def runs(values: list[int]) -> bool:
        steps = {after - before for before, after in pairwise(values)}
        return len(steps) == 1 and (steps == {1} or (len(values) > 2 and min(steps) > 0))

    first = integers(rows[0])
    if not runs(first) or len(rows) < 2:
        return False
    others = [integers(row) for row in rows[1:]]
    years = first[0] >= 1900 and first[-1] <= 2100
    telling = len(first) > 3 or years or (first[0] == 0 and len(first) > 2)
    return not any(others) or (telling and not any(map(runs, others)))
