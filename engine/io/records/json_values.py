"""Streams the values of a JSON lines file, or of one JSON array, each with its line."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gputui.engine import text
from gputui.engine.errors import InputError
from gputui.engine.io.records import formats, lines
from gputui.engine.io.source_file import Source

_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")
_LINES_OF_ARRAYS = re.compile(rb"\s*\[[^\n]*\]\s*\n\s*\[")
_INDENTED_OBJECT = re.compile(rb"\s*\{[ \t\r]*\n")
_SPACE = re.compile(r"\s*")
_LONGEST_TOKEN = 32
"""An error this near the end of what has been read may only mean that a token is cut in two."""


class Values(NamedTuple):
    """Consecutive values, the line on which each starts, and the share of the file read."""

    values: list[Any]
    lines: list[int]
    done: float


def is_one_per_line(source: Source) -> bool:
    """Tells JSON lines from an array, or from objects that are indented over several lines."""
    head = formats.utf8_head(source.head())
    if not head.lstrip().startswith(b"["):
        return not _INDENTED_OBJECT.match(head)
    named_lines = source.suffix in formats.JSON_LINES_SUFFIXES
    return bool(_LINES_OF_ARRAYS.match(head) or (named_lines and not _ARRAY_OF_OBJECTS.match(head)))


def first_values(source: Source, limit: int) -> Values:
    """Returns up to `limit` of a file's first values, and only one if it has no more."""
    if is_one_per_line(source):
        blocks = lines.blocks(source, lines.MAX_RECORD)
        batches: Iterator[Values] = (parse_lines(source.path, block, limit) for block in blocks)
    else:
        batches = stream(source, limit)
    values, numbers = [], []
    for batch in batches:
        values += batch.values
        numbers += batch.lines
        if len(values) > 1:
            break
    return Values(values[:limit], numbers[:limit], 0)


def all_values(source: Source) -> Iterator[Values]:
    """Yields every value of a file in batches, whether it is JSON lines or an array."""
    if not is_one_per_line(source):
        return stream(source)
    return (parse_lines(source.path, block) for block in lines.blocks(source, lines.MAX_RECORD))


def stream(source: Source, batch_size: int = 2**16) -> Iterator[Values]:
    """Yields the items of an array, or objects that follow one another, in batches."""
    return _Stream(source).batches(batch_size)


def parse_lines(path: Path, block: lines.LineBlock, limit: int = -1) -> Values:
    """Returns the value on each line of a block, or on its first `limit` lines that have one."""
    decode = msgspec.json.Decoder().decode
    values, numbers = [], []
    for number, line in enumerate(io.BytesIO(block.content), block.line):
        if not line.isspace():
            try:
                values.append(decode(line))
            except (ValueError, RecursionError):
                values.append(_decode_slowly(path, line[:-1], number))
            numbers.append(number)
            if len(numbers) == limit:
                break
    return Values(values, numbers, block.done)


def _decode_slowly(path: Path, line: bytes, number: int) -> Any:
    """Uses Python's parser, which accepts the NaN that Python writes and explains its errors."""
    try:
        return json.loads(text.decode(line))
    except json.JSONDecodeError as error:
        raise _malformed(
            path, number, f"{error.msg.removesuffix(' at')} at character {error.colno}"
        ) from None
    except (ValueError, RecursionError):
        raise _malformed(path, number, "it is nested too deeply, or has a vast number") from None


def _malformed(path: Path, line: int, reason: str) -> InputError:
    return InputError(f"{path}, line {line} is not valid JSON: {reason[0].lower()}{reason[1:]}")


class _Stream:
    """Parses the items of an array, or objects one after another, holding only a few at a time."""

    def __init__(self, source: Source) -> None:
        self._path, self._chunks = source.path, lines.utf8_chunks(source)
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._json = json.JSONDecoder()
        self._text, self._at, self._line, self._done = "", 0, 1, 0.0

    def batches(self, size: int) -> Iterator[Values]:
        in_array = self._peek() == "["
        self._advance(self._at + in_array)
        batch = Values([], [], self._done)
        while self._peek() != ("]" if in_array else ""):
            batch.lines.append(self._line)
            batch.values.append(self._value())
            if in_array and self._peek() != "]":
                self._expect(",", "a comma or the array's closing bracket is missing")
            if len(batch.values) >= size or self._done > batch.done:
                yield batch
                batch = Values([], [], self._done)
        self._advance(self._at + in_array)
        self._expect("", "there is more after the array's closing bracket")
        yield batch._replace(done=1)

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._json.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = error.pos > len(self._text) - _LONGEST_TOKEN
                if (near_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                line = self._line + self._text.count("\n", self._at, error.pos)
                raise _malformed(self._path, line, error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError):
                raise _malformed(self._path, self._line, "it is nested too deeply") from None
            if end < len(self._text) - _LONGEST_TOKEN or not self._read_more():
                self._advance(end)
                return value

    def _peek(self) -> str:
        """Skips white space, and returns the next character, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _expect(self, character: str, reason: str) -> None:
        if self._peek() != character:
            raise _malformed(self._path, self._line, reason)
        self._advance(self._at + len(character))

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Adds the next chunk to what is still unparsed. Returns False at the end of the file."""
        if len(self._text) - self._at > lines.MAX_RECORD:
            raise InputError(
                f"{self._path}, line {self._line}: the record is larger than the limit of "
                f"{text.format_bytes(lines.MAX_RECORD)}"
            )
        chunk, self._done = next(self._chunks, (None, 1))
        if chunk is None:
            return False
        try:
            self._text, self._at = self._text[self._at :] + self._utf8.decode(chunk), 0
        except UnicodeDecodeError as error:
            line = (
                self._line + self._text.count("\n", self._at) + chunk.count(b"\n", 0, error.start)
            )
            raise _malformed(self._path, line, "it is not UTF-8") from None
        return True
