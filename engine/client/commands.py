"""Delivers commands to a run's worker, and waits for the replies.

A run may gain or lose its worker at any moment, so each wait watches both the journal and the lock.
"""

import asyncio
import time
from dataclasses import dataclass

from gputui.engine.errors import GputuiError, InputError, NoAnswer
from gputui.engine.events import Command
from gputui.engine.runs import journal, revision, rollback
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, InboxCommand, Rollback
from gputui.engine.runs.status import FORCE_STOP_HINT

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Reply:
    """The result of a command that was not refused, and the step at which it took effect."""

    step: int
    text: str

    def __str__(self) -> str:
        return f"step {self.step:,}: {self.text}"


class Poller:
    """Paces a polling loop, and ends it if the worker stalls or the timeout passes."""

    def __init__(self, folder: RunFolder, timeout: float | None, advice_prefix: str = "") -> None:
        self._folder = folder
        self._timeout = timeout
        self._advice_prefix = advice_prefix
        self._start_time = time.monotonic()

    async def wait(self) -> None:
        """Sleep for one polling interval, or raise NoAnswer."""
        status = self._folder.status()
        advice = self._advice_prefix
        if FORCE_STOP_HINT not in status.reason:
            advice += f"; {FORCE_STOP_HINT}"
        if status.state == "stalled":
            raise NoAnswer(f"{status.name} is stalled ({status.reason}){advice}")
        if self._timeout is not None and time.monotonic() - self._start_time > self._timeout:
            raise NoAnswer(f"no answer from {status.name} in {self._timeout:g} s{advice}")
        await asyncio.sleep(POLL_SECONDS)


async def steer(
    folder: RunFolder, command: ControlCommand | Rollback, timeout: float | None
) -> Reply | None:
    """Send a command to the worker. Returns None if there is none, or it ends without replying."""
    # A new worker drops the commands that were meant for the previous one, so send it again.
    while folder.status().live and folder.has_writer:
        if reply := await _deliver(folder, command, timeout):
            return reply
        folder.inbox.remove(command)
    return None


async def send_change(folder: RunFolder, change: Change, timeout: float | None) -> Reply:
    """Have the worker apply a change, or leave it in the inbox for the next one."""
    was_live, reader = folder.status().live, _reader_at_end(folder)
    if reply := await _deliver(folder, change, timeout):
        return reply
    # Any other holder of the lock is a worker that will apply the change, or a short-lived client.
    while folder.inbox.contains(change):
        if lock := folder.take_lock():
            with lock:
                if folder.inbox.contains(change):
                    folder.record_change(change)
                    await asyncio.to_thread(revision.apply_without_job, folder, change)
            break
        await asyncio.sleep(POLL_SECONDS)
    if reply := _find_reply(reader, change):
        return reply
    status = folder.status()
    if was_live and status.state in ("failed", "crashed"):
        raise GputuiError(f"the change is recorded, but the run {status.state}: {status.reason}")
    if change.values and folder.first_spec().task.query_keys.issuperset(change.values):
        return Reply(status.step, change.summary)
    return Reply(status.step, f"{change.summary}; it takes effect when the run is resumed")


async def roll_back(folder: RunFolder, command: Rollback, timeout: float | None) -> Reply:
    """Have the worker roll back, or do it here if there is none."""
    poller = Poller(folder, timeout)
    while True:
        if reply := await steer(folder, command, timeout):
            return reply
        if lock := folder.take_lock():
            with lock:
                answer = await asyncio.to_thread(rollback.apply_without_job, folder, command)
            return Reply(answer.step, answer.reason)
        await poller.wait()


async def _deliver(folder: RunFolder, command: InboxCommand, timeout: float | None) -> Reply | None:
    """Put a command in the inbox, and wait for its reply. Returns None if none will come."""
    reader = _reader_at_end(folder)
    folder.inbox.put(command)
    poller = Poller(folder, timeout, "; the command waits in its inbox")
    while True:
        # Check this before the journal, so that a reply just before the worker's exit is seen.
        awaiting_worker = folder.has_writer and folder.inbox.contains(command)
        if reply := _find_reply(reader, command):
            return reply
        if not awaiting_worker:
            return None
        await poller.wait()


def _reader_at_end(folder: RunFolder) -> journal.Reader:
    return journal.Reader(folder.journal, journal.size(folder.journal))


def _find_reply(reader: journal.Reader, command: InboxCommand) -> Reply | None:
    """Look for the command's reply in the journal. Raises InputError if it was refused."""
    for event in reader:
        if isinstance(event, Command) and event.id == command.id:
            if not event.ok:
                raise InputError(event.reason)
            return Reply(event.step, event.reason)
    return None
