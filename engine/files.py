"""Where gputui keeps things, and how it writes them so that a crash leaves no half."""

import fcntl
import os
import secrets
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

import platformdirs

TEMP_PATTERN = ".????????????.part"
"""A pattern for the names that `temp_sibling` gives."""

_ABANDONED_SECONDS = 600
_URI = "file://"


def home() -> Path:
    """`$GPUTUI_HOME`, or the user's data directory."""
    chosen = os.environ.get("GPUTUI_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("gputui")


def make_private_folder(folder: Path) -> Path:
    """Make a folder, and any that are missing above it, for this user alone, whatever the umask."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def temp_sibling(path: Path) -> Path:
    """A fresh hidden name beside `path`, for something not yet whole."""
    return path.with_name(f".{secrets.token_hex(6)}.part")


def is_abandoned(part: Path) -> bool:
    """Whether something set `temp_sibling` has lain untouched for too long to have a writer."""
    return time.time() - part.lstat().st_ctime >= _ABANDONED_SECONDS


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step. A durable write also survives a power cut."""
    part = temp_sibling(path)
    try:
        with part.open("wb") as file:
            file.write(content)
        if durable:
            sync(part)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def path_to_text(path: Path) -> str:
    """An absolute path for TOML and JSON. A name that is not UTF-8 becomes a file URI."""
    path = path.absolute()
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return path.as_uri()


def text_to_path(text: str) -> Path:
    """The reverse of `path_to_text`. A leading `~` is the user's home."""
    if text.startswith(_URI):
        return Path(os.fsdecode(unquote_to_bytes(text.removeprefix(_URI))))
    return Path(os.path.expanduser(text))
