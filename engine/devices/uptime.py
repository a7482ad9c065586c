"""Tells when this machine started, and how long it had been up before that."""

import contextlib
import struct
from pathlib import Path

import psutil

_LOGINS = Path("/var/log/wtmp")
_RECORD = struct.Struct("=h338xi40x")
"""A login record's type and time, as glibc lays it out on x86-64."""
_BOOT, _LAST_TYPE = 2, 9
_MAX_RECORDS = 50_000


def started() -> float:
    """Returns when the machine started, or in a container when that did."""
    with contextlib.suppress(psutil.Error):
        return max(psutil.boot_time(), psutil.Process(1).create_time())
    return psutil.boot_time()


def stayed_up_until(moment: float) -> float:
    """Returns the last login, logout or shutdown between that moment and the next boot.

    It returns the moment itself if the system has no record of any.
    """
    boot, latest = started(), moment
    for kind, time in _login_records():
        if time >= boot or (kind == _BOOT and time > moment):
            break
        latest = max(latest, time)
    return latest


def _login_records() -> list[tuple[int, int]]:
    """Returns the newest records in order, or none if they are missing or laid out otherwise."""
    with contextlib.suppress(OSError, struct.error), _LOGINS.open("rb") as file:
        file.seek(max(_LOGINS.stat().st_size - _MAX_RECORDS * _RECORD.size, 0))
        records = list(_RECORD.iter_unpack(file.read()))
        if all(0 <= kind <= _LAST_TYPE for kind, _ in records):
            return records
    return []
