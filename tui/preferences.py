"""Reads and writes the user's config directory: keys, themes and saved preferences."""

from collections.abc import Iterable
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs
import tomlkit

from gputui.engine.errors import InputError, describe_os_error, wrap_os_errors
from gputui.engine.files import write_atomically
from gputui.engine.text import decode

_Type = TypeVar("_Type")
_MAX_BYTES = 2**16
_MAX_LINE = 2000
"""The limit on a line's characters. A long dotted key costs tomllib quadratic time and memory."""


class Preferences(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of dashboard.toml: what the user last chose in the palette."""

    theme: str | None = None
    ascii: bool | None = None


def folder() -> Path:
    return platformdirs.user_config_path("gputui")


def keys_file() -> Path:
    return folder() / "keys.toml"


def preferences_file() -> Path:
    return folder() / "dashboard.toml"


def theme_files() -> list[Path]:
    """List the user's theme files, except hidden ones, which editors leave beside open files."""
    try:
        return sorted((folder() / "themes").glob("[!.]*.[tT][oO][mM][lL]"))
    except OSError:
        return []


def read(file: Traversable, struct_type: type[_Type], failure: str) -> _Type:
    """Decode a small TOML file in any encoding. An error says `failure` after the file's path."""
    try:
        if not file.is_file():  # reading a pipe would never end
            raise InputError(f"{file} {failure}: it is not a file")
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"{file} {failure}: it is over {_MAX_BYTES // 1024} KiB")
        text = decode(content)
        for number, line in enumerate(text.split("\n"), 1):
            if len(line) > _MAX_LINE:
                reason = f"line {number} is over {_MAX_LINE:,} characters"
                raise InputError(f"{file} {failure}: {reason}")
        return msgspec.toml.decode(text, type=struct_type)
    except RecursionError:
        raise InputError(f"{file} {failure}: its lists or tables are nested too deeply") from None
    except OSError as error:
        raise InputError(
            f"{file} {failure}: {error.strerror or describe_os_error(error)}"
        ) from None
    except msgspec.DecodeError as error:
        raise InputError(f"{file} {failure}: {str(error).replace('`$.', '`')}") from None


def load() -> Preferences:
    """Read the saved preferences. Raises InputError if their file is invalid."""
    path = preferences_file()
    return read(path, Preferences, "is not used") if stamps([path]) else Preferences()


def save(name: str, value: str | bool) -> None:
    """Save one preference, keeping the rest of the file. An invalid file is never overwritten."""
    load()
    with wrap_os_errors("cannot remember that"):
        path = preferences_file().resolve()  # it may be a link into the user's dotfiles
        document = tomlkit.parse(decode(path.read_bytes()) if path.exists() else "")
        document[name] = value
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, tomlkit.dumps(document).encode(), durable=False)


def stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """Map each existing file to a value that changes whenever the file is saved."""
    by_path = {}
    for path in paths:
        try:
            stat = path.stat()
        except (OSError, ValueError):
            continue
        by_path[path] = (stat.st_ctime_ns, stat.st_size)
    return by_path
