"""Finds any user's workers of the first release, whose command lines name what they hold."""

import contextlib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from gputui.engine.devices.choice import device_key
from gputui.engine.devices.device import Device
from gputui.engine.devices.schedule import Holding
from gputui.engine.devices.watchdog import CallTimeout, call_with_timeout

_WORKER = b"\0-P\0-m\0gputui.engine.worker\0"
_MAX_BYTES = 2**16
_RESCAN_SECONDS = 2.0
_TIMEOUT_SECONDS = 1.0


class _Claim(msgspec.Struct, forbid_unknown_fields=True):
    """A later claim has more fields, and so is not taken for one of these."""

    descriptors: dict[str, int]


class _Retreat(msgspec.Struct):
    devices: list[Device]


class _Arguments(msgspec.Struct):
    claim: _Claim
    retreat: _Retreat | None = None


@dataclass
class Workers:
    """What the command lines showed. A holding's cards are the names of any files that it locks."""

    read_at: float = float("-inf")
    holdings: list[Holding] = field(default_factory=list)
    stopped: set[str] = field(default_factory=set)
    """The files that this user's workers hold while they are stopped, as by SIGSTOP."""


_latest = Workers()
_stuck: set[int] = set()


def find(*, fresh: bool = False) -> Workers:
    """Returns the workers, as they were up to two seconds ago unless they must be `fresh`."""
    global _latest
    if fresh or time.monotonic() - _latest.read_at > _RESCAN_SECONDS:
        found = Workers(time.monotonic())
        # Reading a command line waits for as long as its process is stuck, as on a dead mount.
        with contextlib.suppress(CallTimeout):
            call_with_timeout(_TIMEOUT_SECONDS, lambda: _scan(found))
        _latest = found
    return _latest


def _scan(found: Workers) -> None:
    for pid in set(psutil.pids()) - _stuck:
        with contextlib.suppress(OSError, psutil.Error, ValueError, RecursionError):
            if os.getsid(pid) == pid:  # a worker leads its session, and its forks hold nothing
                _add(pid, _command_line(pid), found)


def _command_line(pid: int) -> bytes:
    _stuck.add(pid)
    try:
        with Path(f"/proc/{pid}/cmdline").open("rb", buffering=0) as file:
            return file.read(_MAX_BYTES)
    finally:
        _stuck.discard(pid)


def _add(pid: int, command_line: bytes, found: Workers) -> None:
    last_word = command_line.partition(_WORKER)[2].rstrip(b"\0").rpartition(b"\0")[2]
    try:
        arguments = msgspec.json.decode(last_word, type=_Arguments)
    except msgspec.DecodeError:
        return
    process, names = psutil.Process(pid), arguments.claim.descriptors
    user = process.uids().effective
    if user == os.geteuid() and process.status() == psutil.STATUS_STOPPED:
        found.stopped.update(names)
    # A worker that has moved still names the cards that it came from, which it may have let go.
    left = set(map(device_key, arguments.retreat.devices if arguments.retreat else ()))
    cards, since = tuple(name for name in names if name not in left), process.create_time()
    found.holdings.append(Holding(id=f"worker-{pid}", user=user, since=since, cards=cards))
