"""Keeps the queue in step with workers of the first release, which know nothing of entries.

Such a worker holds a shared `flock` on a file for each of its devices, or on a numbered ticket, in
its user's own folder. Today's runs lock the devices' files too, so that it sees them.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import msgspec

from gputui.engine import files
from gputui.engine.devices import first_release_workers, queue_folder
from gputui.engine.devices.choice import Requirement, device_key
from gputui.engine.devices.schedule import Holding, Ticket

TICKET_PREFIX = "ticket-"

_MAX_BYTES = 2**16
_PATIENCE_SECONDS = 0.25


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Takes the lock under which the files are tested and taken, unless its holder is stuck."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context((queue_folder.own() / ".turn").open("ab"))
            _keep_trying(lambda: files.try_lock(file.fileno(), fcntl.LOCK_EX))
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a fork may have the file open too
        yield


def lock(key: str) -> int:
    """Locks a device's file, and returns its descriptor."""
    folder = files.make_private_folder(queue_folder.own())
    descriptor = os.open(folder / key, os.O_RDWR | os.O_CREAT, 0o600)
    _keep_trying(lambda: files.try_lock(descriptor, fcntl.LOCK_SH))
    return descriptor


def is_locked(name: str) -> bool:
    """Whether a process holds this device's or ticket's file. Call it within a `turn`."""
    try:
        with (queue_folder.own() / name).open("r+b") as file:
            return not files.try_lock(file.fileno(), fcntl.LOCK_EX)
    except OSError:
        return False


def read_ticket(descriptor: int) -> Requirement:
    return msgspec.json.decode(os.pread(descriptor, _MAX_BYTES, 0), type=Requirement)


def own_runs(keys: Collection[str], now: float) -> list[Holding | Ticket]:
    """Returns the user's tickets, and a holding for each of these devices that is locked."""
    user = os.geteuid()
    with turn():
        runs: list[Holding | Ticket] = [
            Holding(id=f"lock-{key}", user=user, since=now, cards=(key,))
            for key in filter(is_locked, keys)
        ]
        with contextlib.suppress(OSError):
            names = [n for n in os.listdir(queue_folder.own()) if n.startswith(TICKET_PREFIX)]
            waiting = list(filter(is_locked, names))
            for name in set(waiting) - first_release_workers.find().stopped if waiting else ():
                runs += _ticket(queue_folder.own() / name)
    return runs


def _ticket(path: Path) -> list[Ticket]:
    try:
        with path.open("rb") as file:
            wanted, since = read_ticket(file.fileno()), os.fstat(file.fileno()).st_mtime
    except (OSError, msgspec.DecodeError):
        return []
    among = tuple(dict.fromkeys(map(device_key, wanted.candidates)))
    count = min(wanted.count, len(among))
    return [Ticket(id=path.name, user=os.geteuid(), since=since, among=among, count=count)]


def _keep_trying(attempt: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not attempt() and time.monotonic() < deadline:
        time.sleep(0.002)
