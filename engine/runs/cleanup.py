"""Deleting a run, and what a run no longer needs."""

import contextlib
import os
import shutil
from collections.abc import Sequence

from gputui.engine import files
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs.folder import RUN_FILE, RunFolder
from gputui.engine.runs.lock import Lock
from gputui.engine.runs.names import runs

_PARTS = {
    *(RUN_FILE, "config.toml", "events.jsonl", "heartbeat.json", "devices.json", "lock"),
    *("worker.log", "inbox", "checkpoints", "data", "source", "tensorboard"),
}


def check_deletable(folder: RunFolder) -> None:
    """Among the runs, a run may hold more, as from `end.command`. Elsewhere it may not."""
    names = {path.name for path in folder.path.iterdir() if not path.match(files.TEMP_PATTERN)}
    others = sorted(origin.parent.name for origin in folder.path.glob(f"*/{RUN_FILE}"))
    if folder.path.resolve().parent != runs().resolve():
        others = sorted(names - _PARTS)
    if names.isdisjoint([folder.journal.name, folder.heartbeat.name]):
        raise InputError(f"{folder.path} is not a whole run: delete it yourself if you mean to")
    if others:
        raise InputError(
            f"{folder.path} holds {others[0]}, which is no part of the run: move that out first"
        )


def delete(folder: RunFolder, held: Lock) -> None:
    """It lets go of the lock first, since NFS cannot delete a file that is open."""
    with held:
        released, real = [path.name for path in folder.data.glob("*")], folder.path.resolve()
        links = [
            path
            for path in runs().glob("*")
            if path.is_symlink() and os.path.realpath(path) == str(real)
        ]
        hidden = real.rename(files.temp_sibling(real))
    shutil.rmtree(hidden)
    for link in links:  # which would keep its name taken
        link.unlink(missing_ok=True)
    cache.sweep(released)


def remove_partial_files(folder: RunFolder) -> None:
    """Delete what a writer that died left half-written. For the holder of the lock."""
    for part in [
        *folder.path.glob(files.TEMP_PATTERN),
        *folder.path.glob(f"*/{files.TEMP_PATTERN}"),
    ]:
        with contextlib.suppress(OSError):
            if part.is_dir():
                shutil.rmtree(part)
            # Anyone may be writing a command, or linking data, at this moment.
            elif part.parent == folder.path or files.is_abandoned(part):
                part.unlink()


def remove_unused_data(folder: RunFolder, needed: Sequence[RunSpec]) -> None:
    """Delete the data that none of these setups, and no waiting change, refers to."""
    waiting = [part for c in folder.inbox.changes() if c.data for part in c.data.stored]
    names = {part.file_name for part in waiting + [p for spec in needed for p in spec.stored]}
    unused = [path for path in folder.data.glob("*.bytes") if path.name not in names]
    for path in unused:
        path.unlink()
    if unused:
        cache.sweep(path.name for path in unused)
