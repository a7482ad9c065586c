"""Keeping a history up to date with its journal, from asyncio."""

import asyncio
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from gputui.engine.runs import journal
from gputui.engine.runs.journal import JournalChunk

_STRIDE = 2**22
"""Bytes at a time: a few milliseconds of work, so that keys are answered meanwhile."""
_PIECE = 2**19
"""Bytes decoded at a time, so that their events are still in the CPU's cache when folded in."""
_NEW = 2**20
"""A piece is old if this many bytes follow it."""


class Foldable(Protocol):
    def add_chunk(self, block: JournalChunk, *, old: bool) -> None: ...


_Into = TypeVar("_Into", bound=Foldable)


class HistoryReader(Generic[_Into]):
    """Any number of tasks may advance it, and be cancelled. It changes in the event loop only."""

    def __init__(self, path: Path, history: _Into) -> None:
        self.history = history
        self.caught_up = False
        self._path = path
        self._offset = self._size = 0
        self._turn = asyncio.Lock()

    @property
    def fraction_read(self) -> float:
        """The share of the journal that has been read."""
        return self._offset / max(self._size, self._offset, 1)

    async def advance(self) -> None:
        """Fold in the next block."""
        async with self._turn:
            block, self._size = await asyncio.to_thread(self._fetch)
            self._offset, self.caught_up = block.end, block.last
            for piece in block.pieces(_PIECE):
                self.history.add_chunk(piece, old=self._size - piece.end > _NEW)

    async def catch_up(self, seconds: float | None = None) -> bool:
        """Advance to the journal's end, or for `seconds`. True if it got there."""
        clock = asyncio.get_running_loop().time
        began = clock()
        while True:
            await self.advance()
            if self.caught_up or (seconds is not None and clock() - began >= seconds):
                return self.caught_up

    def _fetch(self) -> tuple[JournalChunk, int]:
        return JournalChunk.at(self._path, self._offset, _STRIDE), journal.size(self._path)
