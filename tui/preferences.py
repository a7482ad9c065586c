"""The user's config directory: their keys, their themes, and what they last chose."""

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

_Kind = TypeVar("_Kind")
_MAX_BYTES = 2**16
_MAX_LINE = 2000
"""Characters. tomllib takes quadratic time and memory over one dotted key."""


class Preferences(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    theme: str | None = None
    ascii: bool | None = None


def folder() -> Path:
    return platformdirs.user_config_path("gputui")


def keys_file() -> Path:
    return folder() / "keys.toml"


def choices_file() -> Path:
    return folder() / "dashboard.toml"


def theme_files() -> list[Path]:
    """Less the hidden ones, which editors leave beside a file that is open."""
    try:
        return sorted((folder() / "themes").glob("[!.]*.[tT][oO][mM][lL]"))
    except OSError:
        return []


def read(file: Traversable, kind: type[_Kind], failure: str) -> _Kind:
    """A small TOML file, however an editor saved it. A refusal has `failure` after its path."""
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
                long = f"line {number} is over {_MAX_LINE:,} characters"
                raise InputError(f"{file} {failure}: {long}")
        return msgspec.toml.decode(text, type=kind)
    except RecursionError:
        raise InputError(f"{file} {failure}: its lists or tables are nested too deeply") from None
    except OSError as error:
        raise InputError(
            f"{file} {failure}: {error.strerror or describe_os_error(error)}"
        ) from None
    except msgspec.DecodeError as error:
        raise InputError(f"{file} {failure}: {str(error).replace('`$.', '`')}") from None


def choices() -> Preferences:
    path = choices_file()
    return read(path, Preferences, "is not used") if stamps([path]) else Preferences()


def remember(name: str, value: str | bool) -> None:
    """Change one choice. The rest of the file stays as it is, and so does a file with a fault."""
    choices()
    with wrap_os_errors("cannot remember that"):
        path = choices_file().resolve()  # it may be a link into the user's dotfiles
        document = tomlkit.parse(decode(path.read_bytes()) if path.exists() else "")
        document[name] = value
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, tomlkit.dumps(document).encode(), durable=False)


def stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """For those of the files that exist, something that changes whenever they are saved."""
    found = {}
    for path in paths:
        try:
            stat = path.stat()
        except (OSError, ValueError):
            continue
        found[path] = (stat.st_ctime_ns, stat.st_size)
    return found
