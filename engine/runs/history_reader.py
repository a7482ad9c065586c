"""Keeps a history up to date with its journal, without blocking the event loop."""

import asyncio
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from gputui.engine.runs import journal
from gputui.engine.runs.journal import JournalChunk

_READ_BYTES = 2**22
"""One read is a few milliseconds of work, so that key presses are handled between reads."""
_DECODE_BYTES = 2**19
"""This much is decoded at a time, so that its events are still in the CPU's cache when added."""
_RECENT_BYTES = 2**20
"""A piece of the journal is old if more than this many bytes follow it."""


class ChunkConsumer(Protocol):
    """A history that is built from a journal's chunks, in order."""

    def add_chunk(self, chunk: JournalChunk, *, old: bool) -> None: ...


_History = TypeVar("_History", bound=ChunkConsumer)


class HistoryReader(Generic[_History]):
    """Reads a journal into `history`, which changes only in the event loop's thread.

    Any number of asyncio tasks may advance it, and may be cancelled.
    """

    def __init__(self, path: Path, history: _History) -> None:
        self.history = history
        self.caught_up = False
        self._path = path
        self._offset = self._size = 0
        self._lock = asyncio.Lock()

    @property
    def fraction_read(self) -> float:
        """The share of the journal that has been read."""
        return self._offset / max(self._size, self._offset, 1)

    async def advance(self) -> None:
        """Read the next chunk into the history."""
        async with self._lock:
            chunk, self._size = await asyncio.to_thread(self._read_chunk)
            self._offset, self.caught_up = chunk.end, chunk.last
            for piece in chunk.pieces(_DECODE_BYTES):
                self.history.add_chunk(piece, old=self._size - piece.end > _RECENT_BYTES)

    async def catch_up(self, seconds: float | None = None) -> bool:
        """Read to the journal's end, or for `seconds`. Returns whether it reached the end."""
        clock = asyncio.get_running_loop().time
        start_time = clock()
        while True:
            await self.advance()
            if self.caught_up or (seconds is not None and clock() - start_time >= seconds):
                return self.caught_up

    def _read_chunk(self) -> tuple[JournalChunk, int]:
        return JournalChunk.at(self._path, self._offset, _READ_BYTES), journal.size(self._path)
