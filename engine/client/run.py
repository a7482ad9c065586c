"""A handle on one run. It only remembers what it has read, so any number can share a run."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client import changes, commands, config_edits, decisions, force_stop, forks
from gputui.engine.client.commands import Patience, Reply
from gputui.engine.client.conversation import Conversation
from gputui.engine.client.placement import as_set
from gputui.engine.client.results import Results
from gputui.engine.client.run_list import RunListReader
from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, NoAnswer
from gputui.engine.events import Decision, Event
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.runs import cleanup, journal
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History
from gputui.engine.runs.inbox import ControlCommand, Rollback
from gputui.engine.runs.names import check_name
from gputui.engine.runs.status import Status

_FOLLOW_SECONDS = 0.05


@dataclass(frozen=True)
class View:
    """All that a screen shows of a run. `history` is one object, brought up to date in place."""

    status: Status
    history: History
    whole: bool = True
    """False in the first view of a long journal, which has only its start."""


async def open_run(run: str | Path) -> "Run":
    """The run with this name, or in this folder."""
    return Run(await asyncio.to_thread(RunFolder.find, run))


async def list_runs() -> list[Status]:
    """Every run that can be read, newest first."""
    return await RunListReader().read()


class Run(Results):
    """Commands return once applied. They raise InputError if refused, and NoAnswer if the
    worker is stalled or `timeout` seconds pass."""

    async def status(self) -> Status:
        return await asyncio.to_thread(self._folder.status)

    async def config(self) -> Config:
        """The settings that the run's next step will run under."""
        return (await asyncio.to_thread(self._folder.spec)).config

    def mark(self) -> int:
        """The present end of the journal, for `follow` to start from."""
        return journal.size(self._folder.journal)

    async def follow(self, since: int = 0) -> AsyncIterator[Event]:
        """The run's events, from its first or from a `mark`, until its worker has gone."""
        reader = journal.Reader(self._folder.journal, since)
        while True:
            over = self._over()
            for event in reader.read():
                yield event
            if over and reader.caught_up:
                return
            await asyncio.sleep(_FOLLOW_SECONDS if reader.caught_up else 0)

    async def watch(self, interval: float = 0.5) -> AsyncIterator[View]:
        """A view at once, and then whenever anything has changed. It goes on across restarts."""
        history, shown = self._fold.history, None
        while True:
            status = await self.status()
            whole = await self._fold.catch_up(None if shown else 0)
            if (news := (status, history.seq, whole)) != shown:
                shown = news
                yield View(status, history, whole)
            await asyncio.sleep(interval if whole else 0)

    async def wait(self, timeout: float | None = None) -> Status:
        """The run's status once its worker has gone. A paused run is waited for."""
        try:
            async with asyncio.timeout(timeout):
                while not (ended := self._over()):
                    await asyncio.sleep(_FOLLOW_SECONDS)
        except TimeoutError:
            state = (await self.status()).state
            raise NoAnswer(f"{self.name} is still {state} after {timeout:g} s") from None
        return ended

    async def pause(self, timeout: float | None = None) -> Reply:
        """Hold the run between two steps. Its worker keeps its devices and memory."""
        if reply := await commands.steer(self._folder, ControlCommand("pause"), timeout):
            return reply
        raise InputError(f"nothing to pause: {self.name} is {(await self.status()).state}")

    async def stop(self, timeout: float | None = None, *, force: bool = False) -> Reply:
        """Save a checkpoint and end the worker, or by `force` kill it without one. The devices
        are free on return."""
        if force:
            return await force_stop.kill(self._folder, timeout)
        reply = await commands.steer(self._folder, ControlCommand("stop"), timeout)
        patience = Patience(self._folder, timeout)
        worker = (await self.status()).pid
        # Someone may resume the run at once, so wait for this worker only.
        while not self._over() and (await self.status()).pid in (worker, None):
            await patience.wait()
        status = await self.status()
        return reply or Reply(status.step, f"already {status.state}")

    async def resume(
        self,
        settings: Mapping[str, Any] | None = None,
        devices: Request | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Go on after a pause, a stop or a crash, or past a limit that has been raised."""
        values = keys.check(settings or {})
        return await changes.resume(
            self._folder, values, devices or Request(), timeout, on_progress
        )

    async def devices(self) -> list[Device]:
        """One for each tower: where the run is, or last was."""
        return await asyncio.to_thread(self._folder.devices)

    async def move(self, devices: Request, timeout: float | None = None) -> Reply:
        """Put a live run on other devices, running or paused as it is. If it cannot take a step
        there, it goes back, and this raises InputError."""
        return await changes.move(self._folder, devices, timeout)

    async def set(
        self,
        settings: Mapping[str, Any],
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Change keys, all or none, and write them to the run's config.toml."""
        values = keys.check(settings)
        order = await run_cancellable(
            partial(changes.plan, self._folder, "set", values, None), on_progress
        )
        return await commands.change(self._folder, order, timeout)

    async def reload(
        self, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        """Apply what differs in the run's config.toml, all or none, and read its data again."""
        order = await run_cancellable(
            partial(changes.plan, self._folder, "reload", {}, None), on_progress
        )
        return await commands.change(self._folder, order, timeout)

    async def config_text(self) -> bytes:
        """The run's config.toml as it is now, for `discard_edits`."""
        return await asyncio.to_thread(config_edits.text, self._folder)

    async def edits(self) -> config_edits.Edits:
        """What `reload` would find changed in config.toml."""
        return await asyncio.to_thread(config_edits.edits, self._folder)

    async def discard_edits(self, before: bytes) -> None:
        """Put config.toml back as it was `before`, with the settings that the run has now."""
        await asyncio.to_thread(config_edits.discard, self._folder, before)

    def conversation(self) -> Conversation:
        return Conversation(self._folder)

    async def rollback(self, checkpoint: str = "best", timeout: float | None = None) -> Reply:
        """Put a checkpoint's weights and optimiser state in place, and make them the best."""
        return await commands.roll_back(self._folder, Rollback(checkpoint), timeout)

    async def accept(self, round: int | None = None, timeout: float | None = None) -> Reply:
        """Overrule the gate on a round, by default the last that it rejected. That round's weights
        are put in place and become the best, and its halving of the rate is undone."""
        order = await asyncio.to_thread(decisions.overrule, self._folder, round)
        return await commands.roll_back(self._folder, order, timeout)

    async def kept(self, ledger: Sequence[Decision]) -> list[str | None]:
        """For each decision, the checkpoint with the weights that it judged, if that is kept."""
        return await asyncio.to_thread(decisions.kept, self._folder, ledger)

    async def fork(
        self,
        name: str,
        checkpoint: str = "latest",
        *,
        settings: Mapping[str, Any] | None = None,
        devices: Request | None = None,
        rebuild_vocabulary: bool = False,
        on_progress: OnProgress | None = None,
    ) -> "Run":
        """Start a new run from all of a checkpoint's state. This run is left as it is."""
        check_name(name)
        values = keys.check(settings or {})
        plan = partial(forks.plan, self._folder, checkpoint, values, rebuild_vocabulary)
        fork = await run_cancellable(plan, on_progress)
        return Run(forks.start(fork, name, as_set(devices or Request(), fork.spec.task, values)))

    async def remove(self) -> None:
        """Delete the run's folder. A run with a worker is refused."""
        await asyncio.to_thread(cleanup.check_deletable, self._folder)
        lock = await asyncio.to_thread(self._folder.take_lock)
        if lock is None:
            stop = shlex.join(["gputui", "stop", self.name])
            raise InputError(f"{self.name} is {(await self.status()).state}: `{stop}` first")
        await asyncio.to_thread(cleanup.delete, self._folder, lock)

    def _over(self) -> Status | None:
        """The run's status, if it has ended and nobody is writing it."""
        status = self._folder.status()
        return None if status.live or self._folder.locked else status
