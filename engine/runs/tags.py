"""A run's tags. Each is an empty file, so anyone may add or remove one without the run's lock."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.text import printable

FOLDER = "tags"
MAX_BYTES = 40
PREFIX = "tag:"
"""In a pattern or a filter, this comes before a tag."""


def check(tags: Iterable[str]) -> None:
    """Raise InputError unless every tag is one plain word."""
    for tag in tags:
        plain = printable(tag) == tag and len(tag.encode()) <= MAX_BYTES
        if not (plain and re.fullmatch(r"[^\s/,.\-][^\s/,]*", tag)):
            raise InputError(
                f"{tag!r} cannot be a tag: use up to {MAX_BYTES} bytes of plain text with no "
                "space, comma or slash, not starting with a dot or dash"
            )


def read(run: str | Path) -> tuple[str, ...]:
    """Return the tags of the run in this folder, sorted."""
    try:
        names = os.listdir(f"{run}/{FOLDER}")
    except (FileNotFoundError, NotADirectoryError):
        return ()
    return tuple(sorted(printable(name) for name in names if not name.startswith(".")))


def change(run: Path, add: Iterable[str], remove: Iterable[str]) -> None:
    """Add and remove tags that have been checked."""
    for tag in add:
        (run / FOLDER).mkdir(exist_ok=True)
        (run / FOLDER / tag).touch()
    for tag in remove:
        (run / FOLDER / tag).unlink(missing_ok=True)
