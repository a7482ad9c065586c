"""Runs the installed `gputui watch` in a real pseudo-terminal."""

import contextlib
import fcntl
import os
import signal
import subprocess
import termios

import pyte

from support.runs import GPUTUI
from support.waiting import SCREEN_DEADLINE, until


class Terminal:
    """A command on a run, at 80 × 24, and an emulator of the screen that it draws on."""

    def __init__(self, run, sighup="sent", words=("watch",)):
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._slave, (24, 80))
        os.set_blocking(self._master, False)
        self._screen = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self._screen)
        self.output = b""
        self.closed = False

        def in_the_child():
            signal.signal(signal.SIGHUP, signal.SIG_IGN if sighup == "ignored" else signal.SIG_DFL)
            if sighup != "not sent":  # it goes only to a process that the terminal controls
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [GPUTUI, *words, str(run.folder)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env=inherited | {"TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=in_the_child,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.close()

    def text(self):
        with contextlib.suppress(BlockingIOError):
            while not self.closed:
                data = os.read(self._master, 2**16)
                self.output += data
                self._stream.feed(data)
        return "\n".join(self._screen.display)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    async def sees(self, text):
        def is_shown():
            assert self.process.poll() is None, self.text()
            return text in self.text()

        await until(is_shown, f"{text!r} in the terminal", SCREEN_DEADLINE)

    async def send(self, data):
        """Returns once the viewer has read it, so that the next bytes come in another read."""
        os.write(self._master, data)
        await until(lambda: not any(fcntl.ioctl(self._slave, termios.FIONREAD, bytes(4))))

    async def exit_code(self):
        def gone():
            code = self.process.poll()
            self.text()  # a viewer whose output nobody reads would block
            return code is not None

        await until(gone, "the viewer's exit", SCREEN_DEADLINE)
        return self.process.returncode

    def close(self):
        if not self.closed:
            self.closed = True
            os.close(self._master)
            os.close(self._slave)
