"""How far the user has watched each run. It is not in the run, which only its worker writes."""

import contextlib
import hashlib
import time
from pathlib import Path

import msgspec

from gputui.engine import files
from gputui.engine.client import View


class LastSeen(msgspec.Struct, frozen=True):
    created: float
    """When the run was made: a later one may have its name."""
    seq: int
    time: float


def recall(folder: Path, view: View) -> LastSeen | None:
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        seen = msgspec.json.decode(_path(folder).read_bytes(), type=LastSeen)
        if seen.created == view.status.created:
            return seen
    return None


def remember(folder: Path, view: View) -> None:
    """It never goes back, as it might for a viewer that left before it had read everything."""
    before = recall(folder, view)
    seen = LastSeen(
        view.status.created, max(view.history.seq, before.seq if before else 0), time.time()
    )
    with contextlib.suppress(OSError):  # a home that is full or read-only must not stop a viewer
        files.make_private_folder(_path(folder).parent)
        files.write_atomically(_path(folder), msgspec.json.encode(seen), durable=False)


def _path(folder: Path) -> Path:
    return (
        files.home() / "seen" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:24]}.json"
    )
