"""Reads a run's settings as plain values, cheaply enough for a list of thousands of runs.

`RunFolder.spec` would load the run's task, and check every key and checksum.
"""

import contextlib
import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from gputui.engine.runs.folder import RUN_FILE, RunFolder

Setting = str | float | bool | tuple[Any, ...] | None
Settings = dict[str, Setting]

_ASSIGNMENT = re.compile(r"(-{0,2}[A-Za-z][\w.-]*)=(.*)", re.DOTALL)
_OPTION = re.compile(r"--[A-Za-z][\w.-]*")


class _Spec(msgspec.Struct):
    config: dict[str, Any]


class _HasSpec(msgspec.Struct):
    setup: _Spec


class _HasManifest(msgspec.Struct):
    manifest: _HasSpec


def read(folder: RunFolder, command: str = "") -> Settings:
    """Return the settings of the newest checkpoint, or else those that the run was made with.

    The options of the run's `command`, if it has one, take the place of that command.
    """
    settings = dict(_flatten(_stored_config(folder)))
    if command:
        others = {key: value for key, value in settings.items() if not key.endswith(".command")}
        return dict(_options(command)) | others
    return settings


def _stored_config(folder: RunFolder) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, IndexError, msgspec.DecodeError):
        content = (folder.checkpoints.paths()[0] / "manifest.json").read_bytes()
        return msgspec.json.decode(content, type=_HasManifest).manifest.setup.config
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        content = (folder.path / RUN_FILE).read_bytes()
        return msgspec.json.decode(content, type=_HasSpec).setup.config
    return {}


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Setting]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list):  # a setting must be hashable
            items = (str(item) if isinstance(item, list | dict) else item for item in value)
            yield prefix + name, tuple(items)
        else:
            yield prefix + name, value


def _options(command: str) -> Iterator[tuple[str, Setting]]:
    """Find `--key value`, `--key=value` and `key=value` in a command. A bare `--key` is True."""
    with contextlib.suppress(ValueError):  # a long command may be cut inside its quotes
        words = shlex.split(command)
        for word, following in zip(words, [*words[1:], "--"], strict=False):
            if found := _ASSIGNMENT.fullmatch(word):
                yield found[1], _number_or_text(found[2])
            elif _OPTION.fullmatch(word):
                yield word, following.startswith("--") or _number_or_text(following)


def _number_or_text(text: str) -> Setting:
    with contextlib.suppress(msgspec.DecodeError):
        number: float = msgspec.json.decode(text, type=int | float)
        return number
    return text
