"""Writes what a run's code prints to log files of bounded size. `log_reader.py` reads them."""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from gputui.engine.files import write_atomically
from gputui.engine.runs.terminal_text import TerminalText
from gputui.engine.text import pluralize

MAX_LOG_BYTES = 16 * 2**20

_HEADER = "(older lines have been dropped: the first {:,} bytes)\n"
_HEADER_PATTERN = re.compile(rb"\(older lines have been dropped: the first ([\d,]+) bytes\)\n")
_MAX_UNFINISHED_BYTES = 2**21
_REFRESH_SECONDS = 0.1


def trim(path: Path) -> None:
    """Cut an oversized log to its newest lines, under a header that counts the dropped bytes.

    The file is changed in place, since other processes may have it open for appending. It shrinks
    first and then only grows, so a reader never finds old lines under the new header. A write
    by another process in the instant before it shrinks is lost.
    """
    with contextlib.suppress(OSError):
        if path.stat().st_size <= MAX_LOG_BYTES:
            return
        with open(path, "r+b", buffering=0, opener=_refuse_links) as log:
            dropped, header_length = read_header(log.fileno())
            start = log.seek(-MAX_LOG_BYTES // 2, os.SEEK_END)
            newest = log.read(MAX_LOG_BYTES)
            cut = newest.find(b"\n", 0, 2**16) + 1
            header = _HEADER.format(dropped + start + cut - header_length).encode()
            added_meanwhile = log.read(2**16)
            log.truncate(len(header))
            os.pwrite(log.fileno(), header + newest[cut:] + added_meanwhile, 0)


def read_header(descriptor: int) -> tuple[int, int]:
    """Return how many bytes a log has dropped, and the length of the header that says so."""
    header = _HEADER_PATTERN.match(os.pread(descriptor, 100, 0))
    return (int(header[1].replace(b",", b"") or 0), header.end()) if header else (0, 0)


def read_unfinished(log: Path) -> list[str]:
    """Return the lines, such as progress bars, that the log's writer has not finished."""
    text = TerminalText()
    with (
        contextlib.suppress(OSError),
        open(_unfinished_path(log), "rb", opener=_refuse_links) as file,
    ):
        text.feed(file.read(_MAX_UNFINISHED_BYTES))
    text.end()
    return text.take_finished()


def _unfinished_path(log: Path) -> Path:
    return log.with_suffix(".unfinished")


def _refuse_links(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


class LogWriter:
    """Writes a terminal's output to a log, as plain text. No failure to write is raised.

    The log gets only finished lines. The others are kept in a small file beside it.
    """

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._path, self._clock = path, clock
        self._text = TerminalText(clock)
        self._lost_lines = 0
        self._why_lost = ""
        self._ends_mid_line = False
        self._refreshed_at = -math.inf
        self._unfinished = read_unfinished(path)  # a worker that was killed leaves some
        with contextlib.suppress(OSError):
            os.close(_refuse_links(str(path), os.O_WRONLY | os.O_CREAT))
        self._append(self._unfinished)
        self._refresh_unfinished()

    def write(self, output: bytes) -> list[str]:
        """Append output, and return the text of each line, or redraw of a line, that it ends.

        Call this often, even with no output, since lines also become finished as time passes.
        """
        drawn = self._text.feed(output)
        self._append(self._text.take_finished())
        if self._clock() - self._refreshed_at >= _REFRESH_SECONDS:
            self._refreshed_at = self._clock()
            self._refresh_unfinished()
        return drawn

    def close(self) -> list[str]:
        """End the last line, and return it as `write` would."""
        drawn = self._text.end()
        self._append(self._text.take_finished())
        self._refresh_unfinished()
        return drawn

    def _append(self, lines: list[str]) -> None:
        if not lines and not self._lost_lines:
            return
        try:
            with open(self._path, "ab", buffering=0, opener=_refuse_links) as log:
                if self._lost_lines:
                    lost = pluralize(self._lost_lines, "line")
                    note = "\n" * self._ends_mid_line + f"({lost} lost here: {self._why_lost})\n"
                    self._write_all(log.fileno(), note.encode())
                    self._lost_lines = 0
                content, lines = _encode(lines), []
                self._write_all(log.fileno(), content, count_lost=True)
        except OSError as error:
            self._lost_lines += len(lines)
            self._why_lost = error.strerror or "the log could not be written"
        trim(self._path)

    def _write_all(self, descriptor: int, content: bytes, *, count_lost: bool = False) -> None:
        try:
            while content:
                written = os.write(descriptor, content)
                self._ends_mid_line = not content.endswith(b"\n", 0, written)
                content = content[written:]
        finally:
            if count_lost:
                self._lost_lines += content.count(b"\n")

    def _refresh_unfinished(self) -> None:
        lines, path = self._text.unfinished, _unfinished_path(self._path)
        if lines == self._unfinished:
            return
        with contextlib.suppress(OSError):
            if lines:
                write_atomically(path, _encode(lines), durable=False)
            else:
                path.unlink(missing_ok=True)
            self._unfinished = lines


def _encode(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()
