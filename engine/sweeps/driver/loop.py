"""The driver's loop: it reads commands and trials, decides, and stores what it has decided.

A decision is stored before it is acted on, and every action follows from the stored state and the
trials' runs. So after a crash at any point, a new driver does just what is left to do.
"""

import asyncio
import contextlib
import os
import time
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from gputui.engine import tasks
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, describe_os_error
from gputui.engine.events import Ending
from gputui.engine.files import text_to_path
from gputui.engine.runs.launch import AT_RUNG
from gputui.engine.sweeps.driver import outcome, sampler
from gputui.engine.sweeps.driver.disk import CheckpointTrimmer
from gputui.engine.sweeps.driver.launcher import Launcher
from gputui.engine.sweeps.driver.steering import TrialSteering
from gputui.engine.sweeps.folder import SweepCommand, SweepFolder
from gputui.engine.sweeps.objective import TRAINING_LOSS
from gputui.engine.sweeps.records import STOPPED_WITH_SWEEP, Trial
from gputui.engine.sweeps.scheduler import Scheduler
from gputui.engine.sweeps.tracker import TrialTracker
from gputui.engine.text import printable

_POLL_SECONDS = 0.05
_TURNS_A_CHECK = 10
"""While any trial is live, the many that have ended are looked at only once in so many turns."""
_PROGRESS_SECONDS = 1.0
"""How often the state is written while only the trials' steps change."""
_PROGRESS: dict[str, Any] = {"step": 0, "seen": 0, "reports": 0, "value": None, "best_loss": None}


class Driver:
    """Runs one sweep, until it has nothing left to do or is stopped."""

    def __init__(self, folder: SweepFolder, lock: int) -> None:
        self._folder, self._lock = folder, lock
        self._plan, self._state = folder.plan(), folder.state()
        self._tracker = TrialTracker(folder, self._plan)
        self._steering = TrialSteering(self._tracker)
        self._trimmer = CheckpointTrimmer(self._plan, self._tracker)
        self._ending: tuple[Ending, str] | None = None
        self._force = self._is_trimmed = False
        self._creating: asyncio.Task[None] | None = None
        self._taken: list[Path] = []
        """The commands that are being carried out."""
        self._to_tell: dict[int, Literal["pause", "resume"]] = {}
        self._done_before = {t.number for t in self._state.trials if t.state == "done"}
        self._turns = 0
        self._saved: tuple[object, float] = (None, 0.0)

    def stop(self, reason: str, state: Ending = "stopped") -> None:
        """Stop the trials, and then end."""
        self._ending = self._ending or (state, printable(reason))

    async def run(self) -> None:
        state = self._state
        state.state, state.pid = "running", os.getpid()
        try:
            os.chdir(text_to_path(self._plan.folder))
        except OSError as error:
            self._fail(error)
        try:
            while self._owns_folder() and not self._turn():
                await asyncio.sleep(_POLL_SECONDS)
        except Exception as error:
            self._fail(error)
        if self._ending and self._owns_folder():
            state.was_paused = self._state.state == "paused"
            state.state, state.reason = self._ending
            self._folder.write(state)
            self._answer_commands()

    def _turn(self) -> bool:
        """Do all that is due. Returns True once the sweep has ended."""
        state = self._state
        self._turns += 1
        is_waiting = any(trial.live for trial in state.trials)
        self._tracker.refresh(state, ended_too=not is_waiting or self._turns % _TURNS_A_CHECK == 0)
        for path, command in self._folder.commands().items():
            if path not in self._taken:
                self._taken.append(path)
                self._obey(command)
        if self._creating and self._creating.done():
            self._creating = None
        self._learn_from_finished_trials()
        if reason := outcome.common_failure(self._plan, state.trials):
            self.stop(reason, "failed")
        live = [trial for trial in state.trials if trial.live]
        self._to_tell = {
            t.number: self._to_tell[t.number] for t in live if t.number in self._to_tell
        }
        for trial in live:
            self._steer(trial)
        busy = any(map(self._steering.is_busy, state.trials))
        if self._ending and self._creating:
            self._creating.cancel()
        elif not (self._ending or self._creating or state.state == "paused"):
            try:
                if not self._start_next(live) and not live:
                    self._ending = outcome.ending(state)
            except Exception as error:
                self._fail(error)
        self._save()
        self._is_trimmed = self._is_trimmed or self._trimmer.trim(self._scheduler)
        if not (self._creating or self._to_tell) and not (busy and state.state == "paused"):
            self._answer_commands()
        if not self._ending or live or busy or self._creating or not self._is_trimmed:
            return False
        state.trials = [trial for trial in state.trials if trial.has_run or trial.has_failed]
        return True

    @cached_property
    def _launcher(self) -> Launcher:
        return Launcher(self._folder, self._plan)

    @property
    def _scheduler(self) -> Scheduler:
        return Scheduler(self._state.trials, self._state.planned, self._plan.maximise)

    def _obey(self, command: SweepCommand) -> None:
        state = self._state
        match command.verb:
            case "stop":
                self._force |= command.force
                self.stop("stopped on request")
            case "pause" | "resume":
                state.state = "paused" if command.verb == "pause" else "running"
                self._to_tell = {t.number: command.verb for t in state.trials if t.live}
                if command.verb == "resume":
                    state.planned = max(command.number or state.planned, len(state.trials))
                    self._ending, self._force = None, False
            case "promote":
                for trial in state.trials:
                    if trial.number == command.number and trial.state != "done":
                        trial.in_full, trial.by_hand, trial.retry = True, False, not trial.live

    def _answer_commands(self) -> None:
        while self._taken:
            self._taken.pop().unlink(missing_ok=True)

    def _learn_from_finished_trials(self) -> None:
        """Take the length of trials that state none, and notice an objective that none reports."""
        state, config = self._state, self._plan.config
        done = [trial for trial in state.trials if trial.state == "done"]
        before = (state.length, state.objective)
        state.length = state.length or next((t.reports for t in done if t.reports), 0)
        silent = [trial for trial in done if trial.number not in self._done_before]
        if silent and not any(trial.reports for trial in state.trials):
            self._done_before.update(trial.number for trial in silent)
            reported = self._tracker.reported_names(silent[0])
            if state.objective == "loss" and TRAINING_LOSS in reported:
                state.objective = TRAINING_LOSS
            elif config.metric or config.pruner != "none":
                self.stop(outcome.missing_objective(state.objective, silent[0], reported), "failed")
        if (state.length, state.objective) != before:
            for trial in state.trials:
                trial.seen = 0
            self._tracker.refresh(state)

    def _steer(self, trial: Trial) -> None:
        """Have a live trial go on from its rung or stop there, or pause or stop with the sweep."""
        steering, paused = self._steering, self._state.state == "paused"
        if self._force:
            steering.kill(trial)
        if steering.is_busy(trial):
            return
        self._promote(trial)
        is_held = trial.reason == AT_RUNG
        can_be_judged = is_held or trial.state in ("running", "queued")  # it may have yielded
        told = self._to_tell.pop(trial.number, None)
        if self._ending or (paused and trial.state == "queued"):
            steering.send(trial, "stop", STOPPED_WITH_SWEEP)
        elif trial.at_rung and can_be_judged and not self._is_ending(trial):
            self._save()
            share = self._plan.rungs[trial.passed]
            steering.send(trial, "stop", f"stopped early by its sweep, at the rung of {share:.0%}")
        elif is_held and not paused:
            self._save()
            steering.send(trial, "resume")
        elif told and (trial.state == "paused") != (told == "pause"):
            steering.send(trial, told)

    def _promote(self, trial: Trial) -> None:
        while trial.at_rung and self._scheduler.may_go_on(trial):
            trial.passed += 1

    def _is_ending(self, trial: Trial) -> bool:
        """Whether a program has made its last report, so that stopping it would save nothing."""
        if trial.total_steps:
            return trial.step >= trial.total_steps
        return trial.reports >= self._state.length

    def _start_next(self, live: list[Trial]) -> bool:
        """Start one more trial if there is room. Returns False if there is none to start."""
        state = self._state
        if (request := self._launcher.next_request(live)) is None:
            return True
        trial = next((t for t in state.trials if t.is_interrupted), None)
        if not trial and (trial := self._scheduler.next_to_resume()):
            self._promote(trial)
        elif not trial and len(state.trials) < state.planned:
            self._creating = asyncio.create_task(self._create(None, request))
            return True
        elif not trial and not live and (trial := self._scheduler.unfinished_best()):
            trial.in_full = True
        if trial and trial.is_interrupted:
            self._save()
            if not trial.has_run:
                self._creating = asyncio.create_task(self._create(trial, request))
            elif folder := self._tracker.locate(trial):
                with contextlib.suppress(FileNotFoundError):  # the user has just moved it
                    self._launcher.restart(trial, folder, request)
        return trial is not None

    async def _create(self, trial: Trial | None, request: Request) -> None:
        """Make a trial's run. This takes a while, during which the other trials are served."""
        state, plan = self._state, self._plan
        try:
            if trial is None:
                settings = await asyncio.to_thread(
                    sampler.next_settings, plan, list(state.trials), state.planned
                )
                resumable = not tasks.get(plan.task).traits.own_checkpoints
                number = max((other.number for other in state.trials), default=0) + 1
                trial = Trial(number=number, name="", settings=settings, resumable=resumable)
                state.trials.append(trial)
            trial.name = self._launcher.free_name(trial.number)
            trial.state, trial.reason, trial.retry = "queued", "", False
            self._save()
            try:
                await self._launcher.create(trial, self._tracker.identity(trial), request)
            except InputError as error:
                trial.state, trial.reason = "failed", printable(str(error))
            if state.state == "paused":
                self._to_tell[trial.number] = "pause"
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, GputuiError):
            reason = str(error)
        elif isinstance(error, OSError):
            reason = f"{describe_os_error(error)}; put that right, then resume"
        else:
            traceback.print_exception(error)
            reason = f"{error!r} (the traceback is in {self._folder.log})"
        self.stop(reason, "failed")

    def _save(self) -> None:
        """Write the state: safely if anything but progress has changed, or else now and then."""
        state, now = self._state, time.monotonic()
        facts = msgspec.json.encode(
            [state.state, state.planned, state.objective, state.length]
            + [msgspec.structs.replace(trial, **_PROGRESS) for trial in state.trials]
        )
        has_changed = facts != self._saved[0]
        if has_changed or now - self._saved[1] >= _PROGRESS_SECONDS:
            self._folder.write(state, durable=has_changed)
            self._saved = (facts, now)
            self._is_trimmed &= not has_changed

    def _owns_folder(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), self._folder.lock_file.stat())
        except OSError:
            return False
