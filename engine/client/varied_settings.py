"""Reads the settings in which runs differ, for a viewer that polls thousands of runs."""

import asyncio
import threading
from collections.abc import Sequence
from functools import cache

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.runs import listed_settings
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.listed_settings import Setting, Settings
from gputui.engine.runs.status import Status


class VariedSettingsReader:
    """Keeps only the keys that have had several values among the runs of one task.

    Tasks have different defaults, which say nothing of what the user has tried.
    """

    def __init__(self) -> None:
        self._stored: dict[str, tuple[Status, Settings]] = {}
        self._first_values: dict[tuple[str, str], Setting] = {}
        self._varied: frozenset[str] = frozenset()
        self._settings: dict[str, Settings] = {}
        self._lock = threading.Lock()  # a cancelled read goes on in its thread

    async def read(self, runs: Sequence[Status]) -> dict[str, Settings]:
        """Return each run's settings by its folder. Those that are unchanged keep their dict."""
        return await asyncio.to_thread(self._read_all, runs)

    def _read_all(self, runs: Sequence[Status]) -> dict[str, Settings]:
        with self._lock:
            before = self._varied
            self._stored = {run.folder: (run, self._read_one(run)) for run in runs}
            kept = self._settings if self._varied == before else {}
            self._settings = {
                folder: kept[folder]
                if folder in kept
                else {
                    key: stored[key]
                    for key in self._varied & stored.keys()
                    if _applies(run.task, key)
                }
                for folder, (run, stored) in self._stored.items()
            }
            return dict(self._settings)

    def _read_one(self, run: Status) -> Settings:
        before, settings = self._stored.get(run.folder, (None, {}))
        if before is run:
            return settings
        self._settings.pop(run.folder, None)
        settings = listed_settings.read(RunFolder(text_to_path(run.folder)), run.command)
        self._varied |= {
            key
            for key, value in settings.items()
            if self._first_values.setdefault((run.task, key), value) != value
            and _applies(run.task, key)
        }
        return settings


@cache
def _applies(task: str, key: str) -> bool:
    """Whether a key is one of the task's own, or no config key at all, as a script's options are.

    A run stores the keys of every task. This loads all the tasks, so ask only of a varied key.
    """
    try:
        return key not in keys.every() or keys.accepts(tasks.get(task), key)
    except InputError:  # only a later release knows the task
        return False
