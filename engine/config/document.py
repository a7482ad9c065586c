"""Reads a user's TOML config, and edits a run's config.toml without losing its comments."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.config.schema import Config, When
from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.files import write_atomically
from gputui.engine.pipes import is_piped, open_input
from gputui.engine.text import decode, excerpt, format_bytes

if TYPE_CHECKING:
    from gputui.engine.tasks.spec import AnyTask

MAX_BYTES = 4 * 2**20
MAX_KEYS = 2000
"""The most keys, tables and lists in a file. tomlkit's time grows faster than their number."""

_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#.*""")

_HEADING = """\
# Edit this file, then apply it with `gputui reload` or the r key.
# Keys marked (restart) restart the worker; keys marked (fixed) cannot change.
"""


def read(path: Path) -> Values:
    """Read and check a file's values. Relative paths start from its folder, unless it is a pipe."""
    tables = _load(path).unwrap()
    try:
        return keys.check(dict(_flatten(tables)), Path() if is_piped(path) else path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_syntax(path: Path) -> None:
    """Raise InputError if the file exists and `update` would fail to parse it."""
    if path.exists():
        _load(path)


def write(path: Path, config: Config, task: "AnyTask") -> None:
    """Write every key of a task, each with a line on what it means."""
    values = {n: value for n, value in keys.flatten(config).items() if keys.accepts(task, n)}
    _write_values(path, tomlkit.parse(_HEADING), values)


def update(path: Path, values: Values) -> None:
    """Change these keys in the file, and leave the rest of it as it is."""
    _write_values(path, _load(path), keys.merge(values))


def _load(path: Path) -> tomlkit.TOMLDocument:
    try:
        with open_input(path) as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config {describe_os_error(error)}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {format_bytes(MAX_BYTES)}, the limit for a config file")
    text = decode(raw)
    if sum(map(_STRING_OR_COMMENT.sub("", text).count, "=[")) > MAX_KEYS:
        raise InputError(f"{path} has over {MAX_KEYS:,} keys, the limit for a config file")
    try:
        return tomlkit.parse(text)
    except (TOMLKitError, RecursionError) as error:
        number = error.line if isinstance(error, ParseError) else 0
        line = "".join(text.splitlines()[number - 1 : number]).strip()
        detail = f", which is `{excerpt(line, 60)}`" if line else ""
        raise InputError(f"{path} is not valid TOML: {excerpt(str(error), 200)}{detail}") from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _write_values(path: Path, document: tomlkit.TOMLDocument, values: Values) -> None:
    for name, value in values.items():
        *sections, leaf = name.split(".")
        table: MutableMapping[str, Any] = document
        if name in document:  # written as one quoted key
            sections, leaf = [], name
        for section in sections:
            table.setdefault(section, tomlkit.table())
            table = table[section]
        if value is None:
            table.pop(leaf, None)
            continue
        item = tomlkit.item(list(value) if isinstance(value, tuple) else value)
        if leaf not in table:
            key = keys.find(name)
            mark = "" if key.when is When.LIVE else f" ({key.when})"
            item.comment(f"{key.meta.description}{mark}")
        table[leaf] = item
    write_atomically(path, tomlkit.dumps(document).encode())
