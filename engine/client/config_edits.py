"""Compares a run's config.toml with the run's settings, and undoes a user's edits to it."""

from dataclasses import dataclass
from typing import Any

from gputui.engine.config import document, keys
from gputui.engine.config.schema import When
from gputui.engine.errors import InputError
from gputui.engine.files import write_atomically
from gputui.engine.runs.folder import RunFolder


@dataclass(frozen=True)
class Edit:
    """One key whose value in config.toml differs from the run's, and `when` it may change."""

    key: str
    old: Any
    new: Any
    when: When


@dataclass(frozen=True)
class Edits:
    """The differences between a run's config.toml and its settings."""

    changed: list[Edit]
    fault: str
    """Why `reload` would refuse the edits, or empty. The data is not read to find this out."""


def find(folder: RunFolder) -> Edits:
    """Compare config.toml with the run's settings."""
    spec, changed = folder.spec(), []
    old = keys.flatten(spec.config)
    try:
        values = folder.edited_values()
        changed = [Edit(key, old.get(key), new, keys.find(key).when) for key, new in values.items()]
        spec.revise(values).config.check_given(values)
    except InputError as error:
        return Edits(changed, str(error).replace(str(folder.config), folder.config.name))
    return Edits(changed, "")


def read_text(folder: RunFolder) -> bytes:
    folder.write_settings({})  # this writes the file again if it has been deleted
    return folder.config.read_bytes()


def discard(folder: RunFolder, before: bytes) -> None:
    """Restore the text from `before`, with its comments, then update keys changed since then."""
    write_atomically(folder.config, before)
    spec = folder.spec()
    try:
        stale = keys.differences(spec.config, document.read(folder.config))
    except InputError:
        document.write(folder.config, spec.config, spec.task)
        return
    if stale:
        current = keys.flatten(spec.config)
        limits = {key: current[key] for key in keys.LIMITS if current[key] is not None}
        document.update(folder.config, {key: current.get(key) for key in stale} | limits)
