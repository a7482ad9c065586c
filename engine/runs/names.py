"""The folder that holds all runs, and their names in it."""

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
    return files.home() / "runs"


def check_name(name: str) -> None:
    """Refuse a name that is unsafe as a folder, or that is taken."""
    plain = printable(name) == name == name.strip() and len(name.encode()) <= MAX_NAME
    if not (plain and re.fullmatch(r"[^/.\-~][^/]*", name)):
        raise InputError(
            f"{name!r} cannot name a run: use up to {MAX_NAME} bytes of plain text "
            "with no slash, not starting with a dot, dash or tilde"
        )
    if (runs() / name).exists():
        raise _taken(name)


def _taken(name: str) -> InputError:
    return InputError(
        f"a run named {name!r} already exists: resume it, remove it, or pick another --name"
    )


def _names_like(text: str) -> Iterator[str]:
    stem = re.sub(r"[^\w.-]+", "-", text).strip(".-").encode()[:60].decode(errors="ignore") or "run"
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def claim(made: Path, wanted: str, *, exact: bool) -> Path:
    """Give a folder its name, numbered if need be unless `exact`. A rename replaces no run."""
    for name in [wanted] if exact else _names_like(wanted):
        if not os.path.lexists(path := made.with_name(name)):
            try:
                made.rename(path)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            else:
                files.sync(path.parent)
                return path
    raise _taken(wanted)


def clear_abandoned(parent: Path) -> None:
    """Runs whose making or deleting was cut short."""
    for part in parent.glob(files.TEMP_PATTERN):
        with contextlib.suppress(OSError):
            if files.is_abandoned(part) and not files.is_locked(part / "lock"):
                shutil.rmtree(part)
