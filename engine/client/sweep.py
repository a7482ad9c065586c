"""`Sweep`: a handle on one sweep, and the functions that start, open and list sweeps."""

import asyncio
import contextlib
import shlex
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from gputui.engine import files
from gputui.engine.client import run_request
from gputui.engine.client.commands import POLL_SECONDS
from gputui.engine.client.new_sweeps import count_trials, plan_sweep
from gputui.engine.client.run import Run, open_run
from gputui.engine.config import keys
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, NoAnswer, wrap_os_errors
from gputui.engine.io.cache import OnProgress
from gputui.engine.runs.names import check_name
from gputui.engine.runs.status import FORCE_STOP_HINT
from gputui.engine.sweeps.folder import SweepCommand, SweepFolder
from gputui.engine.sweeps.records import REMOVED, SweepState, SweepStatus, Trial
from gputui.engine.sweeps.tracker import TrialTracker

_FOLLOW_SECONDS = 0.1


async def sweep(
    name: str,
    over: Mapping[str, str | Sequence[Any]],
    *,
    trials: int | None = None,
    command: str = "train",
    devices: Request | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
) -> "Sweep":
    """Start a sweep in a driver that outlives this process.

    `over` has a space for each key, such as `"1e-4..1e-1:log"` or `[64, 128]`. Its trials are runs
    of `command`, which is `train`, `cluster` or `run`, and `settings` name their data or program.
    `devices` is what each trial asks for. Raises InputError, with nothing started, on bad input.
    """
    check_name(name)
    spaces = {k: v if isinstance(v, str) else ",".join(map(str, v)) for k, v in over.items()}
    values = await run_request.read_settings(config, settings)
    plan, planned, template = await plan_sweep(
        command, spaces, trials, values, devices or Request(), on_progress
    )
    for key in keys.check(settings or {}).keys() & (spaces.keys() - set(plan.placeholders)):
        raise InputError(f"{key} is both swept and set: leave one of them out")
    state = SweepState(planned=planned, objective=plan.objective)
    creation = SweepFolder.create(name, plan, state, template)
    with wrap_os_errors("cannot make the sweep"), creation as (folder, lock):
        folder.spawn_driver(lock)
    return Sweep(folder)


async def open_sweep(name: str | Path) -> "Sweep":
    """Open the sweep that has this name. Raises InputError if there is none."""
    if folder := await asyncio.to_thread(SweepFolder.find, name):
        return Sweep(folder)
    raise InputError(f"no sweep named {str(name)!r}: `gputui list` shows them")


async def open_any(name: str | Path) -> "Run | Sweep":
    """Open the run or the sweep that has this name. Raises InputError if there is none."""
    folder = await asyncio.to_thread(SweepFolder.find, name)
    return Sweep(folder) if folder else await open_run(name)


async def list_sweeps() -> list[SweepStatus]:
    """Return the status of every sweep that can be read, newest first."""

    def read() -> list[SweepStatus]:
        statuses = []
        for folder in SweepFolder.all():
            with contextlib.suppress(InputError):
                statuses.append(TrialTracker(folder, folder.plan()).status())
        return sorted(statuses, key=lambda status: (-status.created, status.name))

    return await asyncio.to_thread(read)


class TrialChanged(msgspec.Struct, tag_field="event", tag="trial"):
    """Tells a follower that a trial has a new state, or has reported the objective again."""

    name: str
    settings: dict[str, Any]
    state: str
    step: int
    best_loss: float | None
    value: float | None
    reason: str


class SweepEnded(msgspec.Struct, tag_field="event", tag="ended"):
    """The last that a follower hears."""

    state: str
    reason: str
    best: str | None


class Sweep:
    """Follows and steers one sweep. A command returns a line that says what it did."""

    def __init__(self, folder: SweepFolder) -> None:
        self.name, self.folder = folder.name, folder.path
        self._folder = folder
        self._plan = folder.plan()

    async def start_notices(self) -> list[str]:
        """Return what was said of the sweep when it was made."""
        return self._plan.notices

    async def status(self) -> SweepStatus:
        """Return the sweep's state, and that of each trial."""
        return await asyncio.to_thread(TrialTracker(self._folder, self._plan).status)

    async def runs(self) -> list[Run]:
        """Return the runs of the trials, in the order in which they began."""
        tracker, trials = TrialTracker(self._folder, self._plan), (await self.status()).trials
        present = [trial for trial in trials if trial.state != REMOVED]
        folders = await asyncio.to_thread(lambda: [tracker.locate(trial) for trial in present])
        return [Run(folder) for folder in folders if folder]

    async def follow(self) -> AsyncIterator[TrialChanged | SweepEnded]:
        """Yield each trial, and again whenever it changes, until the driver has gone."""
        told: dict[int, object] = {}
        while True:
            has_driver, status = self._folder.has_driver, await self.status()
            for trial in status.trials:
                if told.get(trial.number) != (news := (trial.name, trial.state, trial.value)):
                    told[trial.number] = news
                    yield msgspec.convert(trial, TrialChanged, from_attributes=True)
            if not (status.live or has_driver):
                yield SweepEnded(status.state, status.reason, status.best)
                return
            await asyncio.sleep(_FOLLOW_SECONDS)

    async def wait(self, timeout: float | None = None) -> SweepStatus:
        """Wait until the driver has gone. Raises NoAnswer if `timeout` seconds pass."""
        try:
            async with asyncio.timeout(timeout):
                while self._folder.has_driver:
                    await asyncio.sleep(_FOLLOW_SECONDS)
        except TimeoutError:
            if (status := await self.status()).live:
                raise NoAnswer(f"{self.name} is still {status.state} after {timeout:g} s") from None
        return await self.status()

    async def pause(self, timeout: float | None = None) -> str:
        """Pause the running trials, which keep their devices, and start no more."""
        if not await self._send(SweepCommand("pause"), timeout):
            raise InputError(f"nothing to pause: {self.name} is {(await self.status()).state}")
        return "paused"

    async def stop(self, timeout: float | None = None, *, force: bool = False) -> str:
        """Stop the trials, each with a checkpoint unless `force` kills it, and end the driver."""
        before = await self.status()
        if not before.live and before.state != "crashed":
            for run in await self.runs():  # the user may have promoted some since
                await run.stop(timeout, force=force)
            return f"already {before.state}"
        if force:  # the driver itself may be what hangs
            await asyncio.to_thread(self._folder.kill_driver)
        await self._send(SweepCommand("stop", force=force), timeout, spawn=True)
        return (await self.wait(timeout)).state

    async def resume(
        self, trials: int | None = None, timeout: float | None = None, *, paused: bool = False
    ) -> str:
        """Go on after a pause, a stop, a crash or a failure. `trials` is a new number in all.

        With `paused`, the sweep only gets its driver back, and starts no trial.
        """
        if paused:
            await self._send(SweepCommand("pause"), timeout, spawn=True)
            return "paused"
        before = await self.status()
        if trials is not None and count_trials(self._plan.space, trials) < len(before.trials):
            raise InputError(
                f"--trials is the number in all, and {self.name} has begun {len(before.trials)}"
            )
        if before.state == "done" and trials in (None, before.planned):
            return f"already done; to go on, raise --trials above {before.planned}"
        await self._send(SweepCommand("resume", trials or 0), timeout, spawn=True)
        return f"going on, with {len(before.trials)} of {trials or before.planned} trials begun"

    async def stop_trial(self, name: str, timeout: float | None = None) -> str:
        """Stop one trial, which the sweep then leaves alone."""
        run = await open_run((await self._trial(name)).name)
        return (await run.stop(timeout)).text

    async def promote(self, name: str, timeout: float | None = None) -> str:
        """Have one trial run to its end, whatever its results."""
        trial = await self._trial(name)
        if trial.state == "done":
            return "already done"
        if await self._send(SweepCommand("promote", trial.number), timeout):
            return "promoted: it runs to its end"
        run = await open_run(trial.name)
        return (await run.resume(devices=Request(queue=True), timeout=timeout)).text

    async def remove(self) -> None:
        """Delete the sweep and its trials. Raises InputError if it or any of them is live."""
        stop = shlex.join(["gputui", "stop", self.name])
        runs = await self.runs()
        lock = await asyncio.to_thread(self._folder.take_lock)
        if lock is None:
            raise InputError(f"{self.name} is {(await self.status()).state}: `{stop}` first")
        with lock:
            for run in runs:
                if (status := await run.status()).live:
                    raise InputError(f"its trial {run.name} is {status.state}: `{stop}` first")
            for run in runs:
                await run.remove()
            hidden = self.folder.rename(files.temp_sibling(self.folder))
        await asyncio.to_thread(shutil.rmtree, hidden)

    async def _trial(self, name: str) -> Trial:
        for trial in (await self.status()).trials:
            if trial.name == name and trial.has_run and trial.state != REMOVED:
                return trial
        raise InputError(f"{self.name} has no trial with a run named {name!r}")

    async def _send(
        self, command: SweepCommand, timeout: float | None, *, spawn: bool = False
    ) -> bool:
        """Have the driver carry out a command. With none, `spawn` one or else return False."""
        with wrap_os_errors("cannot reach the sweep"):
            path, spawned = self._folder.put(command), False
        try:
            async with asyncio.timeout(timeout):
                while path.exists():
                    if not self._folder.has_driver and (lock := self._folder.take_lock()):
                        with lock:
                            if not path.exists():
                                break
                            if spawned or not spawn:
                                path.unlink()
                                if spawned:
                                    raise GputuiError(f"the driver died: see {self._folder.log}")
                                return False
                            self._folder.spawn_driver(lock)
                            spawned = True
                    elif not command.force and (state := self._folder.state()).state == "stalled":
                        raise NoAnswer(
                            f"{self.name} is stalled ({state.reason}); {FORCE_STOP_HINT}"
                        )
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise NoAnswer(
                f"no answer from {self.name} in {timeout:g} s; the command waits in its inbox"
            ) from None
        return True
