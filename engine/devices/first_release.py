"""Keeps the queue in step with workers of the first release, which know nothing of entries.

Such a worker holds a shared `flock` on a file for each of its devices, or on a numbered ticket, in
its user's own folder. Today's runs lock the devices' files too, so that it sees them. Another
user's worker is known by its command line, which names the files that it holds.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from gputui.engine import files
from gputui.engine.devices import queue_folder
from gputui.engine.devices.choice import Requirement, device_key
from gputui.engine.devices.device import Device
from gputui.engine.devices.schedule import Holding, Ticket

TICKET_PREFIX = "ticket-"

_WORKER = b"\0-P\0-m\0gputui.engine.worker\0"
_MAX_BYTES = 2**16
_PATIENCE_SECONDS = 0.25
_RESCAN_SECONDS = 2.0


class _Claim(msgspec.Struct, forbid_unknown_fields=True):
    """A later claim has more fields, and so is not taken for one of these."""

    descriptors: dict[str, int]


class _Retreat(msgspec.Struct):
    devices: list[Device]


class _Arguments(msgspec.Struct):
    claim: _Claim
    retreat: _Retreat | None = None


@dataclass
class _Workers:
    """What the command lines showed when they were last read."""

    read_at: float = float("-inf")
    holdings: list[Holding] = field(default_factory=list)
    stopped_tickets: set[str] = field(default_factory=set)


_workers = _Workers()


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Takes the lock under which the files are tested and taken, unless its holder is stuck."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context((queue_folder.own() / ".turn").open("ab"))
            _keep_trying(lambda: files.try_lock(file.fileno(), fcntl.LOCK_EX))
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
            for name in set(waiting) - _scan().stopped_tickets if waiting else ():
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


def workers(*, fresh: bool = False) -> list[Holding]:
    """Returns the cards that any user's workers name in their command lines."""
    return _scan(fresh=fresh).holdings


def _scan(*, fresh: bool = False) -> _Workers:
    global _workers
    if fresh or time.monotonic() - _workers.read_at > _RESCAN_SECONDS:
        found = _Workers(time.monotonic())
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error, ValueError, RecursionError):
                _add_worker(pid, found)
        _workers = found
    return _workers


def _add_worker(pid: int, found: _Workers) -> None:
    if os.getsid(pid) != pid:  # a worker leads its session, and its forks hold nothing
        return
    with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
        _, is_worker, words = file.read(_MAX_BYTES).partition(_WORKER)
    if not is_worker:
        return
    try:
        arguments = msgspec.json.decode(words.rstrip(b"\0").rpartition(b"\0")[2], type=_Arguments)
    except msgspec.DecodeError:
        return
    process, names = psutil.Process(pid), arguments.claim.descriptors
    user = process.uids().effective
    if user == os.geteuid() and process.status() == psutil.STATUS_STOPPED:
        found.stopped_tickets.update(names)
    # A worker that has moved still names the cards that it came from, which it may have let go.
    left = {"cpu", *map(device_key, arguments.retreat.devices if arguments.retreat else ())}
    cards = tuple(n for n in names if n not in left and not n.startswith(TICKET_PREFIX))
    since = process.create_time()
    found.holdings.append(Holding(id=f"worker-{pid}", user=user, since=since, cards=cards))


def _keep_trying(attempt: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not attempt() and time.monotonic() < deadline:
        time.sleep(0.002)
