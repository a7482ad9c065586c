"""Reads a run's logs as lines of plain text, while they grow and are trimmed."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.logs import read_header, read_unfinished
from gputui.engine.runs.terminal_text import TerminalText
from gputui.engine.text import format_bytes

_READ_BYTES = 2**19
_WORKER_PREFIX = "[worker] "


class LogUpdate(NamedTuple):
    """What one read of the logs has found."""

    lines: list[str]
    """The lines that have been finished since the last read."""
    unfinished: list[str]
    """The lines after those, such as progress bars, as they are now."""
    caught_up: bool
    """Whether the read has reached the end of the logs."""


class LogReader:
    """Reads what a run's program has printed, and after it what the run's worker has.

    With `tail_bytes`, anything that is further than that from the end of a log is skipped.
    """

    def __init__(self, folder: RunFolder, tail_bytes: int | None = None) -> None:
        self._output_path = folder.output
        self._output = _LogFile(folder.output, tail_bytes)
        self._worker = _LogFile(folder.log, tail_bytes)

    def read(self, *, follow: bool = True) -> LogUpdate:
        """Read on, for a few milliseconds. A caller who will not `follow` gets lines sooner."""
        output = self._output.read(settle=follow)
        worker = self._worker.read(settle=follow) if self._output.at_end else []
        prefix = _WORKER_PREFIX if self._output.exists else ""
        caught_up, unfinished = self._output.at_end and self._worker.at_end, []
        if caught_up:
            unfinished = self._output.text.unfinished + read_unfinished(self._output_path)
            unfinished += [prefix + line for line in self._worker.text.unfinished]
        return LogUpdate(output + [prefix + line for line in worker], unfinished, caught_up)


class _LogFile:
    """Follows one log. Its position counts dropped bytes too, so that trimming does not move it."""

    def __init__(self, path: Path, tail_bytes: int | None) -> None:
        self._path, self._tail_bytes = path, tail_bytes
        self._position = 0
        self.text = TerminalText()
        self.exists = self.at_end = False

    def read(self, *, settle: bool) -> list[str]:
        """Return the lines that the next part of the file finishes."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            self.at_end = True
            return []
        try:
            self.exists = stat.S_ISREG(os.fstat(descriptor).st_mode)
            self.at_end = not self.exists
            lines = self._read_from(descriptor) if self.exists else []
        finally:
            os.close(descriptor)
        return lines + self.text.take_finished(settle=settle)

    def _read_from(self, descriptor: int) -> list[str]:
        """Feed the text, and return what comes before a gap in it, with a note on the gap."""
        header = dropped, header_length = read_header(descriptor)
        end = dropped + os.fstat(descriptor).st_size - header_length
        if end == 0:  # the user has emptied the file
            self._position = 0
        tail_start = 0 if self._tail_bytes is None else end - self._tail_bytes
        start = max(self._position, dropped, tail_start)
        content = os.pread(descriptor, _READ_BYTES, start - dropped + header_length)
        if read_header(descriptor) != header:  # it was trimmed meanwhile
            return []
        missed, lines = start - self._position, []
        self._position, self.at_end = start + len(content), len(content) < _READ_BYTES
        if missed:
            self.text.end()
            lines = self.text.take_finished()
            if start > dropped:  # the tail starts in the middle of a line
                content = content[content.find(b"\n") + 1 :]
            if self._tail_bytes is None:
                lines.append(f"(older lines have been dropped: {format_bytes(missed)})")
        self.text.feed(content)
        return lines
