"""A run's state is observed, from its lock and its heartbeat. A dead worker cannot report it."""

import contextlib
import socket
import time
from pathlib import Path
from typing import Literal

import msgspec

from gputui.engine.files import write_atomically
from gputui.engine.jobs import Progress

State = Literal[
    "queued", "starting", "running", "paused", "stalled", "stopped", "crashed", "failed", "done"
]
ENDED: tuple[State, ...] = ("stopped", "crashed", "failed", "done")

SILENT_SECONDS = 20.0
"""A worker beats twice a second. One silent for this long is stalled."""
STUCK_SECONDS = 600.0
"""So is one that beats, but has spent this long on one step or one phase of starting."""
FORCE_STOP_HINT = "if it hangs, `gputui stop --force` and then resume"


class Heartbeat(Progress, frozen=True, kw_only=True):
    """What the run's writer last said of itself."""

    state: State = "starting"
    reason: str = ""
    """Why the run ended or is stalled."""
    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int | None = None
    task: str = ""
    """The name of the run's task in the registry."""
    model: str = ""
    mode: str = ""
    devices: tuple[str, ...] = ()
    phase: str = ""
    phase_since: float = 0.0
    phase_done: float | None = None
    eta: float | None = None
    """Seconds to go, at the recent pace."""
    time: float = 0.0
    moved: float = 0.0
    """When the worker last got anything done."""


class Status(Heartbeat, frozen=True, kw_only=True):
    """A run as an observer finds it."""

    name: str
    folder: str
    created: float

    @property
    def live(self) -> bool:
        """It has a worker, as far as can be told."""
        return self.state not in ENDED


def write(path: Path, beat: Heartbeat) -> None:
    stamped = msgspec.structs.replace(beat, time=time.time())
    write_atomically(path, msgspec.json.encode(stamped), durable=beat.state in ENDED)


def read(path: Path) -> Heartbeat:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Heartbeat)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return Heartbeat()


def update(path: Path, **news: object) -> None:
    """For a holder of the lock that has no pulse of its own."""
    write(path, msgspec.structs.replace(read(path), **news))


def record_crash(path: Path) -> None:
    """For a new holder of the lock, which would make a dead worker's last words look true."""
    beat = read(path)
    seen = observe(beat, locked=False, now=time.time(), host=socket.gethostname())
    if beat.time and beat.state not in ENDED and seen.state == "crashed":
        with contextlib.suppress(OSError):  # a run on a full disk must still be removable
            write(path, seen)


def observe(beat: Heartbeat, *, locked: bool, now: float, host: str) -> Heartbeat:
    """Correct what a worker last said by what can be seen of it now."""
    replace = msgspec.structs.replace
    if beat.state in ENDED:
        return replace(beat, pid=None, phase="", eta=None)
    # Locks may not cross a shared file system, so only this host's workers can be called dead.
    if beat.host == host and not locked:
        reason = "the worker died without a word; `gputui resume` goes on from the last checkpoint"
        return replace(beat, state="crashed", reason=reason, pid=None, phase="", eta=None)
    if now - beat.time > SILENT_SECONDS:
        reason = f"no heartbeat from {beat.host} for {now - beat.time:.0f} s"
        return replace(beat, state="stalled", reason=reason, eta=None)
    if beat.state not in ("paused", "queued") and now - beat.moved > STUCK_SECONDS:
        reason = f"no progress in {beat.phase} for {now - beat.moved:.0f} s; {FORCE_STOP_HINT}"
        return replace(beat, state="stalled", reason=reason, eta=None)
    return beat
