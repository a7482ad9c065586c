"""Splits a text table into blocks of whole lines, and lines into records of cells."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gputui.engine import text
from gputui.engine.errors import InputError
from gputui.engine.io.tables import numbers
from gputui.engine.io.tables.table import Source

MAX_LINE = 2**20
"""The longest line allowed, in bytes of UTF-8."""

COMMENT_MARKS = ("#", "%", "//", "```")


class LineBlock(NamedTuple):
    """A run of whole lines from a text table, with its position in the file."""

    content: bytes
    """The lines, each ending in a newline, in UTF-8 or Windows-1252."""
    line: int
    """The number of the first line."""
    done: float
    """The share of the file read so far."""


class CsvRecord(NamedTuple):
    """The cells of one row, title or comment, and the line on which it starts."""

    line: int
    cells: list[str]
    """The cells, stripped of spaces and quotes."""

    @property
    def filled(self) -> int:
        """The number of cells, not counting the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    @property
    def starts_like_comment(self) -> bool:
        """Whether the first cell starts with a comment mark, and is no spreadsheet error."""
        first = self.cells[0] if self.cells else ""
        return first.startswith(COMMENT_MARKS) and not numbers.is_error(first)


class UnclosedQuote(Exception):
    """A quoted cell has no proper closing quote."""

    def __init__(self, line: int, at_end: bool) -> None:
        self.line = line
        self.at_end = at_end
        """Whether the input ended inside the quote, so that more lines may close it."""


def blocks(source: Source) -> Iterator[LineBlock]:
    """Reads a file as blocks of whole lines, with its line ends turned into newlines."""
    size, bytes_read = source.file.stat().st_size, 0

    def chunks() -> Iterator[bytes]:
        nonlocal bytes_read
        for chunk, position in source.chunks():
            bytes_read = position
            yield chunk

    line, rest = 1, b""
    for chunk in text.to_utf8(chunks(), errors="replace"):
        content, trailing_cr = rest + chunk, b""
        if b"\r" in content:
            if content.endswith(b"\r"):  # its newline may be in the next chunk
                content, trailing_cr = content[:-1], b"\r"
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        _check_content(source, content, line)
        end = content.rfind(b"\n") + 1
        rest = content[end:] + trailing_cr
        if end:
            yield LineBlock(content[:end], line, bytes_read / size)
            line += content.count(b"\n")
    if rest := rest.rstrip(b"\r\x1a"):  # DOS ended files with Ctrl-Z
        yield LineBlock(rest + b"\n", line, 1)


def split(content: bytes) -> list[str]:
    """Decodes a block's content into lines."""
    return text.decode(content).split("\n")[:-1]


def records(lines: list[str], first: int, separator: str) -> Iterator[CsvRecord]:
    """Parses `lines`, which are numbered from `first`. A quoted cell may span several lines."""
    if separator == " ":
        lines = [line.replace("\t", " ").replace("\u00a0", " ").strip() for line in lines]
    terminated = (line + "\n" for line in lines)
    reader = csv.reader(terminated, delimiter=separator, skipinitialspace=True, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            at_end = "end of data" in str(error)
            if at_end or reader.line_num > start + 1 or "field limit" in str(error):
                raise UnclosedQuote(first + start, at_end) from None
            # Text after a closing quote is harmless while it takes in no other row.
            cells = _parse_leniently(lines[start], first + start, separator)
        yield CsvRecord(first + start, [cell.strip() for cell in cells])


def unclosed_quote_error(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: a quote is not closed, "
        f"or a cell is longer than the limit of {csv.field_size_limit():,} characters"
    )


def long_line_error(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line} is longer than the limit of {text.format_bytes(MAX_LINE)}: "
        "each point needs a line of its own"
    )


def _parse_leniently(line: str, number: int, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise UnclosedQuote(number, at_end=False) from None


def _check_content(source: Source, content: bytes, line: int) -> None:
    """Refuses a zero byte, or a line longer than `MAX_LINE`."""
    if (zero := content.find(b"\0")) >= 0:
        line += content.count(b"\n", 0, zero)
        raise InputError(
            f"{source.path} has a zero byte in line {line}: it is damaged, "
            "or not CSV, TSV, .npy, .npz, Parquet, .fvecs or .bvecs"
        )
    start = 0
    while len(content) - start > MAX_LINE:
        end = content.rfind(b"\n", start, start + MAX_LINE + 1)
        if end < 0:
            raise long_line_error(source.path, line + content.count(b"\n", 0, start))
        start = end + 1
