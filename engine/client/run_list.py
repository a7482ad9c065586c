"""Lists all runs cheaply, for a viewer that polls."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.files import file_version, text_to_path
from gputui.engine.runs import listed_settings, tags
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.listed_settings import Settings
from gputui.engine.runs.names import runs
from gputui.engine.runs.status import Status
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.records import SweepStatus
from gputui.engine.sweeps.tracker import TrialTracker


class RunListReader:
    """Reads the status of every run. An ended run is read again only if its heartbeat changes."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[object, Status]] = {}
        self._settings: dict[str, tuple[Status, Settings]] = {}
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

    async def read_settings(self, statuses: Sequence[Status]) -> dict[str, Settings]:
        """Return the settings that apply to each of these runs' tasks, by the run's folder."""
        self._settings = await asyncio.to_thread(
            lambda: {run.folder: (run, self._settings_of(run)) for run in statuses}
        )
        return {folder: settings for folder, (_, settings) in self._settings.items()}

    def _settings_of(self, run: Status) -> Settings:
        before, old = self._settings.get(run.folder, (None, {}))
        if before is run:
            return old
        stored = listed_settings.read(RunFolder(text_to_path(run.folder)), run.command)
        return {key: value for key, value in stored.items() if _applies(run.task, key)}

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


@cache
def _applies(task: str, key: str) -> bool:
    """Whether a key is one of the task's own, or no config key at all, as a script's options are.

    A run stores the keys of every task.
    """
    try:
        return key not in keys.every() or keys.accepts(tasks.get(task), key)
    except InputError:  # only a later release knows the task
        return False
