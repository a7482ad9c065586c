"""Finds and opens the folders that hold the queue's entries: the host's, and the user's own."""

import contextlib
import errno
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gputui.engine import files

VARIABLE = "GPUTUI_QUEUE_FOLDER"
SETTING = Path("/etc/gputui-queue")
"""An administrator makes this a link to the folder, which then holds for all users."""
DEFAULT = Path("/tmp/gputui-queue")
"""Not /dev/shm, from which systemd-logind deletes the files of a user who logs out."""

_MOUNTS = Path("/proc/self/mountinfo")


def shared() -> Path:
    """Returns the place of the folder that all users of this host share."""
    if override := os.environ.get(VARIABLE):
        return Path(os.path.expanduser(override)).absolute()
    return Path(os.path.realpath(SETTING)) if os.path.lexists(SETTING) else DEFAULT


def own() -> Path:
    """Returns the user's own folder. Each host has one, since hosts may share a home."""
    return files.home() / "devices" / socket.gethostname()


def own_entries() -> Path:
    """The first release takes any name in `own` for a card's, unless it begins with a dot."""
    return own() / ".entries"


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    """Yields the folder's descriptor. It follows a link only if root or this user has made it."""
    found = folder.lstat()
    is_link = stat.S_ISLNK(found.st_mode)
    if is_link and found.st_uid not in (0, os.geteuid()):
        raise OSError(errno.ELOOP, "it is a link that another user has made")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | (0 if is_link else os.O_NOFOLLOW))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def make_shared() -> Path:
    """Creates the shared folder if it is missing. It appears with its mode, whatever the umask."""
    folder = shared()
    if not os.path.lexists(folder):
        draft = Path(tempfile.mkdtemp(prefix=f".{folder.name[:100]}-", dir=folder.parent))
        try:
            draft.chmod(0o1777)
            draft.rename(folder)
        except OSError:
            draft.rmdir()
            if not os.path.lexists(folder):
                raise
    return folder


def problem() -> str:
    """Says why the shared folder cannot be used, or returns "". It changes nothing."""
    folder = shared()
    if folder == DEFAULT and _has_private_tmp():
        return describe("this service has a /tmp of its own")
    try:
        place = folder if os.path.lexists(folder) else Path(os.path.realpath(folder.parent))
        with opened(place) as descriptor:
            space = os.fstatvfs(descriptor)
        if not os.access(place, os.W_OK | os.X_OK, effective_ids=True):
            code = errno.EROFS if space.f_flag & os.ST_RDONLY else errno.EACCES
            return describe(os.strerror(code))
    except OSError as error:
        return describe(error.strerror or str(error))
    return describe(os.strerror(errno.ENOSPC)) if space.f_blocks and not space.f_bavail else ""


def warnings(problem: str) -> list[str]:
    """Returns the notice for a run on cards, if there is a problem."""
    outcome = "so this run is in your own queue, and another user may pick the same cards"
    return [f"warning: {problem}, {outcome}"] if problem else []


def describe(cause: str) -> str:
    return f"the host's queue in {shared()} cannot be used ({cause})"


def _has_private_tmp() -> bool:
    """Whether systemd's PrivateTmp hides the /tmp that other users see."""
    with contextlib.suppress(OSError):
        mounts = [line.split() for line in _MOUNTS.read_bytes().splitlines()]
        return any(mount[4] == b"/tmp" and b"/systemd-private-" in mount[3] for mount in mounts)
    return False
