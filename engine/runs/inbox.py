"""Commands on their way to the worker, one file each. Anyone may add; only the writer removes."""

import os
import secrets
import time
from pathlib import Path
from typing import Any, Literal

import msgspec

from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError
from gputui.engine.events import Decision
from gputui.engine.files import sync, write_atomically
from gputui.engine.io.user_code import Code
from gputui.engine.run_spec import decode_task_data


def _new_id() -> str:
    """Ids sort in the order they were made."""
    return f"{time.time_ns():016x}-{secrets.token_hex(3)}"


class ControlCommand(msgspec.Struct, tag="flow", frozen=True):
    """Meant for the worker that is there now, and dropped if that one dies."""

    verb: Literal["pause", "resume", "stop"]
    id: str = msgspec.field(default_factory=_new_id)


class GateOverride(msgspec.Struct, frozen=True):
    decision: Decision
    """The rejection."""
    halved: bool
    """It halved the rate, and nothing has undone that since."""


class Rollback(msgspec.Struct, tag="rollback", frozen=True):
    """Like a `ControlCommand`, it is dropped if the worker dies. Its sender then does the work."""

    checkpoint: str
    override: GateOverride | None = msgspec.field(default=None, name="overruling")
    id: str = msgspec.field(default_factory=_new_id)


class PendingNotice(msgspec.Struct, tag="note", frozen=True):
    """A notice for the journal, from someone who does not hold the lock."""

    text: str
    id: str = msgspec.field(default_factory=_new_id)


class Change(msgspec.Struct, tag="change", frozen=True):
    """New settings, data or devices. It waits for a worker, however long that takes."""

    verb: Literal["set", "reload", "resume", "move"]
    values: dict[str, Any] = {}
    data: Any = None
    """A new `TaskData` record, or None."""
    devices: list[Device] | None = None
    code: Code | None = None
    written: bool = False
    """config.toml has had these values. The user may have edited it since."""
    id: str = msgspec.field(default_factory=_new_id)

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
        return f"{self.verb}: {', '.join(parts) or 'nothing has changed'}"


InboxCommand = ControlCommand | Rollback | PendingNotice | Change
_decoder: msgspec.json.Decoder[InboxCommand] = msgspec.json.Decoder(InboxCommand)


class Inbox:
    def __init__(self, path: Path) -> None:
        self._path = path

    def put(self, order: InboxCommand) -> None:
        self._path.mkdir(exist_ok=True)  # git, for one, drops an empty folder
        write_atomically(self._path / f"{order.id}.json", msgspec.json.encode(order))

    def pending(self) -> list[InboxCommand]:
        """Oldest first. Files that are not commands are left alone."""
        try:
            names = os.listdir(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return []
        orders = []
        for name in sorted(names):
            try:
                order = _decoder.decode((self._path / name).read_bytes())
            except (OSError, msgspec.DecodeError, UnicodeDecodeError, InputError):
                continue
            if name == f"{order.id}.json":
                orders.append(order)
        return orders

    def mtime_ns(self) -> int:
        """Changes as commands come and go, but not twice in one tick of the file system's clock.

        It costs a fraction of `pending`.
        """
        try:
            return os.stat(self._path).st_mtime_ns
        except OSError:
            return 0

    def changes(self) -> list[Change]:
        return [order for order in self.pending() if isinstance(order, Change)]

    def contains(self, order: InboxCommand) -> bool:
        return (self._path / f"{order.id}.json").exists()

    def remove(self, order: InboxCommand) -> None:
        (self._path / f"{order.id}.json").unlink(missing_ok=True)
        sync(self._path)
