"""Deletes runs, and the files that a run no longer needs."""

import contextlib
import shutil
from collections.abc import Sequence

from gputui.engine import files
from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import tags
from gputui.engine.runs.folder import RUN_FILE, RunFolder
from gputui.engine.runs.lock import Lock
from gputui.engine.runs.names import links_to, runs

_RUN_ENTRIES = {
    *(RUN_FILE, "config.toml", "events.jsonl", "heartbeat.json", "devices.json", "lock"),
    *("worker.log", "inbox", "checkpoints", "data", "source", "tensorboard"),
    *("output.log", "output.unfinished", "agent", "script-checkpoints"),
    *("parent.jsonl", "request.json", tags.FOLDER),
}


def check_deletable(folder: RunFolder) -> None:
    """Raise InputError unless the folder is a whole run that can be deleted safely.

    Inside the runs folder, a run may hold extra files, such as those that `end.command` wrote, but
    no other run. Anywhere else it may hold nothing extra.
    """
    names = {path.name for path in folder.path.iterdir() if not path.match(files.TEMP_PATTERN)}
    others = sorted(origin.parent.name for origin in folder.path.glob(f"*/{RUN_FILE}"))
    if folder.path.resolve().parent != runs().resolve():
        others = sorted(names - _RUN_ENTRIES)
    if names.isdisjoint([folder.journal.name, folder.heartbeat.name]):
        raise InputError(f"{folder.path} is not a whole run: delete it yourself if you mean to")
    if others:
        raise InputError(
            f"{folder.path} holds {others[0]}, which is no part of the run: move that out first"
        )


def delete(folder: RunFolder, lock: Lock) -> None:
    """Delete a run's folder. The lock is released first, since NFS cannot delete an open file."""
    with lock:
        released, real = [path.name for path in folder.data.glob("*")], folder.path.resolve()
        links = links_to(real)
        hidden = real.rename(files.temp_sibling(real))
    shutil.rmtree(hidden)
    for link in links:  # a dangling link would keep the run's name taken
        link.unlink(missing_ok=True)
    cache.sweep(released)


def remove_partial_files(folder: RunFolder) -> None:
    """Delete the temporary files that a dead writer left. The caller must hold the lock."""
    for path in [
        *folder.path.glob(files.TEMP_PATTERN),
        *folder.path.glob(f"*/{files.TEMP_PATTERN}"),
    ]:
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            # Anyone may be writing a command, or linking data, at this moment.
            elif path.parent == folder.path or files.is_abandoned(path):
                path.unlink()


def remove_checkpoints(folder: RunFolder) -> None:
    """Delete every checkpoint, so that a resume starts afresh. The caller must hold the lock."""
    for path in (folder.path / "checkpoints", folder.path / "script-checkpoints"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.rename(files.temp_sibling(path)))


def remove_unused_data(folder: RunFolder, needed: Sequence[RunSpec]) -> None:
    """Delete the data files that none of these specs, and no pending change, refers to."""
    pending = [part for c in folder.inbox.changes() if c.data for part in c.data.stored]
    names = {part.file_name for part in pending + [p for spec in needed for p in spec.stored]}
    unused = [path for path in folder.data.glob("*.bytes") if path.name not in names]
    for path in unused:
        path.unlink()
    if unused:
        cache.sweep(path.name for path in unused)
