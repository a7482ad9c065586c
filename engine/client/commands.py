"""Delivering commands, and waiting for their answers. A run may gain or lose its worker at any
moment, so each wait watches the journal and the lock together."""

import asyncio
import time
from dataclasses import dataclass

from gputui.engine.errors import GputuiError, InputError, NoAnswer
from gputui.engine.events import Command
from gputui.engine.runs import journal, rollback
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change, ControlCommand, InboxCommand, Rollback
from gputui.engine.runs.status import FORCE_STOP_HINT

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Reply:
    """What came of a command that was not refused, and at which step."""

    step: int
    text: str

    def __str__(self) -> str:
        return f"step {self.step:,}: {self.text}"


class Patience:
    """Waits between looks, for as long as the worker shows life and the time allows."""

    def __init__(self, folder: RunFolder, timeout: float | None, then: str = "") -> None:
        self._folder = folder
        self._timeout = timeout
        self._then = then
        self._began = time.monotonic()

    async def wait(self) -> None:
        found = self._folder.status()
        advice = self._then + ("" if FORCE_STOP_HINT in found.reason else f"; {FORCE_STOP_HINT}")
        if found.state == "stalled":
            raise NoAnswer(f"{found.name} is stalled ({found.reason}){advice}")
        if self._timeout is not None and time.monotonic() - self._began > self._timeout:
            raise NoAnswer(f"no answer from {found.name} in {self._timeout:g} s{advice}")
        await asyncio.sleep(POLL_SECONDS)


async def steer(
    folder: RunFolder, order: ControlCommand | Rollback, timeout: float | None
) -> Reply | None:
    """The worker's answer, or None if there is no worker, or it ends without one."""
    # A new worker drops what was meant for the last one, so it is sent again.
    while folder.status().live and folder.has_writer:
        if reply := await _deliver(folder, order, timeout):
            return reply
        folder.inbox.remove(order)
    return None


async def change(folder: RunFolder, order: Change, timeout: float | None) -> Reply:
    """Have the worker apply a change, or leave it in the inbox for the next one."""
    was_live, reader = folder.status().live, _from_now(folder)
    if reply := await _deliver(folder, order, timeout):
        return reply
    # If another writer gets in first, it is a worker that will do this, or a client soon gone.
    while folder.inbox.contains(order):
        if lock := folder.take_lock():
            with lock:
                if folder.inbox.contains(order):
                    folder.record_change(order)
            break
        await asyncio.sleep(POLL_SECONDS)
    if reply := _answer(reader, order):
        return reply
    found = folder.status()
    if was_live and found.state in ("failed", "crashed"):
        raise GputuiError(f"the change is recorded, but the run {found.state}: {found.reason}")
    return Reply(found.step, f"{order.summary}; it takes effect when the run is resumed")


async def roll_back(folder: RunFolder, order: Rollback, timeout: float | None) -> Reply:
    """Have the worker roll back, or do it here if there is none."""
    patience = Patience(folder, timeout)
    while True:
        if reply := await steer(folder, order, timeout):
            return reply
        if lock := folder.take_lock():
            with lock:
                answer = await asyncio.to_thread(rollback.apply_without_job, folder, order)
            return Reply(answer.step, answer.reason)
        await patience.wait()


async def _deliver(folder: RunFolder, order: InboxCommand, timeout: float | None) -> Reply | None:
    reader = _from_now(folder)
    folder.inbox.put(order)
    patience = Patience(folder, timeout, "; the command waits in its inbox")
    while True:
        # Asked first, so that a last-moment answer is not missed.
        attended = folder.has_writer and folder.inbox.contains(order)
        if reply := _answer(reader, order):
            return reply
        if not attended:
            return None
        await patience.wait()


def _from_now(folder: RunFolder) -> journal.Reader:
    return journal.Reader(folder.journal, journal.size(folder.journal))


def _answer(reader: journal.Reader, order: InboxCommand) -> Reply | None:
    for event in reader:
        if isinstance(event, Command) and event.id == order.id:
            if not event.ok:
                raise InputError(event.reason)
            return Reply(event.step, event.reason)
    return None
