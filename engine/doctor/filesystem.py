"""Checks the file system that holds the runs: its privacy, free space and locking."""

import fcntl
import os
import shlex
import shutil
import stat
import tempfile
from pathlib import Path

from gputui.engine import files
from gputui.engine.doctor.checks import Check
from gputui.engine.errors import describe_os_error
from gputui.engine.text import format_bytes

MOVE_HOME_FIX = "point GPUTUI_HOME at a folder of your own on a local disk"
_MIN_FREE_BYTES, _LOW_FREE_BYTES = 256 * 2**20, 5 * 2**30


def examine() -> list[Check]:
    home = files.home()
    try:
        files.make_private_folder(home)
        # `runs` may be a link to a larger disk.
        folder = home / "runs" if (home / "runs").is_dir() else home
        disk = _disk(folder)
    except OSError as error:
        return [Check("home", "failed", f"cannot make {describe_os_error(error)}", MOVE_HOME_FIX)]
    try:
        with tempfile.TemporaryDirectory(".doctor", ".", folder) as scratch:
            trial = Path(scratch, "trial")
            files.write_atomically(trial, bytes(4096))
            return [_privacy(home, trial.parent), disk, _locking(trial)]
    except OSError as error:
        return [
            Check("home", "failed", f"cannot write in {folder}: {error.strerror}", MOVE_HOME_FIX),
            disk,
        ]


def _privacy(home: Path, new_folder: Path) -> Check:
    """Checks that other users are kept out. `new_folder` was just created with mode 0700."""
    if new_folder.stat().st_mode & 0o077:
        text = f"{home} is on a file system that ignores modes, so others may reach your runs"
        return Check("home", "warning", text, MOVE_HOME_FIX)
    private = [home / name for name in ("runs", "cache", "devices", "hosts", "seen")]
    exposed = [path for path in private if path.is_dir() and path.stat().st_mode & 0o077]
    mode = home.stat().st_mode
    if mode & 0o022 and not mode & stat.S_ISVTX:  # others could put their own `runs` there
        exposed.insert(0, home)
    if exposed and mode & 0o011:
        paths = list(map(str, exposed))
        text = f"other users can get into {', '.join(paths)}"
        return Check("home", "warning", text, shlex.join(["chmod", "700", *paths]))
    return Check("home", "ok", f"{home} can be written, and its runs are private")


def _disk(folder: Path) -> Check:
    free = shutil.disk_usage(folder).free
    text = f"{format_bytes(free)} free in {folder}"
    if free >= _LOW_FREE_BYTES:
        return Check("disk", "ok", text)
    fix = "`gputui remove` old runs, or point GPUTUI_HOME at a larger disk"
    return Check("disk", "failed" if free < _MIN_FREE_BYTES else "warning", text, fix)


def _locking(path: Path) -> Check:
    """Checks that a duplicated descriptor keeps a lock, and that closing the last one frees it."""
    fix = f"{MOVE_HOME_FIX}, or mount it with locks (NFS without nolock, Lustre with flock)"
    try:
        with path.open("r+b") as first:
            files.try_lock(first.fileno(), fcntl.LOCK_EX)
            duplicate = os.fdopen(os.dup(first.fileno()), "r+b")
        with duplicate:
            excludes = files.is_locked(path)
        outlasts_holder = files.is_locked(path)
    except OSError as error:
        return Check("locking", "failed", f"files cannot be locked: {error.strerror}", fix)
    if not excludes:
        text = "a lock keeps nobody out, so two workers could write one run"
        return Check("locking", "failed", text, fix)
    if outlasts_holder:
        text = "a lock outlasts its holder, so a run that has crashed could not be resumed"
        return Check("locking", "failed", text, fix)
    return Check("locking", "ok", "a lock keeps others out, and goes with its holder")
