"""Records which runs hold devices and which wait for them, in lock files.

A worker holds a shared lock on one file for each of its devices. A queued worker holds a lock on a
numbered ticket file instead. The kernel releases the locks however the process exits. `_mutex`
lets one process at a time test and take them.
"""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import msgspec

from gputui.engine import files
from gputui.engine.devices import choice
from gputui.engine.devices.choice import Request, Requirement
from gputui.engine.devices.device import Device

_TICKET_PREFIX = "ticket-"


class DeviceClaim(msgspec.Struct):
    """The locks that a run holds on devices, or on its ticket in the queue.

    A child process that inherits the descriptors holds the locks too.
    """

    descriptors: dict[str, int] = {}
    """The open lock files, by file name."""

    @property
    def ticket(self) -> str | None:
        return next((name for name in self.descriptors if name.startswith(_TICKET_PREFIX)), None)

    def add(self, devices: Sequence[Device]) -> None:
        """Claims these devices too, even if other runs hold them."""
        for name in {choice.device_key(device) for device in devices} - self.descriptors.keys():
            self.lock(name)

    def lock(self, name: str) -> None:
        self.descriptors[name] = os.open(_folder() / name, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self.descriptors[name], fcntl.LOCK_SH)

    def release_except(self, devices: Sequence[Device]) -> None:
        """Releases the ticket and every device other than these."""
        for name in self.descriptors.keys() - set(map(choice.device_key, devices)):
            os.close(self.descriptors.pop(name))  # LOCK_UN would release a child's lock too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_except([])


def unavailable() -> set[str]:
    """Returns the keys of devices that runs hold, or that are set aside for queued runs."""
    with _mutex():
        return _scan()[0]


def is_awaited(requirement: Requirement) -> bool:
    """Whether a run waits in the queue for any of these devices."""
    with _mutex():
        return any(map(requirement.overlaps, _scan()[1]))


def reserve(
    request: Request, current: Sequence[Device] = (), *, holds_current: bool = False
) -> tuple[list[Device], DeviceClaim]:
    """Chooses devices and claims them.

    If the request must queue, the claim holds a ticket instead, and the devices returned are the
    weakest that the run may get, for sizing it.
    """
    claim = DeviceClaim()
    with _mutex():
        taken, _ = _scan()
        if not request.queue:
            devices = choice.choose(
                request, current=current, holds_current=holds_current, taken=taken
            )
        elif not (devices := (requirement := choice.resolve(request, current)).allocate(taken)):
            last = max(
                (int(path.name.removeprefix(_TICKET_PREFIX)) for path in _tickets()), default=0
            )
            ticket = _folder() / f"{_TICKET_PREFIX}{last + 1:09d}"
            ticket.write_bytes(msgspec.json.encode(requirement))
            claim.lock(ticket.name)
            return requirement.weakest_devices, claim
        claim.add(devices)
    return devices, claim


def try_dequeue(claim: DeviceClaim, requirement: Requirement) -> tuple[list[Device], int]:
    """Exchanges the claim's ticket for devices if it is this run's turn.

    Returns the devices (none if the run must still wait) and its position in the queue, from 1.
    """
    with _mutex():
        taken, ahead = _scan(claim.ticket)
        if devices := requirement.allocate(taken):
            claim.add(devices)
            claim.release_except(devices)
        return devices, 1 + sum(map(requirement.overlaps, ahead))


def queued_for(claim: DeviceClaim) -> Requirement:
    """Returns the requirement that is stored in the claim's ticket."""
    assert claim.ticket
    return msgspec.json.decode(
        os.pread(claim.descriptors[claim.ticket], 2**20, 0), type=Requirement
    )


def reacquire(claim: DeviceClaim, devices: Sequence[Device]) -> bool:
    """Claims these devices again, unless another run or process has begun to use any card."""
    with _mutex():
        taken = _scan()[0] - claim.descriptors.keys()
        if any(card.kind == "gpu" and not choice.is_idle(card, taken) for card in devices):
            return False
        claim.add(devices)
    return True


def _scan(before: str | None = None) -> tuple[set[str], list[Requirement]]:
    """Returns the keys of unavailable devices, and the requirements queued `before` a ticket.

    Each ticket in turn sets aside the idle devices that it can use. So small runs cannot starve a
    large one, yet a card that the large one cannot use is not left idle.
    """
    names = {
        path.name for path in _folder().iterdir() if not path.name.startswith((_TICKET_PREFIX, "."))
    }
    taken, ahead = {name for name in names if _is_locked(_folder() / name)}, []
    for path in _tickets():
        if path.name == before:
            break
        if not _is_locked(path):
            path.unlink()
            continue
        ahead.append(msgspec.json.decode(path.read_bytes(), type=Requirement))
        taken |= set(map(choice.device_key, ahead[-1].idle_devices(taken)))
    return taken, ahead


def _tickets() -> list[Path]:
    return sorted(_folder().glob(f"{_TICKET_PREFIX}*"))


def _is_locked(path: Path) -> bool:
    with path.open("ab") as file:
        return not files.try_lock(file.fileno(), fcntl.LOCK_EX)


@contextlib.contextmanager
def _mutex() -> Iterator[None]:
    with (_folder() / ".turn").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _folder() -> Path:
    """Each host has its own folder of locks, since hosts may share a home."""
    return files.make_private_folder(files.home() / "devices" / socket.gethostname())
