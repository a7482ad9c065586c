"""Gives a run another name."""

import os
import shlex

from gputui.engine.errors import InputError
from gputui.engine.runs import names, parent_history
from gputui.engine.runs.folder import RunFolder


def rename(folder: RunFolder, name: str) -> RunFolder:
    """Rename a run's folder where it is. Raises InputError if the name or the run forbids that."""
    if name == folder.name:
        return folder
    names.check_spelling(name)
    if os.path.lexists(names.runs() / name) or os.path.lexists(folder.path.with_name(name)):
        raise InputError(f"the name {name!r} is taken: pick another")
    status, links = folder.status(), names.links_to(folder.path)
    if not (lock := folder.take_lock()):
        stop = shlex.join(["gputui", "stop", folder.name])
        raise InputError(
            f"{folder.name} is {status.state}, and its worker writes to its folder: "
            f"`{stop}` first, or tag it for now"
        )
    with lock:
        parent_history.copy_to_forks(folder)
        renamed = names.claim(folder.path, name, exact=True)
    if links and not (names.runs() / name).exists():
        (names.runs() / name).symlink_to(renamed)
    for link in links:
        link.unlink()
    return RunFolder(renamed)
