"""From a text file in any usual encoding to blocks of whole lines, and from those to cells."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gputui.engine import text
from gputui.engine.errors import InputError
from gputui.engine.io.tables import numbers
from gputui.engine.io.tables.table import Source

MAX_LINE = 2**20
"""Bytes, as UTF-8."""

COMMENT_MARKS = ("#", "%", "//", "```")


class Block(NamedTuple):
    content: bytes
    """Whole lines, each ending in a newline, in UTF-8 or Windows-1252."""
    line: int
    """The number of the first."""
    done: float
    """The share of the file read so far."""


class Record(NamedTuple):
    line: int
    cells: list[str]
    """Stripped of spaces and quotes."""

    @property
    def filled(self) -> int:
        """The number of cells, less the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    @property
    def remark(self) -> bool:
        """It starts as a comment does."""
        first = self.cells[0] if self.cells else ""
        return first.startswith(COMMENT_MARKS) and not numbers.is_error(first)


class OpenQuote(Exception):
    """A quoted cell is not closed as it should be."""

    def __init__(self, line: int, at_end: bool) -> None:
        self.line = line
        self.at_end = at_end
        """More lines may yet close it."""


def blocks(source: Source) -> Iterator[Block]:
    """Reads a file as blocks of whole lines, with its line ends turned into newlines."""
    size, bytes_read = source.file.stat().st_size, 0

    def chunks() -> Iterator[bytes]:
        nonlocal bytes_read
        for chunk, position in source.chunks():
            bytes_read = position
            yield chunk

    line, rest = 1, b""
    for chunk in text.to_utf8(chunks(), errors="replace"):
        content, held = rest + chunk, b""
        if b"\r" in content:
            if content.endswith(b"\r"):  # its newline may be in the next chunk
                content, held = content[:-1], b"\r"
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        _check(source, content, line)
        end = content.rfind(b"\n") + 1
        rest = content[end:] + held
        if end:
            yield Block(content[:end], line, bytes_read / size)
            line += content.count(b"\n")
    if rest := rest.rstrip(b"\r\x1a"):  # DOS ended files with Ctrl-Z
        yield Block(rest + b"\n", line, 1)


def split(content: bytes) -> list[str]:
    return text.decode(content).split("\n")[:-1]


def records(lines: list[str], first: int, separator: str) -> Iterator[Record]:
    """The cells of `lines`, which are numbered from `first`. A quoted cell may span several."""
    if separator == " ":
        lines = [line.replace("\t", " ").replace("\u00a0", " ").strip() for line in lines]
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            at_end = "end of data" in str(error)
            if at_end or reader.line_num > start + 1 or "field limit" in str(error):
                raise OpenQuote(first + start, at_end) from None
            # Text after a closing quote is harmless while it takes in no other row.
            cells = _loosely(lines[start], first + start, separator)
        yield Record(first + start, [cell.strip() for cell in cells])


def unclosed(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: a quote is not closed, "
        f"or a cell is longer than the limit of {csv.field_size_limit():,} characters"
    )


def too_long(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line} is longer than the limit of {text.format_bytes(MAX_LINE)}: "
        "each point needs a line of its own"
    )


def _loosely(line: str, number: int, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise OpenQuote(number, at_end=False) from None


def _check(source: Source, content: bytes, line: int) -> None:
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
            raise too_long(source.path, line + content.count(b"\n", 0, start))
        start = end + 1
