"""A run's config.toml in a person's hands: how it differs from the run, and undoing that."""

from dataclasses import dataclass
from typing import Any

from gputui.engine.config import document, keys
from gputui.engine.config.schema import When
from gputui.engine.errors import InputError
from gputui.engine.files import write_atomically
from gputui.engine.runs.folder import RunFolder


@dataclass(frozen=True)
class Edit:
    key: str
    old: Any
    new: Any
    when: When


@dataclass(frozen=True)
class Edits:
    changed: list[Edit]
    fault: str
    """Why `reload` would refuse them, as far as can be told without reading the data."""


def edits(folder: RunFolder) -> Edits:
    spec, changed = folder.spec(), []
    old = keys.flatten(spec.config)
    try:
        values = keys.differences(spec.config, document.read(folder.config))
        changed = [Edit(key, old.get(key), new, keys.find(key).when) for key, new in values.items()]
        spec.revise(values)
    except InputError as error:
        return Edits(changed, str(error).replace(str(folder.config), folder.config.name))
    return Edits(changed, "")


def text(folder: RunFolder) -> bytes:
    folder.write_settings({})  # which makes the file, if it has been deleted
    return folder.config.read_bytes()


def discard(folder: RunFolder, before: bytes) -> None:
    """The text from `before` keeps its comments, but the run may have been changed since."""
    write_atomically(folder.config, before)
    spec = folder.spec()
    try:
        stale = keys.differences(spec.config, document.read(folder.config))
    except InputError:
        document.write(folder.config, spec.config, spec.task)
        return
    if stale:
        own = keys.flatten(spec.config)
        limits = {key: own[key] for key in ("train.steps", "train.epochs") if own[key] is not None}
        document.update(folder.config, {key: own.get(key) for key in stale} | limits)
