"""Reads a text file as blocks of whole lines."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gputui.engine import text
from gputui.engine.errors import InputError
from gputui.engine.io.source_file import Source

MAX_TABLE_LINE = 2**20
"""The longest line of a text table, in bytes of UTF-8."""
MAX_RECORD = 64 * 2**20
"""The largest record of JSON, or of a CSV file of documents."""


class LineBlock(NamedTuple):
    """A run of whole lines, with its position in the file."""

    content: bytes
    """The lines, each ending in a newline, in UTF-8 or Windows-1252."""
    line: int
    """The number of the first line."""
    done: float
    """The share of the file read so far."""

    def split(self) -> list[str]:
        """Decodes the content into lines."""
        return text.decode(self.content).split("\n")[:-1]

    def from_line(self, line: int) -> "LineBlock":
        """Returns the rest of the block, starting with this line of the file."""
        return LineBlock(self.content.split(b"\n", line - self.line)[-1], line, self.done)


def utf8_chunks(source: Source) -> Iterator[tuple[bytes, float]]:
    """Yields a file's text without a BOM or a wide encoding, with the share read so far."""
    size, bytes_read = max(source.file.stat().st_size, 1), 0

    def chunks() -> Iterator[bytes]:
        nonlocal bytes_read
        for chunk, position in source.chunks():
            bytes_read = position
            yield chunk

    for chunk in text.to_utf8(chunks(), errors="replace"):
        yield chunk, bytes_read / size


def blocks(source: Source, max_line: int) -> Iterator[LineBlock]:
    """Reads a file as blocks of whole lines, with its line ends turned into newlines."""
    line, rest = 1, b""
    for chunk, done in utf8_chunks(source):
        content, trailing_cr = rest + chunk, b""
        if b"\r" in content:
            if content.endswith(b"\r"):  # its newline may be in the next chunk
                content, trailing_cr = content[:-1], b"\r"
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        _check_content(source.path, content, line, max_line)
        end = content.rfind(b"\n") + 1
        rest = content[end:] + trailing_cr
        if end:
            yield LineBlock(content[:end], line, done)
            line += content.count(b"\n")
    if rest := rest.rstrip(b"\r\x1a"):  # DOS ended files with Ctrl-Z
        yield LineBlock(rest + b"\n", line, 1)


def first_block(source: Source, max_line: int) -> tuple[LineBlock, Iterator[LineBlock]]:
    """Returns a file's first block, and the others. Refuses an empty file."""
    rest = blocks(source, max_line)
    first = next(rest, None)
    if first is None:
        raise InputError(f"{source.path} is empty")
    # A last line with no newline is a block of its own, and a short file is best seen whole.
    if first.done == 1 and (second := next(rest, None)):
        if second.content.count(b"\n") > 1:
            return first, chain([second], rest)
        first = LineBlock(first.content + second.content, first.line, 1)
    return first, rest


def long_line_error(path: Path, line: int, limit: int) -> InputError:
    return InputError(
        f"{path}, line {line} is longer than the limit of {text.format_bytes(limit)}: "
        "each record needs a line of its own"
    )


def zero_byte_error(path: Path, line: int) -> InputError:
    return InputError(
        f"{path} has a zero byte in line {line}: it is damaged, "
        "or in a binary format that gputui does not read"
    )


def _check_content(path: Path, content: bytes, line: int, max_line: int) -> None:
    """Refuses a zero byte, or a line longer than `max_line`."""
    if (zero := content.find(b"\0")) >= 0:
        raise zero_byte_error(path, line + content.count(b"\n", 0, zero))
    start = 0
    while len(content) - start > max_line:
        end = content.rfind(b"\n", start, start + max_line + 1)
        if end < 0:
            raise long_line_error(path, line + content.count(b"\n", 0, start), max_line)
        start = end + 1
