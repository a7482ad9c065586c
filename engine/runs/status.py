"""Works out a run's state from its lock and its heartbeat, since a dead worker cannot report it."""

import contextlib
import errno
import os
import socket
import time
from pathlib import Path
from typing import Literal

import msgspec

from gputui.engine.errors import is_disk_full
from gputui.engine.files import write_atomically
from gputui.engine.jobs import Progress

State = Literal[
    "queued", "starting", "running", "paused", "stalled", "stopped", "crashed", "failed", "done"
]
ENDED: tuple[State, ...] = ("stopped", "crashed", "failed", "done")

SILENT_SECONDS = 20.0
"""A worker writes its heartbeat twice a second. After this long without one, it is stalled."""
STUCK_SECONDS = 600.0
"""A worker is also stalled once it has spent this long on one step, or one phase of starting."""
FORCE_STOP_HINT = "if it hangs, `gputui stop --force` and then resume"


class LastLive(msgspec.Struct, frozen=True):
    """The state and the time of a worker's last heartbeat before it ended or died."""

    state: State
    time: float


class Heartbeat(Progress, frozen=True, kw_only=True):
    """The content of heartbeat.json: the state and progress that the worker last reported."""

    state: State = "starting"
    reason: str = ""
    """Why the run ended or is stalled."""
    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int | None = None
    task: str = ""
    """The name of the run's task in the registry."""
    model: str = ""
    mode: str = ""
    command: str = ""
    """Scripts: the command, quoted as for a shell. A very long one is cut."""
    throughput_unit: str = ""
    """The unit of the throughput, if it is not the task's usual one."""
    devices: tuple[str, ...] = ()
    phase: str = ""
    phase_since: float = 0.0
    phase_done: float | None = None
    eta: float | None = None
    """The seconds to go, at the recent throughput."""
    queue_entry: str = ""
    """The id under which the queue lists the run. It tells other users nothing of the run."""
    queue_place: int | None = None
    """A queued run's number in the queue, from 1."""
    starts_at: float | None = None
    """When a queued run expects to start, in seconds since 1970."""
    or_sooner: bool = False
    """Whether a run with no known end could let it start before `starts_at`."""
    over_memory: str = ""
    """Says how far the run's processes have gone over its `--memory`, if they have."""
    time: float = 0.0
    """When this heartbeat was written, in seconds since 1970."""
    moved: float = 0.0
    """When the worker last made any progress, in seconds since 1970."""
    last_live: LastLive | None = None
    """Of the last worker that has ended. It stays through a resume."""


class Status(Heartbeat, frozen=True, kw_only=True):
    """A run's state and progress: its heartbeat, corrected by what can be seen of its worker."""

    name: str
    folder: str
    created: float
    sweep: str = ""
    """The name of the sweep that the run is a trial of, if any."""
    tags: tuple[str, ...] = ()
    min_towers: int | None = None
    max_towers: int | None = None
    """The range of an elastic run. This and the rest are from the run's last request."""
    yields: bool = False
    memory_share: int | None = None

    @property
    def live(self) -> bool:
        """Whether the run has a worker, as far as can be told."""
        return self.state not in ENDED

    @property
    def may_change(self) -> bool:
        """Whether this can change with no new heartbeat, as it also depends on lock and clock."""
        return self.live or self.state == "crashed"


def write(path: Path, heartbeat: Heartbeat) -> None:
    if heartbeat.state in ENDED:
        old = read(path)
        last_live = old.last_live if old.state in ENDED else LastLive(old.state, old.time)
        heartbeat = msgspec.structs.replace(heartbeat, last_live=last_live)
    content = msgspec.json.encode(msgspec.structs.replace(heartbeat, time=time.time()))
    try:
        write_atomically(path, content, durable=heartbeat.state in ENDED)
    except OSError as error:
        if not is_disk_full(error):
            raise
        _overwrite(path, content)


def _overwrite(path: Path, content: bytes) -> None:
    """Write into the block that the file already has, which most file systems allow when full."""
    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as file:
        old = os.fstat(file.fileno())
        if len(content) > old.st_blocks * 512:  # half a heartbeat would be worse than an old one
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        file.write(content.ljust(old.st_size))


def read(path: Path) -> Heartbeat:
    """Read a heartbeat. A missing or damaged file gives the defaults."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Heartbeat)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return Heartbeat()


def update(path: Path, **fields: object) -> None:
    """Change some fields. The caller must hold the lock, and have no heartbeat thread."""
    write(path, msgspec.structs.replace(read(path), **fields))


def record_crash(path: Path) -> None:
    """Call on taking the lock. Records `crashed`, or the stale heartbeat would read as running."""
    heartbeat = read(path)
    observed = observe(heartbeat, locked=False, now=time.time(), host=socket.gethostname())
    if heartbeat.time and heartbeat.state not in ENDED and observed.state == "crashed":
        with contextlib.suppress(OSError):  # a run on a full disk must still be removable
            write(path, observed)


def observe(heartbeat: Heartbeat, *, locked: bool, now: float, host: str) -> Heartbeat:
    """Correct the last heartbeat by whether the lock is held, and by how old the heartbeat is."""
    replace = msgspec.structs.replace
    is_waiting = heartbeat.state == "queued" and (locked or heartbeat.host != host)
    is_out_of_date = not is_waiting or now - heartbeat.time > SILENT_SECONDS
    if is_out_of_date and (heartbeat.starts_at or heartbeat.queue_place):
        heartbeat = replace(heartbeat, starts_at=None, queue_place=None)
    if heartbeat.state in ENDED:
        return replace(heartbeat, pid=None, phase="", eta=None)
    # Locks may not cross a shared file system, so only this host's workers can be called dead.
    if heartbeat.host == host and not locked:
        reason = "the worker died without a word; `gputui resume` goes on from the last checkpoint"
        return replace(heartbeat, state="crashed", reason=reason, pid=None, phase="", eta=None)
    if now - heartbeat.time > SILENT_SECONDS:
        reason = f"no heartbeat from {heartbeat.host} for {now - heartbeat.time:.0f} s"
        return replace(heartbeat, state="stalled", reason=reason, eta=None)
    if heartbeat.state not in ("paused", "queued") and now - heartbeat.moved > STUCK_SECONDS:
        reason = (
            f"no progress in {heartbeat.phase} for {now - heartbeat.moved:.0f} s; {FORCE_STOP_HINT}"
        )
        return replace(heartbeat, state="stalled", reason=reason, eta=None)
    return heartbeat
