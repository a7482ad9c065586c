"""Locates gputui's home folder, and provides atomic writes, file locks and portable paths."""

import fcntl
import os
import secrets
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

import platformdirs

TEMP_PATTERN = ".????????????.part"
"""A glob pattern that matches the names from `temp_sibling`."""

_ABANDONED_SECONDS = 600
_URI_SCHEME = "file://"


def home() -> Path:
    """Returns `$GPUTUI_HOME`, or else the user's data directory."""
    if override := os.environ.get("GPUTUI_HOME"):
        return Path(override).expanduser().absolute()
    return platformdirs.user_data_path("gputui")


def make_private_folder(folder: Path) -> Path:
    """Creates a folder and any missing parents, for this user alone whatever the umask."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def temp_sibling(path: Path) -> Path:
    """Returns a new hidden path beside `path`, for a file or folder that is being written."""
    return path.with_name(f".{secrets.token_hex(6)}.part")


def is_abandoned(temp: Path) -> bool:
    """Returns whether a `temp_sibling` has been unchanged for too long to still have a writer."""
    return time.time() - temp.lstat().st_ctime >= _ABANDONED_SECONDS


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replaces `path` in one step. A durable write also survives a power cut."""
    temp = temp_sibling(path)
    try:
        with temp.open("wb") as file:
            file.write(content)
        if durable:
            sync(temp)
        temp.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # an error from a write names no file
        raise
    finally:
        temp.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Flushes a file's content, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_version(path: str | Path) -> object:
    """Returns a value that changes whenever the file does, or None if there is no such file."""
    try:
        stat = os.stat(path)
    except FileNotFoundError:
        return None
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def try_lock(descriptor: int, mode: int) -> bool:
    """Takes a shared or exclusive `flock` without waiting, and returns whether it succeeded."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    """Returns whether any process holds an exclusive lock on `path`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def path_to_text(path: Path) -> str:
    """Returns an absolute path for TOML or JSON. A name that is not UTF-8 becomes a file URI."""
    path = path.absolute()
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return path.as_uri()


def text_to_path(text: str) -> Path:
    """Reverses `path_to_text`, and expands a leading `~`."""
    if text.startswith(_URI_SCHEME):
        return Path(os.fsdecode(unquote_to_bytes(text.removeprefix(_URI_SCHEME))))
    return Path(os.path.expanduser(text))
