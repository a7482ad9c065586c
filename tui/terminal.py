"""A Textual driver that tolerates malformed input, and exits when its terminal closes.

The stock driver crashes on bytes that are not UTF-8. If the terminal closes and no SIGHUP ends the
process, it spins at the end of input, and blocks once its writer has failed.
"""

import codecs
import contextlib
import io
import os
import re
import select
import signal
import sys
import time
from typing import Any

from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

_ESCAPE = b"\x1b"
# An old-style mouse report ends in three raw bytes, which may be anything.
_MOUSE_REPORT = re.compile(rb"\x1b\[M...", re.DOTALL)
_UNFINISHED = re.compile(rb"\x1b(\[(M.{0,2})?)?\Z", re.DOTALL)

_POLL_SECONDS = 0.1
_ESCAPE_SECONDS = 0.025
"""How long to wait for the rest of an escape sequence. Terminals send each in one piece."""
_PARTIAL_REPORT_SECONDS = 2.0


class InputDecoder:
    """Decodes terminal input, dropping old-style mouse reports and bytes that are not UTF-8."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._pending = b""

    def feed(self, data: bytes) -> str:
        """Return the text so far. A possible start of a mouse report is kept for the next call."""
        *complete, rest = _MOUSE_REPORT.split(self._pending + data)
        unfinished = _UNFINISHED.search(rest)
        cut = unfinished.start() if unfinished else len(rest)
        self._pending = rest[cut:]
        return self._decoder.decode(b"".join(complete) + rest[:cut])

    @property
    def holds_escape(self) -> bool:
        return self._pending == _ESCAPE

    def escape_pressed(self, silence: float) -> bool:
        """Decide, after `silence` seconds without input, whether the Escape key was pressed.

        A lone pending escape byte was the key. Anything longer is part of a mouse report, which is
        dropped only after a longer wait.
        """
        pressed = self.holds_escape
        if pressed or silence > _PARTIAL_REPORT_SECONDS:
            self._pending = b""
        return pressed


class _TolerantOutput(io.FileIO):
    """A file that drops its output, without raising, once the terminal has closed."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class TerminalDriver(LinuxDriver):
    """Textual's Linux driver, with its input loop and output file replaced."""

    def start_application_mode(self) -> None:
        assert sys.__stderr__, "Textual draws on standard error"
        output = io.BufferedWriter(_TolerantOutput(sys.__stderr__.fileno(), "w", closefd=False))
        self._file = io.TextIOWrapper(output, encoding="utf-8", errors="replace")
        # Being killed by the signal would leave the terminal in raw mode, with mouse reporting on.
        self._loop.add_signal_handler(signal.SIGTERM, self._app.exit, None, 128 + signal.SIGTERM)
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def run_input_thread(self) -> None:
        decoder, parser, last_input = InputDecoder(), XTermParser(), time.monotonic()
        while not self.exit_event.is_set():
            timeout = _ESCAPE_SECONDS if decoder.holds_escape else _POLL_SECONDS
            if select.select([self.fileno], [], [], timeout)[0]:
                if not (data := self._read()):
                    self._loop.call_soon_threadsafe(self._app.exit)
                    return
                last_input = time.monotonic()
                if text := decoder.feed(data):  # the parser takes "" for the end of input
                    for message in parser.feed(text):
                        self.process_message(message)
            elif decoder.escape_pressed(time.monotonic() - last_input):
                self.process_message(events.Key("escape", _ESCAPE.decode()))
            for message in parser.tick():
                self.process_message(message)

    def _read(self) -> bytes:
        """Read the available input. Returns no bytes once the terminal has closed."""
        with contextlib.suppress(OSError):
            return os.read(self.fileno, 4096)
        return b""
