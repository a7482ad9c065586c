"""The journal: one JSON event a line. It only grows."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from gputui.engine.events import Event

_BLOCK = 2**20
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


_Read = TypeVar("_Read")


class JournalChunk(NamedTuple):
    """Whole lines of a journal."""

    content: bytes
    start: int
    stop: int
    """The lines are `content[start:stop]`."""
    end: int
    """The offset to read on from."""
    last: bool
    """Nothing had been written beyond it, but for an unfinished line."""

    @classmethod
    def at(cls, path: Path, offset: int, length: int = _BLOCK) -> "JournalChunk":
        try:
            with path.open("rb", buffering=0) as file:
                # Asking for more than there is would allocate it, several times a second.
                there = max(os.fstat(file.fileno()).st_size - offset, 0)
                content = os.pread(file.fileno(), min(length, there), offset)
        except FileNotFoundError:
            content = b""
        whole, last = content.rfind(b"\n") + 1, len(content) < length
        taken = whole if whole or last else length  # no event is that long
        return cls(content, 0, whole, offset + taken, last)

    def pieces(self, length: int) -> Iterator["JournalChunk"]:
        """The same lines, about `length` bytes at a time."""
        start = self.start
        while stop := self.content.find(b"\n", start + length, self.stop - 1) + 1:
            yield JournalChunk(self.content, start, stop, self.end - self.stop + stop, False)
            start = stop
        yield self._replace(start=start)

    def decode(self, decoder: msgspec.json.Decoder[_Read]) -> list[_Read]:
        """Skips what it cannot read."""
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return decoder.decode_lines(memoryview(self.content)[self.start : self.stop])
        events = []
        for line in self.content[self.start : self.stop].split(b"\n"):
            try:
                events.append(decoder.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
        return events

    def events(self) -> list[Event]:
        return self.decode(_decoder)


class Reader:
    """Reads on from a byte offset. Waits on an unfinished line, and skips what it cannot read."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self.caught_up = False

    def read(self) -> list[Event]:
        """The next events: at most a block of them, so that a long history never blocks."""
        block = JournalChunk.at(self._path, self._offset)
        self._offset, self.caught_up = block.end, block.last
        return block.events()

    def __iter__(self) -> Iterator[Event]:
        """Every event written so far."""
        yield from self.read()
        while not self.caught_up:
            yield from self.read()


def size(path: Path) -> int:
    """The offset at which the next event will start."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def tail(path: Path) -> list[Event]:
    """The last events, without reading the whole journal."""
    return list(Reader(path, max(size(path) - _BLOCK, 0)))


def find(path: Path, seq: int) -> Event | None:
    """The event with this `seq`, by bisection."""
    low, high = 0, size(path)
    while high - low > _BLOCK:
        middle = (low + high) // 2
        sample = (
            JournalChunk.at(path, middle, _BLOCK // 16).events()
            or JournalChunk.at(path, middle).events()
        )
        low, high = (middle, high) if sample and sample[0].seq <= seq else (low, middle)
    for event in Reader(path, low):
        if event.seq >= seq:
            return event if event.seq == seq else None
    return None


class Writer:
    """For the holder of the run's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("a+b", buffering=0)
        self._end_torn_line()
        self._seq = max((event.seq for event in tail(path)), default=0)

    def append(self, event: Event, *, durable: bool = False) -> None:
        event.seq, event.time = self._seq + 1, round(time.time(), 3)
        line = msgspec.json.encode(event) + b"\n"
        self._end_torn_line()
        while line:  # a nearly full disk takes part of a line
            line = line[self._file.write(line) :]
        self._seq += 1
        if durable:
            os.fsync(self._file.fileno())

    def reopen_if_replaced(self) -> None:
        """Go on in the file that has the journal's name now, if ours was deleted or replaced."""
        if not os.fstat(self._file.fileno()).st_nlink:
            old, self._file = self._file, self._path.open("a+b", buffering=0)
            old.close()

    def close(self) -> None:
        self._file.close()

    def _end_torn_line(self) -> None:
        end = os.fstat(self._file.fileno()).st_size
        if end and os.pread(self._file.fileno(), 1, end - 1) != b"\n":
            self._file.write(b"\n")
