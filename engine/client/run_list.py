"""All runs, for a viewer that asks again and again."""

import asyncio
import contextlib
import os
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.names import runs
from gputui.engine.runs.status import Status


class RunListReader:
    """Newest first. An ended run is read again only once its heartbeat changes."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Status]] = {}

    async def read(self) -> list[Status]:
        return await asyncio.to_thread(self._gather)

    def _gather(self) -> list[Status]:
        home, found = runs(), {}
        with contextlib.suppress(OSError):
            for name in os.listdir(home):
                with contextlib.suppress(InputError, OSError):
                    if not name.startswith("."):
                        found[name] = self._look(home / name)
        self._known = found
        statuses = (status for _, status in found.values())
        return sorted(statuses, key=lambda status: (-status.created, status.name))

    def _look(self, path: Path) -> tuple[object, Status]:
        stamp, known = _stamp(f"{path}/heartbeat.json"), self._known.get(path.name)
        if known and known[0] == stamp and not _may_change(known[1]):
            return known
        return stamp, RunFolder(path).status()


def _may_change(status: Status) -> bool:
    """These states are observed, and not only read from the heartbeat."""
    return status.live or status.state == "crashed"


def _stamp(path: str) -> object:
    with contextlib.suppress(FileNotFoundError):
        stat = os.stat(path)
        return stat.st_ino, stat.st_mtime_ns
    return None
