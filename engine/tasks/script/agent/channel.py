"""The named pipes between an agent and the worker, which carry one JSON object a line.

They are in a folder of the run, because launchers close the descriptors that a rank would inherit.
An agent makes two pipes named after its pid, and announces them on the worker's pipe `hello`.
The messages are the structs in `../messages.py`.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
from typing import Any

FOLDER_VARIABLE = "GPUTUI_AGENT_FOLDER"
HELLO = "hello"
RESUME = "resume.json"
"""A file in the same folder. If it exists, it names the checkpoint that the script resumes from."""
EVENT_FILES = "event-files"
"""A file in the same folder, which lists the script's TensorBoard files. A zero byte ends each."""
FIGURES_PREFIX = "gputui figures: "
"""Begins a printed line whose figures the script has asked for, before it has connected."""

_F_SETPIPE_SZ = 1031
_PIPE_BYTES = 2**20

Message = dict[str, Any]


def pipe_paths(folder: str, pid: int) -> tuple[str, str]:
    """Return the paths of an agent's pipe to the worker, and of its pipe from the worker."""
    return os.path.join(folder, f"{pid}.reports"), os.path.join(folder, f"{pid}.commands")


def encode(message: Message) -> bytes:
    """Return a message as one line. A number that is not finite must be given as text."""
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"


class Channel:
    """An agent's end of its pipes. It raises OSError or EOFError once the worker is gone."""

    def __init__(self, folder: str, hello: Message) -> None:
        reports, commands = pipe_paths(folder, os.getpid())
        for path in (reports, commands):
            with contextlib.suppress(FileNotFoundError):  # an earlier process had this pid
                os.unlink(path)
            os.mkfifo(path, 0o600)
        self._commands = os.open(commands, os.O_RDONLY | os.O_NONBLOCK)
        self._unread = b""
        self._poll = select.poll()
        self._poll.register(self._commands, select.POLLIN)
        # This fails at once if no worker is reading. So short a write is never interleaved.
        with open(os.open(os.path.join(folder, HELLO), os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write(encode({**hello, "pid": os.getpid()}))
        self._poll.poll()  # the worker opens both pipes before it answers
        self._reports = os.open(reports, os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(self._reports, True)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._reports, _F_SETPIPE_SZ, _PIPE_BYTES)

    def send(self, message: Message) -> None:
        line = encode(message)
        while line:
            line = line[os.write(self._reports, line) :]

    def receive(self, *, wait: bool) -> list[Message]:
        """Return the worker's new messages. With `wait`, block until something arrives."""
        if not self._poll.poll(None if wait else 0):
            return []
        chunk = os.read(self._commands, 2**16)
        if not chunk:
            raise EOFError("the worker has closed the pipe")
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        return [json.loads(line) for line in lines]

    def close(self) -> None:
        os.close(self._commands)
        os.close(self._reports)
