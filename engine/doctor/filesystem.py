"""`gputui doctor`'s checks of the file system that runs are kept on."""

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

MOVE = "point GPUTUI_HOME at a folder of your own on a local disk"
_FULL, _TIGHT = 256 * 2**20, 5 * 2**30


def examine() -> list[Check]:
    home = files.home()
    try:
        files.make_private_folder(home)
        # `runs` may be a link to a larger disk.
        place = home / "runs" if (home / "runs").is_dir() else home
        disk = _disk(place)
    except OSError as error:
        return [Check("home", "failed", f"cannot make {describe_os_error(error)}", MOVE)]
    try:
        with tempfile.TemporaryDirectory(".doctor", ".", place) as scratch:
            trial = Path(scratch, "trial")
            files.write_atomically(trial, bytes(4096))
            return [_privacy(home, trial.parent), disk, _locking(trial)]
    except OSError as error:
        return [Check("home", "failed", f"cannot write in {place}: {error.strerror}", MOVE), disk]


def _privacy(home: Path, made: Path) -> Check:
    """`made` is a new folder that was asked to have mode 0700."""
    if made.stat().st_mode & 0o077:
        text = f"{home} is on a file system that ignores modes, so others may reach your runs"
        return Check("home", "warning", text, MOVE)
    held = [home / name for name in ("runs", "cache", "devices", "hosts", "seen")]
    exposed = [path for path in held if path.is_dir() and path.stat().st_mode & 0o077]
    mode = home.stat().st_mode
    if mode & 0o022 and not mode & stat.S_ISVTX:  # others could put their own `runs` there
        exposed.insert(0, home)
    if exposed and mode & 0o011:
        paths = list(map(str, exposed))
        text = f"other users can get into {', '.join(paths)}"
        return Check("home", "warning", text, shlex.join(["chmod", "700", *paths]))
    return Check("home", "ok", f"{home} can be written, and its runs are private")


def _disk(place: Path) -> Check:
    free = shutil.disk_usage(place).free
    text = f"{format_bytes(free)} free in {place}"
    if free >= _TIGHT:
        return Check("disk", "ok", text)
    fix = "`gputui remove` old runs, or point GPUTUI_HOME at a larger disk"
    return Check("disk", "failed" if free < _FULL else "warning", text, fix)


def _locking(path: Path) -> Check:
    """As a run uses it: a copy of the descriptor keeps the lock, and closing the last frees it."""
    fix = f"{MOVE}, or mount it with locks (NFS without nolock, Lustre with flock)"
    try:
        with path.open("r+b") as first:
            files.try_lock(first.fileno(), fcntl.LOCK_EX)
            heir = os.fdopen(os.dup(first.fileno()), "r+b")
        with heir:
            excludes = files.is_locked(path)
        stays = files.is_locked(path)
    except OSError as error:
        return Check("locking", "failed", f"files cannot be locked: {error.strerror}", fix)
    if not excludes:
        text = "a lock keeps nobody out, so two workers could write one run"
        return Check("locking", "failed", text, fix)
    if stays:
        text = "a lock outlasts its holder, so a run that has crashed could not be resumed"
        return Check("locking", "failed", text, fix)
    return Check("locking", "ok", "a lock keeps others out, and goes with its holder")
