"""Writes and reads the queue's entries, each a file that says what one run holds or waits for.

An entry is alive while it has a write lock. Only its owner can open it for writing, so nobody else
can make it look alive, and readers test the lock without taking it. The lock belongs to the open
file, so it passes to children and across an exec, and the kernel ends it with its last holder.

An entry is rewritten in place, since a new file would not have that lock. It holds its record
twice, each with a checksum, so a reader finds one whole while the other is being written.

Anything may be in a shared folder. Whatever is not a living, valid entry is passed over.
"""

import contextlib
import fcntl
import functools
import os
import re
import secrets
import socket
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from gputui.engine.devices import queue_folder
from gputui.engine.devices.schedule import Holding, Ticket

MAX_CARDS = 160
STALE_SECONDS = 30.0
"""A ticket that has not been touched for this long is passed over, as its process is stopped."""

_COPY_BYTES = 8192
_NAME = re.compile(r"([0-9a-f]{8})-[0-9a-f]{16}\.entry")
_MODE = 0o644
_FLOCK = struct.Struct("hhqqi4x")
_READ_ATTEMPTS = 3
_ABANDONED_SECONDS = 7 * 86400.0
_CREDIBLE_SECONDS = 10 * 365 * 86400.0

_Count = Annotated[int, Meta(ge=1, le=MAX_CARDS)]
_Key = Annotated[str, Meta(pattern=r"\A[\w-]{1,100}\Z")]


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that an entry reveals. The fields are those of `Holding` and `Ticket`."""

    token: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """Random, and the same in every entry of one run."""
    since: float
    cards: Annotated[tuple[_Key, ...], Meta(max_length=MAX_CARDS)]
    count: _Count | None = None
    """Set only in a ticket, which waits for this many of the cards."""
    minimum: _Count | None = None
    maximum: _Count | None = None
    memory: Annotated[int, Meta(ge=1)] | None = None
    yields: bool = False
    ends: float | None = None
    seconds: float | None = None

    def of(self, user: int, now: float) -> Holding | Ticket:
        """Returns the run as the plan sees it. An estimate that is absurd is left out."""
        name, since = entry_id(user, self.token), min(self.since, now)
        cards, memory = tuple(dict.fromkeys(self.cards)), self.memory and min(self.memory, 2**62)
        if self.count is None:
            ends = self.ends if self.ends and abs(self.ends - now) < _CREDIBLE_SECONDS else None
            holding = Holding(id=name, user=user, since=since, cards=cards, memory=memory)
            return msgspec.structs.replace(
                holding, minimum=self.minimum, yields=self.yields, ends=ends
            )
        seconds = self.seconds if 0 <= (self.seconds or 0) < _CREDIBLE_SECONDS else None
        ticket = Ticket(id=name, user=user, since=since, among=cards, count=self.count)
        return msgspec.structs.replace(
            ticket, maximum=self.maximum, memory=memory, yields=self.yields, seconds=seconds
        )


def entry_id(user: int, token: str) -> str:
    """The owner is part of it, so nobody can pass for another user's run."""
    return f"{user}-{token}"


def create(folder: Path, record: Record) -> tuple[str, int]:
    """Publishes a new entry. Returns its name, and the descriptor that keeps it alive."""
    name = f"{_boot()}-{secrets.token_hex(8)}.entry"
    with queue_folder.opened(folder) as parent:
        # It is private until it is locked, or another user's read lock could get there first.
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        try:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
            write(descriptor, record)
            os.fchmod(descriptor, _MODE)
        except OSError:
            os.close(descriptor)
            os.unlink(name, dir_fd=parent)
            raise
    return name, descriptor


def write(descriptor: int, record: Record) -> None:
    text = msgspec.json.encode(record)
    copy = (b"%08x %s" % (zlib.crc32(text), text)).ljust(_COPY_BYTES - 1) + b"\n"
    for offset in (0, _COPY_BYTES):
        if os.pwrite(descriptor, copy, offset) != _COPY_BYTES:
            raise OSError("the entry was cut short")


def is_in_place(path: Path, descriptor: int) -> bool:
    """Whether others can still find the entry, which the folder's owner may have deleted."""
    try:
        return os.path.samestat(path.lstat(), os.fstat(descriptor))
    except OSError:
        return False


def remove_if_dead(path: Path) -> None:
    with contextlib.suppress(OSError), queue_folder.opened(path.parent) as parent:
        _read(parent, path.name, time.time())


def read_all(folder: Path, now: float) -> Iterator[Holding | Ticket]:
    """Yields this host's living entries, and deletes this user's dead ones."""
    with queue_folder.opened(folder) as parent:
        for name in os.listdir(parent):
            if not (match := _NAME.fullmatch(name)):
                continue
            try:
                if match[1] != _boot():  # it is another host's, or from before a reboot
                    _remove_if_abandoned(parent, name, now)
                elif run := _read(parent, name, now):
                    yield run
            except OSError:
                continue


def _read(parent: int, name: str, now: float) -> Holding | Ticket | None:
    # Without O_NONBLOCK, a FIFO or a file with a lease on it would make this wait.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        found = os.fstat(descriptor)
        if found.st_mode != stat.S_IFREG | _MODE or found.st_size != 2 * _COPY_BYTES:
            _remove_if_abandoned(parent, name, now)
            return None
        if not _is_alive(descriptor):
            if found.st_uid == os.geteuid():
                os.unlink(name, dir_fd=parent)
            return None
        record = _read_record(descriptor)
    finally:
        os.close(descriptor)
    if record is None or abs(record.since - now) > _CREDIBLE_SECONDS:
        return None
    is_stale = record.count is not None and abs(found.st_mtime - now) > STALE_SECONDS
    return None if is_stale else record.of(found.st_uid, now)


def _is_alive(descriptor: int) -> bool:
    """Asks what would stand in a read lock's way, which only a write lock does."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
    return bool(_FLOCK.unpack(answer)[0] == fcntl.F_WRLCK)


def _read_record(descriptor: int) -> Record | None:
    for offset in (0, _COPY_BYTES) * _READ_ATTEMPTS:
        checksum, _, text = os.pread(descriptor, _COPY_BYTES, offset).rstrip().partition(b" ")
        if checksum == b"%08x" % zlib.crc32(text):
            try:
                return msgspec.json.decode(text, type=Record)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                return None
    return None


def _remove_if_abandoned(parent: int, name: str, now: float) -> None:
    """Deletes an entry of this user's whose lock says nothing, once it has long been untouched."""
    found = os.stat(name, dir_fd=parent, follow_symlinks=False)
    if found.st_uid == os.geteuid() and now - found.st_mtime > _ABANDONED_SECONDS:
        os.unlink(name, dir_fd=parent)


@functools.cache
def _boot() -> str:
    """Tells hosts apart. Unlike the host's name, it is the same in all of a host's containers."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        identity = socket.gethostname().encode()
    return f"{zlib.crc32(identity):08x}"
