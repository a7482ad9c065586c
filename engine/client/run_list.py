"""Lists all runs cheaply, for a viewer that polls."""

import asyncio
import contextlib
import os
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.names import runs
from gputui.engine.runs.status import Status


class RunListReader:
    """Reads the status of every run. An ended run is read again only if its heartbeat changes."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[object, Status]] = {}

    async def read(self) -> list[Status]:
        """Return the status of every run that can be read, newest first."""
        return await asyncio.to_thread(self._read_all)

    def _read_all(self) -> list[Status]:
        home, entries = runs(), {}
        with contextlib.suppress(OSError):
            for name in os.listdir(home):
                with contextlib.suppress(InputError, OSError):
                    if not name.startswith("."):
                        entries[name] = self._read_one(home / name)
        self._cache = entries
        statuses = (status for _, status in entries.values())
        return sorted(statuses, key=lambda status: (-status.created, status.name))

    def _read_one(self, path: Path) -> tuple[object, Status]:
        version, cached = _file_version(f"{path}/heartbeat.json"), self._cache.get(path.name)
        if cached and cached[0] == version and not _may_change(cached[1]):
            return cached
        return version, RunFolder(path).status()


def _may_change(status: Status) -> bool:
    """Whether the status can change with no new heartbeat, as it also depends on lock and clock."""
    return status.live or status.state == "crashed"


def _file_version(path: str) -> object:
    with contextlib.suppress(FileNotFoundError):
        stat = os.stat(path)
        return stat.st_ino, stat.st_mtime_ns
    return None
