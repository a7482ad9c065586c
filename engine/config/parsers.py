"""Parsers for the config values that a type alone cannot check: paths, and lists of names."""

import glob
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gputui.engine.files import path_to_text, text_to_path
from gputui.engine.text import printable


class Parser(NamedTuple):
    """Turns a user's value for a key into the value that is stored."""

    parse: Callable[[Any, Path], Any]
    """Takes the value and the folder that relative paths start from. Returns None if invalid."""
    expects: str
    """What a valid value is, in words."""


def absolute_path(path: str | Path, base: Path, *, resolve: bool = False) -> str:
    """Make a path absolute, as text. Raises OSError, ValueError or RuntimeError if unusable."""
    absolute = base / text_to_path(str(path))
    if "\0" in str(absolute):
        raise ValueError("a path cannot hold a zero byte")
    return path_to_text(absolute.resolve() if resolve else absolute)


def _parse_paths(value: Any, base: Path, *, resolve: bool = False) -> tuple[str, ...] | None:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | Path) and item != "" for item in items):
        return None
    paths: list[str | Path] = []
    for item in items:
        # A list of text, such as a stored value, is never split: its files may be gone by now.
        is_listed_text = isinstance(item, str) and items is value
        paths += [item] if is_listed_text else _split_at_commas(item, base)
    return tuple(absolute_path(path, base, resolve=resolve) for path in paths)


def _split_at_commas(path: str | Path, base: Path) -> list[str]:
    """Take `a.tsv,b.tsv` as two paths, unless something has that very name."""

    def exists(text: str) -> bool:
        given = text_to_path(text)
        matches = glob.iglob(str(given), root_dir=base, recursive=True)
        return os.path.lexists(base / given) or any(matches)

    whole = str(path)
    parts = [part.strip() for part in whole.split(",") if part.strip()]
    if "," not in whole or not parts or exists(whole):
        return [whole]
    # A command's argument is more likely one mistyped name, if no part of it is there either.
    return parts if isinstance(path, str) or any(map(exists, parts)) else [whole]


def _parse_names(value: Any, base: Path) -> tuple[str, ...] | None:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int) and item != "" for item in items):
        return None
    return tuple(printable(str(item)) for item in items)


def _parse_name(value: Any, base: Path) -> str | None:
    return printable(str(value)) if type(value) in (str, int) else None


def _parse_path(value: Any, base: Path) -> str | None:
    if not isinstance(value, str | Path):
        return None
    return absolute_path(value, base) if value else ""


def name_or_path(value: Any, base: Path) -> str | None:
    """Take text as a path if it starts like one or something has that name, or else as a name."""
    if not isinstance(value, str | Path):
        return None
    text = str(value)
    is_path = isinstance(value, Path) or text.startswith(("/", ".", "~"))
    if is_path or (text and (base / text).exists()):
        return absolute_path(text, base)
    return printable(text)


PATH = Parser(_parse_path, expects="a path")
PATHS = Parser(_parse_paths, expects="a path or a list of paths")
RESOLVED_PATHS = Parser(partial(_parse_paths, resolve=True), expects=PATHS.expects)
NAME = Parser(_parse_name, expects="a name, or a number from 1")
NAMES = Parser(_parse_names, expects="a list, such as 1,2,width")
