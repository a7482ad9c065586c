"""`Run`: a handle on one run. It holds only what it has read, so many handles can share a run."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gputui.engine.client import (
    changes,
    commands,
    config_edits,
    decisions,
    forks,
    learning_rates,
    stop,
)
from gputui.engine.client.code_check import check_code
from gputui.engine.client.commands import Reply
from gputui.engine.client.conversation import Conversation
from gputui.engine.client.placement import request_for_task
from gputui.engine.client.results import Results
from gputui.engine.client.run_list import RunListReader
from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.devices import logind, queue_folder
from gputui.engine.devices.choice import Request
from gputui.engine.devices.device import Device
from gputui.engine.errors import InputError, NoAnswer
from gputui.engine.events import Decision, Event
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.cancellable import run_cancellable
from gputui.engine.runs import cleanup, journal, parent_history, rename, tags
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History
from gputui.engine.runs.inbox import ControlCommand, Rollback
from gputui.engine.runs.lock import Lock
from gputui.engine.runs.log_reader import LogReader, LogUpdate
from gputui.engine.runs.names import check_name
from gputui.engine.runs.rollback import RollbackRates
from gputui.engine.runs.status import Status
from gputui.engine.text import format_rate

_FOLLOW_SECONDS = 0.05


@dataclass(frozen=True)
class View:
    """Everything that a screen shows of a run. All views share one `history`, updated in place."""

    status: Status
    history: History
    whole: bool = True
    """Whether `history` has the whole journal. A long one's first view has only its start."""
    parent: History | None = None
    """For a fork, the history of the run that it was forked from, up to that step."""


async def open_run(run: str | Path) -> "Run":
    """Open the run that has this name, or is in this folder. Raises InputError if there is none."""
    return Run(await asyncio.to_thread(RunFolder.find, run))


async def list_runs() -> list[Status]:
    """Return the status of every run that can be read, newest first."""
    return await RunListReader().read()


class Run(Results):
    """Follows and steers one run, and reads its results. `name` and `folder` identify it.

    A command returns a `Reply` once it has been applied. It raises InputError if it is refused, and
    NoAnswer if the worker is stalled or `timeout` seconds pass.
    """

    async def start_notices(self) -> list[str]:
        """Return what was said of the run when it was made, such as its data's first record."""

        def read() -> list[str]:
            stored = self._folder.first_spec().data.stored
            of_data = [text for file in stored for text in file.notices]
            return [*of_data, *self._folder.first_notices()]

        return [*await asyncio.to_thread(read), *await self.host_warnings()]

    async def host_warnings(self) -> list[str]:
        """Return what on this host may end the run at a logout, or put others on its cards."""

        def read() -> list[str]:
            on_cards = any(device.kind == "gpu" for device in self._folder.devices())
            problem = queue_folder.problem() if on_cards else ""
            return [*logind.warnings(), *queue_folder.warnings(problem)]

        return await asyncio.to_thread(read)

    async def status(self) -> Status:
        """Return the run's current state and progress."""
        return await asyncio.to_thread(self._folder.status)

    async def config(self) -> Config:
        """Return the settings that the run's next step will use."""
        return (await asyncio.to_thread(self._folder.spec)).config

    def mark(self) -> int:
        """Return the current end of the journal, for `follow` to start from."""
        return journal.size(self._folder.journal)

    async def follow(self, since: int = 0) -> AsyncIterator[Event]:
        """Yield the run's events until its worker has gone, from the first or `since` a `mark`."""
        reader = journal.Reader(self._folder.journal, since)
        while True:
            ended = self._final_status()
            for event in reader.read():
                yield event
            if ended and reader.caught_up:
                return
            await asyncio.sleep(_FOLLOW_SECONDS if reader.caught_up else 0)

    async def watch(self, interval: float = 0.5) -> AsyncIterator[View]:
        """Yield a view at once, and then one for each change, checking every `interval` seconds.

        It never ends, and so it goes on across restarts.
        """
        history, last_version = self._history_reader.history, None
        parent = await asyncio.to_thread(parent_history.load, self._folder)
        while True:
            status = await self.status()
            whole = await self._history_reader.catch_up(None if last_version else 0)
            if (version := (status, history.seq, whole)) != last_version:
                last_version = version
                yield View(status, history, whole, parent)
            await asyncio.sleep(interval if whole else 0)

    async def logs(self, follow: bool = False) -> AsyncIterator[str]:
        """Yield each finished line that the run's code has printed, as plain text.

        With `follow`, it goes on until the run's worker has gone.
        """
        async for update in self.log_updates(follow):
            for line in update.lines:
                yield line

    async def log_updates(self, follow: bool = False) -> AsyncIterator[LogUpdate]:
        """Yield the lines of `logs` in batches, each with the lines that are still being drawn."""
        reader = self.log_reader()
        while True:
            ended = self._final_status()
            update = await asyncio.to_thread(reader.read, follow=follow)
            if ended and update.caught_up:  # nothing will finish those lines now
                update = LogUpdate(update.lines + update.unfinished, [], caught_up=True)
            yield update
            if update.caught_up:
                if ended or not follow:
                    return
                await asyncio.sleep(_FOLLOW_SECONDS)

    def log_reader(self, tail_bytes: int | None = None) -> LogReader:
        """Return a reader of the run's logs, or of their last bytes, for a screen to poll."""
        return LogReader(self._folder, tail_bytes)

    async def wait(self, timeout: float | None = None) -> Status:
        """Wait until the run's worker has gone, and return the run's status.

        A paused run still has its worker. Raises NoAnswer if `timeout` seconds pass.
        """
        try:
            async with asyncio.timeout(timeout):
                while not (ended := self._final_status()):
                    await asyncio.sleep(_FOLLOW_SECONDS)
        except TimeoutError:
            state = (await self.status()).state
            raise NoAnswer(f"{self.name} is still {state} after {timeout:g} s") from None
        return ended

    async def pause(self, timeout: float | None = None) -> Reply:
        """Pause the run between two steps. Its worker keeps its devices and memory."""
        if reply := await commands.steer(self._folder, ControlCommand("pause"), timeout):
            return reply
        raise InputError(f"nothing to pause: {self.name} is {(await self.status()).state}")

    async def stop(self, timeout: float | None = None, *, force: bool = False) -> Reply:
        """Save a checkpoint and end the worker. The devices are free when this returns.

        With `force`, the worker is killed and saves no checkpoint.
        """
        return await (stop.kill if force else stop.request)(self._folder, timeout)

    async def resume(
        self,
        settings: Mapping[str, Any] | None = None,
        devices: Request | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Continue after a pause, a stop or a crash, or past a limit that has been raised.

        `settings` are changed first, as by `set`. `devices` asks for other devices than the last
        ones.
        """
        values = keys.check(settings or {})
        return await changes.resume(
            self._folder, values, devices or Request(), timeout, on_progress
        )

    async def devices(self) -> list[Device]:
        """Return the device of each tower, where the run is now or last was."""
        return await asyncio.to_thread(self._folder.devices)

    async def request(self) -> Request:
        """Return how the run last asked for its devices."""
        return await asyncio.to_thread(self._folder.request)

    async def move(self, devices: Request, timeout: float | None = None) -> Reply:
        """Move a live run to other devices, where it stays running or paused as it was.

        If it cannot take a step there, it returns to its old devices, and this raises InputError.
        """
        return await changes.move(self._folder, devices, timeout)

    async def set(
        self,
        settings: Mapping[str, Any],
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Change these keys, all or none of them, and write them to the run's config.toml."""
        values = keys.check(settings)
        return await changes.change_settings(self._folder, "set", values, timeout, on_progress)

    async def reload(
        self, timeout: float | None = None, on_progress: OnProgress | None = None
    ) -> Reply:
        """Apply the edits in the run's config.toml, all or none, and read its data again."""
        return await changes.change_settings(self._folder, "reload", {}, timeout, on_progress)

    async def config_text(self) -> bytes:
        """Return the current content of the run's config.toml, to pass to `discard_edits`."""
        return await asyncio.to_thread(config_edits.read_text, self._folder)

    async def edits(self) -> config_edits.Edits:
        """Return the edits in config.toml that `reload` would apply."""
        return await asyncio.to_thread(config_edits.find, self._folder)

    async def discard_edits(self, before: bytes) -> None:
        """Restore config.toml to the text from `before`, with the run's current settings."""
        await asyncio.to_thread(config_edits.discard, self._folder, before)

    def conversation(
        self, *, low_priority: bool = True, gpu: str | int | None = None
    ) -> Conversation:
        """Return a `Conversation`, which keeps one process up for many questions.

        That uses the CPU unless `gpu` names a card. With `low_priority` it takes one core at most.
        """
        return Conversation(self._folder, low_priority=low_priority, gpu=gpu)

    async def rollback(
        self, checkpoint: str = "best", timeout: float | None = None, *, restore_lr: bool = False
    ) -> Reply:
        """Restore a checkpoint's weights and optimiser state, and make them the best.

        With `restore_lr`, the checkpoint's peak learning rate and halvings come back too.
        """
        rates = await self.rollback_rates(checkpoint)
        if restore_lr:
            if rates is None:
                raise InputError(f"{self.name} has no learning rate to restore")
            # The rate goes first, so that the restored weights take no step at the old one.
            await self.set(rates.settings, timeout)
            checkpoint = rates.checkpoint
        reply = await commands.roll_back(self._folder, Rollback(checkpoint), timeout)
        if rates is None:
            return reply
        present, restored = format_rate(rates.present, 3), format_rate(rates.restored, 3)
        rate = f"is now {restored}" if restore_lr else f"stays {present}"
        return Reply(reply.step, f"{reply.text}; the learning rate {rate}")

    async def rollback_rates(self, checkpoint: str = "best") -> RollbackRates | None:
        """Return the learning rates that may follow a rollback, or None if the task has none."""
        self._folder.first_spec().task.require_weights(self.name)
        return await asyncio.to_thread(learning_rates.after_rollback, self._folder, checkpoint)

    async def schedule_warning(self) -> str | None:
        """Return a warning if the learning rate's decay does not end at the run's limit."""
        return await asyncio.to_thread(learning_rates.schedule_warning, self._folder)

    async def accept(self, round: int | None = None, timeout: float | None = None) -> Reply:
        """Override the gate on a rejected round, which by default is the last one.

        That round's weights are restored and become the best. If the rejection halved the learning
        rate, that is undone. Accepting a round again changes nothing.
        """
        command = await asyncio.to_thread(decisions.accept_command, self._folder, round)
        if isinstance(command, Reply):
            return command
        return await commands.roll_back(self._folder, command, timeout)

    async def kept(self, ledger: Sequence[Decision]) -> list[str | None]:
        """Return the name of each decision's checkpoint, or None where it is no longer kept."""
        return await asyncio.to_thread(decisions.checkpoint_names, self._folder, ledger)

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
        """Start a new run from a checkpoint's whole state, and return it. This run is unchanged."""
        self._folder.first_spec().task.require_weights(self.name)
        check_name(name)
        values = keys.check(settings or {})
        plan = partial(forks.plan, self._folder, checkpoint, values, rebuild_vocabulary)
        fork = await run_cancellable(plan, on_progress)
        if devices and devices.queue:
            await check_code(fork.spec)
        return Run(
            forks.start(fork, name, request_for_task(devices or Request(), fork.spec.task, values))
        )

    async def tag(self, *add: str, remove: Iterable[str] = ()) -> tuple[str, ...]:
        """Add and remove tags, whatever the run's state, and return those that it then has."""
        remove = [remove] if isinstance(remove, str) else list(remove)
        tags.check([*add, *remove])
        if both := sorted(set(add) & set(remove)):
            raise InputError(f"the tag {both[0]!r} cannot be both added and removed")
        await asyncio.to_thread(tags.change, self.folder, add, remove)
        return tags.read(self.folder)

    async def rename(self, name: str) -> "Run":
        """Rename the run, and return a new handle on it. A live run is refused."""
        return Run(await asyncio.to_thread(rename.rename, self._folder, name))

    async def check_removable(self) -> None:
        """Raise the InputError that `remove` would."""
        await asyncio.to_thread(cleanup.check_deletable, self._folder)
        with await self._lock_for_removal():
            pass

    async def remove(self) -> None:
        """Delete the run's folder. Raises InputError if the run has a worker."""
        await asyncio.to_thread(cleanup.check_deletable, self._folder)
        await asyncio.to_thread(cleanup.delete, self._folder, await self._lock_for_removal())

    async def _lock_for_removal(self) -> Lock:
        if lock := await asyncio.to_thread(self._folder.take_lock):
            return lock
        stop = shlex.join(["gputui", "stop", self.name])
        raise InputError(f"{self.name} is {(await self.status()).state}: `{stop}` first")

    def _final_status(self) -> Status | None:
        """Return the run's status if it has ended and nobody holds its lock, or else None."""
        status = self._folder.status()
        return None if status.live or self._folder.locked else status
