"""Parsers for the config values that a type alone cannot check: paths, and lists of names."""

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
    return tuple(absolute_path(item, base, resolve=resolve) for item in items)


def _parse_names(value: Any, base: Path) -> tuple[str, ...] | None:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int) and item != "" for item in items):
        return None
    return tuple(printable(str(item)) for item in items)


PATHS = Parser(_parse_paths, expects="a path or a list of paths")
RESOLVED_PATHS = Parser(partial(_parse_paths, resolve=True), expects=PATHS.expects)
NAMES = Parser(_parse_names, expects="a list, such as 1,2,width")
