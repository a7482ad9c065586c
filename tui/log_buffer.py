"""Holds the lines that the log screen shows, and searches them."""

import re
from bisect import bisect_left
from collections.abc import Iterable

from gputui.engine.runs.log_reader import LogUpdate

MAX_LINES = 300_000
_MAX_CHARACTERS = 2**25


class LogBuffer:
    """The newest lines of a run's logs. A line keeps its number when older ones are dropped."""

    def __init__(self) -> None:
        self.first = 0
        """The number of the oldest line that is held."""
        self.query = ""
        self.pattern: re.Pattern[str] | None = None
        self.matches: list[int] = []
        """The numbers of the lines that contain the query, in order."""
        self._lines: list[str] = []
        self._unfinished: list[str] = []
        self._characters = 0

    @property
    def end(self) -> int:
        """The number after that of the last line."""
        return self.first + len(self._lines) + len(self._unfinished)

    def line(self, number: int) -> str:
        index = number - self.first
        finished = len(self._lines)
        return self._lines[index] if index < finished else self._unfinished[index - finished]

    def add(self, update: LogUpdate) -> bool:
        """Take in what was read, and return whether anything has changed."""
        if not update.lines and update.unfinished == self._unfinished:
            return False
        start = self.first + len(self._lines)
        del self.matches[bisect_left(self.matches, start) :]
        self.matches += self._find(update.lines + update.unfinished, start)
        self._lines += update.lines
        self._unfinished = update.unfinished
        self._characters += sum(map(len, update.lines))
        while len(self._lines) > MAX_LINES or self._characters > _MAX_CHARACTERS:
            self._drop(len(self._lines) // 10 + 1)
        return True

    def search(self, query: str) -> None:
        """Find this text, in either case unless it has a capital. No text ends the search."""
        flags = re.IGNORECASE if query == query.lower() else re.NOFLAG
        self.query, self.pattern = query, re.compile(re.escape(query), flags) if query else None
        self.matches = self._find(self._lines + self._unfinished, self.first)

    def _find(self, lines: Iterable[str], start: int) -> list[int]:
        if not (query := self.query):
            return []
        searched = map(str.lower, lines) if query == query.lower() else lines
        return [number for number, line in enumerate(searched, start) if query in line]

    def _drop(self, count: int) -> None:
        self._characters -= sum(map(len, self._lines[:count]))
        self.first += count
        del self._lines[:count], self.matches[: bisect_left(self.matches, self.first)]
