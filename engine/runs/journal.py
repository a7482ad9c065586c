"""The journal: one JSON event a line. It only grows."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gputui.engine.events import Event

_BLOCK = 2**20
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class Reader:
    """Reads on from a byte offset. Waits on an unfinished line, and skips what it cannot read."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset
        self._unfinished = b""
        self.caught_up = False

    def read(self) -> list[Event]:
        """The next events: at most a block of them, so that a long history never blocks."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                block = file.read(_BLOCK)
        except FileNotFoundError:
            block = b""
        self._offset += len(block)
        self.caught_up = len(block) < _BLOCK
        *lines, unfinished = (self._unfinished + block).split(b"\n")
        self._unfinished = unfinished[-_BLOCK:]  # no event is that long
        events = []
        for line in lines:
            try:
                events.append(_decoder.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
        return events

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


class Writer:
    """For the holder of the run's lock."""

    def __init__(self, path: Path) -> None:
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

    def close(self) -> None:
        self._file.close()

    def _end_torn_line(self) -> None:
        end = os.fstat(self._file.fileno()).st_size
        if end and os.pread(self._file.fileno(), 1, end - 1) != b"\n":
            self._file.write(b"\n")
