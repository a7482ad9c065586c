"""Lists all runs cheaply, for a viewer that polls."""

import asyncio
import contextlib
import os
from collections import defaultdict
from pathlib import Path

from gputui.engine.errors import InputError
from gputui.engine.files import file_version
from gputui.engine.runs import tags
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.names import runs
from gputui.engine.runs.status import Status
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.records import SweepStatus
from gputui.engine.sweeps.tracker import TrialTracker


class RunListReader:
    """Reads the status of every run. An ended run is read again only if its heartbeat changes."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[object, Status]] = {}
        self._sweeps: dict[str, tuple[object, SweepStatus]] = {}
        self._not_runs: list[str] = []

    async def read(self) -> list[Status]:
        """Return the status of every run that can be read, newest first."""
        return await asyncio.to_thread(self._read_all)

    async def read_sweeps(self) -> list[SweepStatus]:
        """Return the status of the sweeps that the last `read` came across."""
        return await asyncio.to_thread(self._read_sweeps)

    def _read_sweeps(self) -> list[SweepStatus]:
        trials = defaultdict(list)
        for _, run in self._cache.values():
            trials[run.sweep].append(run)
        cached, self._sweeps = self._sweeps, {}
        for folder in filter(None, map(SweepFolder.find, self._not_runs)):
            version = (file_version(f"{folder.path}/state.json"), trials[folder.name])
            old_version, status = cached.get(folder.name, (None, None))
            with contextlib.suppress(InputError, OSError):
                if not status or status.live or version != old_version:
                    status = TrialTracker(folder, folder.plan()).status()
                self._sweeps[folder.name] = (version, status)
        return [status for _, status in self._sweeps.values()]

    def _read_all(self) -> list[Status]:
        home, names, entries = runs(), [], {}
        with contextlib.suppress(OSError):
            names = [name for name in os.listdir(home) if not name.startswith(".")]
        for name in names:
            with contextlib.suppress(InputError, OSError):
                entries[name] = self._read_one(home, name)
        self._cache, self._not_runs = entries, [name for name in names if name not in entries]
        statuses = (status for _, status in entries.values())
        return sorted(statuses, key=lambda status: (-status.created, status.name))

    def _read_one(self, home: Path, name: str) -> tuple[object, Status]:
        path, cached = f"{home}/{name}", self._cache.get(name)
        version = file_version(f"{path}/heartbeat.json")
        is_fresh = cached and cached[0] == version and not cached[1].may_change
        if cached and is_fresh and cached[1].tags == tags.read(path):
            return cached
        return version, RunFolder(home / name).status()
