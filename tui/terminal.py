"""A Textual driver that outlives odd input, and does not outlive its terminal.

The stock driver dies on bytes that are not UTF-8. When the terminal closes and no SIGHUP ends
the process, it spins on the end of input, and blocks once its writer has failed.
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
"""For the rest of a key's sequence to follow an escape. Terminals send each in one piece."""
_TORN_SECONDS = 2.0


class InputDecoder:
    """Turns bytes into text, less old-style mouse reports and whatever is not UTF-8."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._held = b""

    def feed(self, data: bytes) -> str:
        """The text so far. What may be the start of a report is held back for the next call."""
        *whole, rest = _MOUSE_REPORT.split(self._held + data)
        unfinished = _UNFINISHED.search(rest)
        cut = unfinished.start() if unfinished else len(rest)
        self._held = rest[cut:]
        return self._decoder.decode(b"".join(whole) + rest[:cut])

    @property
    def holds_escape(self) -> bool:
        return self._held == _ESCAPE

    def escape_pressed(self, silence: float) -> bool:
        """Settle what is held after `silence` seconds without input.

        A lone escape was the key. Anything longer is a report, worth a longer wait for its end.
        """
        pressed = self.holds_escape
        if pressed or silence > _TORN_SECONDS:
            self._held = b""
        return pressed


class _Output(io.FileIO):
    """Drops what a closed terminal will not take."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class TerminalDriver(LinuxDriver):
    def start_application_mode(self) -> None:
        assert sys.__stderr__, "Textual draws on standard error"
        output = io.BufferedWriter(_Output(sys.__stderr__.fileno(), "w", closefd=False))
        self._file = io.TextIOWrapper(output, encoding="utf-8", errors="replace")
        # Dying of the signal would leave the terminal raw, and reporting the mouse.
        self._loop.add_signal_handler(signal.SIGTERM, self._app.exit, None, 128 + signal.SIGTERM)
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def run_input_thread(self) -> None:
        keyboard, parser, heard = InputDecoder(), XTermParser(), time.monotonic()
        while not self.exit_event.is_set():
            patience = _ESCAPE_SECONDS if keyboard.holds_escape else _POLL_SECONDS
            if select.select([self.fileno], [], [], patience)[0]:
                if not (data := self._read()):
                    self._loop.call_soon_threadsafe(self._app.exit)
                    return
                heard = time.monotonic()
                if text := keyboard.feed(data):  # the parser takes "" for the end of input
                    for message in parser.feed(text):
                        self.process_message(message)
            elif keyboard.escape_pressed(time.monotonic() - heard):
                self.process_message(events.Key("escape", _ESCAPE.decode()))
            for message in parser.tick():
                self.process_message(message)

    def _read(self) -> bytes:
        """Nothing, once the terminal has closed."""
        with contextlib.suppress(OSError):
            return os.read(self.fileno, 4096)
        return b""
