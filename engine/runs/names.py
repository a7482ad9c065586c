"""Checks and assigns the names of runs in the folder that holds them all."""

import contextlib
import errno
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from gputui.engine import files
from gputui.engine.errors import InputError
from gputui.engine.text import printable

MAX_NAME = 80


def runs() -> Path:
    """Return the folder that holds all runs."""
    return files.home() / "runs"


def links_to(folder: Path) -> list[Path]:
    """Return the symbolic links through which a run in another place is listed."""
    try:
        with os.scandir(runs()) as entries:
            links = [Path(entry) for entry in entries if entry.is_symlink()]
    except FileNotFoundError:
        return []
    return [link for link in links if os.path.realpath(link) == os.path.realpath(folder)]


def check_spelling(name: str) -> None:
    """Raise InputError if a name is unsafe for a folder."""
    plain = printable(name) == name == name.strip() and len(name.encode()) <= MAX_NAME
    if not (plain and re.fullmatch(r"[^/.\-~][^/]*", name)):
        raise InputError(
            f"{name!r} cannot name a run: use up to {MAX_NAME} bytes of plain text "
            "with no slash, not starting with a dot, dash or tilde"
        )


def check_name(name: str) -> None:
    """Raise InputError if a name is unsafe for a folder, or is taken."""
    check_spelling(name)
    if (runs() / name).exists():
        raise _name_taken_error(name)


def _name_taken_error(name: str) -> InputError:
    return InputError(
        f"a run named {name!r} already exists: resume it, remove it, or pick another --name"
    )


def _numbered_names(text: str) -> Iterator[str]:
    stem = re.sub(r"[^\w.-]+", "-", text).strip(".-").encode()[:60].decode(errors="ignore") or "run"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def claim(folder: Path, base_name: str, *, exact: bool) -> Path:
    """Rename a new run's folder, and never over another run.

    A taken name is numbered, unless it must be `exact`.
    """
    for name in [base_name] if exact else _numbered_names(base_name):
        if not os.path.lexists(path := folder.with_name(name)):
            try:
                folder.rename(path)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            else:
                files.sync(path.parent)
                return path
    raise _name_taken_error(base_name)


def clear_abandoned(parent: Path) -> None:
    """Delete the hidden folders of runs whose creation or deletion was interrupted."""
    for path in parent.glob(files.TEMP_PATTERN):
        with contextlib.suppress(OSError):
            if files.is_abandoned(path) and not files.is_locked(path / "lock"):
                shutil.rmtree(path)
