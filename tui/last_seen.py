"""Records how far the user has watched each run, and which metric they chose to see.

The record is kept outside the run's folder, which only its worker writes to.
"""

import contextlib
import hashlib
import time
from pathlib import Path

import msgspec

from gputui.engine import files
from gputui.engine.client import View


class LastSeen(msgspec.Struct, frozen=True):
    """The last event that the user saw of a run, and when they saw it."""

    created: float
    """When the run was created. This tells it from a later run with the same name."""
    seq: int
    time: float
    metric: str = ""
    """The metric that they chose to chart beside the loss."""


def load(folder: Path, view: View) -> LastSeen | None:
    """Return the record for this run, or None if the user has never watched it."""
    with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        seen = msgspec.json.decode(_path(folder).read_bytes(), type=LastSeen)
        if seen.created == view.status.created:
            return seen
    return None


def save(folder: Path, view: View, *, metric: str = "") -> None:
    """Record `view` as seen, and the user's choice of a `metric` if there is a new one.

    The position never moves back, even if this viewer leaves before it has read every event.
    """
    previous = load(folder, view) or LastSeen(view.status.created, 0, 0.0)
    seq = max(view.history.seq, previous.seq)
    seen = LastSeen(previous.created, seq, time.time(), metric or previous.metric)
    with contextlib.suppress(OSError):  # a home that is full or read-only must not stop a viewer
        files.make_private_folder(_path(folder).parent)
        files.write_atomically(_path(folder), msgspec.json.encode(seen), durable=False)


def move(old: Path, new: Path) -> None:
    """Keep the record of a run whose folder has been renamed."""
    with contextlib.suppress(OSError):
        _path(old).replace(_path(new))


def _path(folder: Path) -> Path:
    return (
        files.home() / "seen" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:24]}.json"
    )
