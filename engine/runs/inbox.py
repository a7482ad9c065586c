"""The inbox holds commands for the worker, one in each file.

Any process may add a command, and the holder of the run's lock removes it.
"""

import os
import secrets
import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Decision
from gputui.engine.files import sync, write_atomically
from gputui.engine.io.user_code import Code
from gputui.engine.run_spec import decode_task_data


def _new_id() -> str:
    """Make an id that sorts after all earlier ones."""
    return f"{time.time_ns():016x}-{secrets.token_hex(3)}"


class ControlCommand(msgspec.Struct, tag="flow", frozen=True):
    """Pauses, resumes or stops the current worker. It is dropped if that worker dies."""

    verb: Literal["pause", "resume", "stop"]
    id: str = msgspec.field(default_factory=_new_id)
    reason: str = ""
    """Why a sweep stops its trial. A user's stop has none."""


class GateOverride(msgspec.Struct, frozen=True):
    """Names a rejected round that the user accepts anyway."""

    decision: Decision
    """The gate's rejection of the round."""
    halved: bool
    """Whether the rejection halved the learning rate, and nothing has undone that since."""


class Rollback(msgspec.Struct, tag="rollback", frozen=True):
    """Restores a checkpoint's weights. If the worker dies first, the sender does it instead."""

    checkpoint: str
    override: GateOverride | None = msgspec.field(default=None, name="overruling")
    id: str = msgspec.field(default_factory=_new_id)


class PendingNotice(msgspec.Struct, tag="note", frozen=True):
    """Carries a notice to the journal from a process that does not hold the lock."""

    text: str
    id: str = msgspec.field(default_factory=_new_id)


class Change(msgspec.Struct, tag="change", frozen=True):
    """Brings new settings, data, code or devices. It waits until a worker applies it."""

    verb: Literal["set", "reload", "resume", "move"]
    values: dict[str, Any] = {}
    data: Any = None
    """A new `TaskData` record, or None."""
    devices: list[Device] | None = None
    code: Code | None = None
    written: bool = False
    """Whether the values have been written to config.toml. The user may have edited it since."""
    id: str = msgspec.field(default_factory=_new_id)
    request: Request | None = None
    """What a live run is to keep as its request, with or without other devices."""
    terms: str = ""
    """How that differs from the one before in its range, its yielding or its memory, in words."""

    def __post_init__(self) -> None:
        if self.data is not None and not isinstance(self.data, msgspec.Struct):  # read from JSON
            msgspec.structs.force_setattr(self, "data", decode_task_data(self.data))

    @property
    def summary(self) -> str:
        parts = [
            f"{key} = {msgspec.json.encode(value).decode()}" for key, value in self.values.items()
        ]
        if self.data:
            parts.append("new data")
        if self.code:
            parts.append("new code")
        if self.devices:
            parts.append("towers on " + ", ".join(device.label for device in self.devices))
        if self.terms:
            parts.append(self.terms)
        return f"{self.verb}: {', '.join(parts) or 'nothing has changed'}"


InboxCommand = ControlCommand | Rollback | PendingNotice | Change
_decoder: msgspec.json.Decoder[InboxCommand] = msgspec.json.Decoder(InboxCommand)


class Inbox:
    """The folder of commands that have not been dealt with yet."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def put(self, command: InboxCommand) -> None:
        self._path.mkdir(exist_ok=True)  # git, for one, drops an empty folder
        write_atomically(self._path / f"{command.id}.json", msgspec.json.encode(command))

    def pending(self) -> list[InboxCommand]:
        """Return the commands, oldest first. Files that are not commands are ignored."""
        try:
            names = os.listdir(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return []
        commands = []
        for name in sorted(names):
            try:
                command = _decoder.decode((self._path / name).read_bytes())
            except (OSError, msgspec.DecodeError, UnicodeDecodeError, InputError):
                continue
            if name == f"{command.id}.json":
                commands.append(command)
        return commands

    def mtime_ns(self) -> int:
        """Return the folder's modification time, which is much cheaper to poll than `pending`.

        It changes as commands come and go, but not twice in one tick of the file system's clock.
        """
        try:
            return os.stat(self._path).st_mtime_ns
        except OSError:
            return 0

    def changes(self) -> list[Change]:
        return [command for command in self.pending() if isinstance(command, Change)]

    def contains(self, command: InboxCommand) -> bool:
        return (self._path / f"{command.id}.json").exists()

    def remove(self, command: InboxCommand) -> None:
        (self._path / f"{command.id}.json").unlink(missing_ok=True)
        sync(self._path)
