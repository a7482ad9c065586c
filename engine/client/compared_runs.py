"""Reads the runs of a comparison, and keeps up with them cheaply however many there are."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from gputui.engine.client.run import Run
from gputui.engine.comparison.description import ComparedRun
from gputui.engine.config import keys
from gputui.engine.errors import GputuiError, describe_os_error
from gputui.engine.files import file_version
from gputui.engine.runs.folder import RunFolder


class ComparedRunsReader:
    """Holds what has been read of each run. An ended run is read again only if its files change."""

    def __init__(self) -> None:
        self.runs: dict[Path, ComparedRun] = {}
        """Each run that has been read, by its folder."""
        self.errors: dict[Path, str] = {}
        """Why a run could not be read the last time."""
        self.changes = 0
        """Counts the times that a run was read."""
        self._versions: dict[Path, object] = {}
        self._settings_versions: dict[Path, object] = {}

    async def read(self, runs: Sequence[Run], seconds: float | None = None) -> bool:
        """Bring the runs up to date in order, for about `seconds`. Returns whether that was all.

        Pass the same `Run` objects each time, since each holds its history.
        """
        clock = asyncio.get_running_loop().time
        due, start_time = await asyncio.to_thread(self._due, runs), clock()
        for count, (run, version) in enumerate(due, 1):
            try:
                await self._read_one(run)
                self.errors.pop(run.folder, None)
            except GputuiError as error:
                self.errors[run.folder] = str(error)
            except OSError as error:
                self.errors[run.folder] = describe_os_error(error)
            self._versions[run.folder] = version
            self.changes += 1
            if seconds is not None and clock() - start_time > seconds:
                return count == len(due)
        return True

    def _due(self, runs: Sequence[Run]) -> list[tuple[Run, object]]:
        """List the runs that may have changed, starting with those that were never read."""
        due = []
        for run in runs:
            folder, known, version = RunFolder(run.folder), self.runs.get(run.folder), None
            with contextlib.suppress(OSError):  # reading it reports the error
                version = [*map(file_version, (folder.heartbeat, folder.journal, folder.config))]
            if version != self._versions.get(run.folder, ()) or (known and known.status.may_change):
                due.append((run, version))
        return sorted(due, key=lambda pair: pair[0].folder in self._versions)

    async def _read_one(self, run: Run) -> None:
        status, history = await run.status(), await run.history()
        settings = known.settings if (known := self.runs.get(run.folder)) else {}
        # A command's reply is in the log. With no worker, a change goes to config.toml at once.
        last_logged = history.log[-1].seq if history.log else 0
        version = (last_logged, file_version(RunFolder(run.folder).config))
        if version != self._settings_versions.get(run.folder):
            settings = keys.flatten(await run.config())
            self._settings_versions[run.folder] = version
        self.runs[run.folder] = ComparedRun(status, history, settings)
