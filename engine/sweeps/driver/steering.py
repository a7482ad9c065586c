"""Sends the driver's commands to trials, without waiting for one before it serves the next."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, Literal

from gputui.engine.client import commands, stop
from gputui.engine.errors import GputuiError
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand
from gputui.engine.sweeps.records import Trial
from gputui.engine.sweeps.tracker import TrialTracker

_RETRY_SECONDS = 1.0


class TrialSteering:
    """Has at most one command on its way to each trial."""

    def __init__(self, tracker: TrialTracker) -> None:
        self._tracker = tracker
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._killing: set[int] = set()

    def is_busy(self, trial: Trial) -> bool:
        return trial.number in self._tasks and not self._tasks[trial.number].done()

    def send(
        self, trial: Trial, verb: Literal["pause", "resume", "stop"], reason: str = ""
    ) -> None:
        if folder := self._tracker.locate(trial):
            command = ControlCommand(verb, reason=reason)
            self._start(trial, self._deliver(folder, command))

    def kill(self, trial: Trial) -> None:
        """Kill a trial's worker, in place of any command that it is not answering."""
        if trial.number not in self._killing and (folder := self._tracker.locate(trial)):
            self._killing.add(trial.number)
            self._start(trial, self._kill(trial, folder))

    def _start(self, trial: Trial, work: Coroutine[Any, Any, None]) -> None:
        if earlier := self._tasks.get(trial.number):
            earlier.cancel()
        self._tasks[trial.number] = asyncio.create_task(work)

    async def _deliver(self, folder: RunFolder, command: ControlCommand) -> None:
        try:
            await commands.steer(folder, command, None)
            while command.verb == "stop" and folder.status().live and folder.has_writer:
                await commands.Poller(folder, None).wait()
        except (GputuiError, OSError):  # it is stalled or gone, or is a script that cannot pause
            with contextlib.suppress(OSError):
                folder.inbox.remove(command)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _kill(self, trial: Trial, folder: RunFolder) -> None:
        with contextlib.suppress(GputuiError, OSError):
            await stop.kill(folder, None)
            trial.retry, trial.by_hand = True, False  # it was the sweep that the user stopped
        self._killing.discard(trial.number)
