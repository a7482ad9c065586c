"""Finds the runs and sweeps that were cut off when this machine went down, in their old order.

A dead worker cannot say why it died, so this goes by time. Every heartbeat from before the boot
shows that the machine was still up, and a run that fell silent well before the last of them had
crashed by itself.
"""

import contextlib
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gputui.engine.devices import uptime
from gputui.engine.errors import InputError
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand
from gputui.engine.runs.status import Heartbeat, LastLive, State
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.records import STOPPED_WITH_SWEEP
from gputui.engine.sweeps.tracker import TrialTracker

MARGIN_SECONDS = 600.0
"""How far apart the ends of runs may be, and still belong to one shutdown."""

_BY_SHUTDOWN = "stopped by SIGTERM"
_SCRIPT_KILLED = ("killed by SIGTERM", "exit code 143")


@dataclass(frozen=True)
class Interrupted:
    """A run or a sweep, and what it was doing when it was cut off."""

    folder: RunFolder | SweepFolder
    was: State
    last_seen: float
    turn: tuple[bool, bool, bool, float]
    """Its place in the order: whether it was queued, yields and is elastic, and since when."""
    trials: list[RunFolder] = field(default_factory=list)
    """A sweep's trials that were cut off with it."""


def find() -> list[Interrupted]:
    """Return what the last shutdown cut off, and what has been killed in the last few minutes."""
    host, boot, now = socket.gethostname(), uptime.started(), time.time()
    every = {folder: status.read(folder.heartbeat) for folder in RunFolder.all()}
    beats = {folder: beat for folder, beat in every.items() if beat.host == host}
    runs = {}
    for folder, beat in beats.items():
        with contextlib.suppress(InputError):  # it is damaged, or has just been removed
            if run := _interrupted_run(folder, beat):
                runs[folder.path] = run
    sweeps, driven = [], set()
    for sweep in SweepFolder.all():
        with contextlib.suppress(InputError):
            trials, cut_off = list(_trials(sweep)), _interrupted_sweep(sweep, host)
            if cut_off or sweep.has_driver:  # their driver starts them
                driven |= {trial.path for trial in trials}
            if cut_off:
                sweeps.append(_with_trials(cut_off, trials))
    found = sweeps + [run for path, run in runs.items() if path not in driven]
    signs = [one.last_seen for one in found] + [t for b in beats.values() for t in _times(b)]
    went_down = max((sign for sign in signs if sign < boot), default=0.0)

    def went_down_with_machine(one: Interrupted) -> bool:
        if one.last_seen >= boot:
            return now - one.last_seen <= MARGIN_SECONDS
        up_until = max(went_down, uptime.stayed_up_until(one.last_seen))
        return up_until - one.last_seen <= MARGIN_SECONDS

    return sorted(filter(went_down_with_machine, found), key=lambda one: one.turn)


def _times(beat: Heartbeat) -> list[float]:
    return [beat.time, *([beat.last_live.time] if beat.last_live else [])]


def _interrupted_run(folder: RunFolder, beat: Heartbeat) -> Interrupted | None:
    now = folder.status()
    # A script may be the first to get the signal, and then its run has failed.
    was_killed = now.state == "failed" and now.reason.startswith(_SCRIPT_KILLED)
    if not (now.state == "crashed" or now.reason == _BY_SHUTDOWN or was_killed):
        return None
    if any(isinstance(c, ControlCommand) and c.verb == "stop" for c in folder.inbox.pending()):
        return None
    live, request = _last_live(beat), folder.request()
    queued = live.state == "queued"
    elastic, since = bool(request.max_towers), beat.phase_since if queued else now.created
    turn = (queued, bool(request.yields), elastic and not queued, since)
    return Interrupted(folder, live.state, live.time, turn)


def _last_live(beat: Heartbeat) -> LastLive:
    if beat.state not in status.ENDED:
        return LastLive(beat.state, beat.time)
    # An older gputui has ended the heartbeat. Only a queued run names no devices.
    state: State = "running" if beat.devices else "queued"
    return beat.last_live or LastLive(state, beat.moved if beat.state == "crashed" else beat.time)


def _interrupted_sweep(folder: SweepFolder, host: str) -> Interrupted | None:
    state, plan = folder.state(), folder.plan()
    if state.host != host or not (state.state == "crashed" or state.reason == _BY_SHUTDOWN):
        return None
    turn = (False, bool(plan.devices.yields), True, plan.created)  # it takes all that is free
    return Interrupted(folder, "paused" if state.was_paused else "running", state.time, turn)


def _trials(sweep: SweepFolder) -> Iterator[RunFolder]:
    tracker = TrialTracker(sweep, sweep.plan())
    return filter(None, map(tracker.locate, sweep.state().trials))


def _with_trials(sweep: Interrupted, trials: list[RunFolder]) -> Interrupted:
    """Add the trials that were running. A sweep that had only a queued one takes its place."""
    beats = {trial: status.read(trial.heartbeat) for trial in trials}
    cut_off = {
        trial: beat
        for trial, beat in beats.items()
        if beat.state not in status.ENDED
        or beat.state == "crashed"
        or beat.reason in (_BY_SHUTDOWN, STOPPED_WITH_SWEEP)
    }
    running = [trial for trial, beat in cut_off.items() if _last_live(beat).state != "queued"]
    if running or not cut_off or sweep.was == "paused":
        return replace(sweep, trials=running)
    since = min(beat.phase_since for beat in cut_off.values())
    return replace(sweep, was="queued", turn=(True, sweep.turn[1], False, since))
