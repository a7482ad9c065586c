"""Who has which device, and who waits for one: lock files, which the kernel frees on any exit.

A worker holds a shared lock on a file for each of its devices, and a queued one holds a lock on a
numbered ticket. Files are probed and taken by one process at a time, in its `_turn`.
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
from gputui.engine.devices.choice import Request, Want
from gputui.engine.devices.device import Device

_TICKET = "ticket-"


class Claim(msgspec.Struct):
    """Held lock files. A process that inherits the descriptors holds them too."""

    descriptors: dict[str, int] = {}
    """By the name of the file."""

    @property
    def ticket(self) -> str | None:
        return next((name for name in self.descriptors if name.startswith(_TICKET)), None)

    def add(self, devices: Sequence[Device]) -> None:
        """Take these too, whoever else has them."""
        for name in {choice.identity(device) for device in devices} - self.descriptors.keys():
            self.hold(name)

    def hold(self, name: str) -> None:
        self.descriptors[name] = os.open(_folder() / name, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self.descriptors[name], fcntl.LOCK_SH)

    def keep(self, devices: Sequence[Device]) -> None:
        """Let go of all else."""
        for name in self.descriptors.keys() - set(map(choice.identity, devices)):
            os.close(self.descriptors.pop(name))  # not LOCK_UN, which a child would feel too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.keep([])


def unavailable() -> set[str]:
    """The devices that runs have, and the free ones that are due to runs in the queue."""
    with _turn():
        return _survey()[0]


def book(
    request: Request, current: Sequence[Device] = (), *, held: bool = False
) -> tuple[list[Device], Claim]:
    """Devices and the claim on them. A request that must queue gets stand-ins, and a ticket."""
    claim = Claim()
    with _turn():
        taken, _ = _survey()
        if not request.queue:
            devices = choice.choose(request, current=current, held=held, taken=taken)
        elif not (devices := (want := choice.want(request, current)).met(taken)):
            last = max((int(path.name.removeprefix(_TICKET)) for path in _tickets()), default=0)
            ticket = _folder() / f"{_TICKET}{last + 1:09d}"
            ticket.write_bytes(msgspec.json.encode(want))
            claim.hold(ticket.name)
            return want.stand_ins, claim
        claim.add(devices)
    return devices, claim


def redeem(claim: Claim, want: Want) -> tuple[list[Device], int]:
    """Swap a ticket for devices if they are due. If not: none, and its place in the queue."""
    with _turn():
        taken, ahead = _survey(claim.ticket)
        if devices := want.met(taken):
            claim.add(devices)
            claim.keep(devices)
        return devices, 1 + sum(map(want.overlaps, ahead))


def wanted(claim: Claim) -> Want:
    """What a claim's ticket is for."""
    assert claim.ticket
    return msgspec.json.decode(os.pread(claim.descriptors[claim.ticket], 2**20, 0), type=Want)


def regain(claim: Claim, devices: Sequence[Device]) -> bool:
    """Take these again, unless another run or a foreign process has come to any."""
    with _turn():
        taken = _survey()[0] - claim.descriptors.keys()
        if any(card.kind == "gpu" and not choice.idle(card, taken) for card in devices):
            return False
        claim.add(devices)
    return True


def _survey(before: str | None = None) -> tuple[set[str], list[Want]]:
    """What is not to be had, and what the tickets `before` this one wait for.

    Each ticket in turn sets aside the free devices that it can use, so a large run is not starved
    by small ones, and a card that it has no use for does not idle.
    """
    names = {path.name for path in _folder().iterdir() if not path.name.startswith((_TICKET, "."))}
    taken, ahead = {name for name in names if _held(_folder() / name)}, []
    for path in _tickets():
        if path.name == before:
            break
        if not _held(path):
            path.unlink()
            continue
        ahead.append(msgspec.json.decode(path.read_bytes(), type=Want))
        taken |= set(map(choice.identity, ahead[-1].free(taken)))
    return taken, ahead


def _tickets() -> list[Path]:
    return sorted(_folder().glob(f"{_TICKET}*"))


def _held(path: Path) -> bool:
    with path.open("ab") as file:
        return not files.try_lock(file.fileno(), fcntl.LOCK_EX)


@contextlib.contextmanager
def _turn() -> Iterator[None]:
    with (_folder() / ".turn").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _folder() -> Path:
    """One for each host, since hosts may share a home."""
    return files.make_private_folder(files.home() / "devices" / socket.gethostname())
