"""Brings a sweep's records of its trials up to date with their runs, whoever has changed those."""

import contextlib
import functools
import time
from collections.abc import Sequence
from pathlib import Path

from gputui.engine import tasks
from gputui.engine.errors import InputError
from gputui.engine.files import path_to_text
from gputui.engine.runs.folder import RunFolder, TrialOf
from gputui.engine.runs.names import runs
from gputui.engine.runs.status import Status
from gputui.engine.sweeps.folder import SweepFolder
from gputui.engine.sweeps.objective import ObjectiveReader, Report
from gputui.engine.sweeps.records import REMOVED, SweepPlan, SweepState, SweepStatus, Trial, rank
from gputui.engine.text import printable


class TrialTracker:
    """Reads trials' runs. The driver stores what it finds, and a client only shows it."""

    def __init__(self, folder: SweepFolder, plan: SweepPlan) -> None:
        self._folder = folder
        self._plan = plan
        self._readers: dict[int, ObjectiveReader] = {}

    def identity(self, trial: Trial) -> TrialOf:
        """Return what marks a run as this trial."""
        return TrialOf(self._folder.name, self._plan.created, trial.number)

    def locate(self, trial: Trial) -> RunFolder | None:
        """Find the trial's run, under its recorded name or under a new one."""
        named, identity = RunFolder(runs() / trial.name), self.identity(trial)
        if named.trial_of() == identity:
            return named
        if not trial.has_run:
            return None
        # A run that is renamed during one search is found by the next.
        return _all_trials().get(identity) or _all_trials().get(identity)

    def refresh(self, state: SweepState, *, ended_too: bool = True) -> None:
        """Update every trial whose run has changed. Only a user changes one that has ended."""
        for trial in state.trials:
            has_ended = trial.seen and not trial.live
            is_known = has_ended and (not ended_too or _heartbeat_time(trial) == trial.seen)
            if is_known or trial.state == REMOVED:
                continue
            with contextlib.suppress(
                InputError, OSError
            ):  # it was moved just now: the next call will do
                self._refresh_trial(state, trial)

    def reported_names(self, trial: Trial) -> list[str]:
        """Return the names of the figures that a trial has reported."""
        reader = ObjectiveReader(
            RunFolder(runs() / trial.name).journal, tasks.get(self._plan.task), ""
        )
        reader.read()
        return list(reader.names)

    def _refresh_trial(self, state: SweepState, trial: Trial) -> None:
        if (folder := self.locate(trial)) is None:
            if trial.has_run:
                trial.state, trial.reason = REMOVED, "its run was removed"
            return
        trial.name, trial.has_run = folder.name, True
        # In this order, the journal has all that the status reflects.
        seen, status = _heartbeat_time(trial), folder.status()
        reports = self._reader(folder, trial, state.objective).read()
        was_left = trial.pruned or trial.by_hand or trial.has_failed
        if was_left and (status.live or status.step > trial.step):  # the user has resumed it
            trial.in_full = trial.has_checkpoints = True
        trial.state, trial.reason, trial.seen = status.state, status.reason, seen
        trial.step, trial.total_steps = status.step, status.total_steps
        trial.best_loss, trial.reports = status.best_loss, len(reports)
        trial.retry &= not status.live and status.state != "done"
        by_request = status.state == "stopped" and "on request" in status.reason
        trial.by_hand = by_request and not trial.retry
        if "resume" in status.controls:
            trial.resumable = not status.controls["resume"]
        trial.value = self._best_of(reports)
        values = self._rung_values(reports, status, state.length)
        if len(values) >= len(trial.rung_values):  # a restart goes over the same ground again
            trial.rung_values = values
        if not status.live:
            self._readers.pop(trial.number, None)

    def _reader(self, folder: RunFolder, trial: Trial, objective: str) -> ObjectiveReader:
        reader = self._readers.get(trial.number)
        if not reader or (reader.path, reader.objective) != (folder.journal, objective):
            reader = ObjectiveReader(folder.journal, tasks.get(self._plan.task), objective)
            self._readers[trial.number] = reader
        return reader

    def _rung_values(
        self, reports: Sequence[Report], status: Status, length: int
    ) -> list[float | None]:
        """Return the best value up to the first report at or after each rung that is reached."""
        if tasks.get(self._plan.task).traits.known_end:
            length = 0  # its own total is the measure, even while that is still being worked out
        values: list[float | None] = []
        for share in self._plan.rungs:
            reached = (
                count
                for count, (step, _) in enumerate(reports, 1)
                if status.has_reached(share, step)
                or (not status.total_steps and step and 0 < round(share * length, 3) <= count)
            )
            if count := next(reached, None):
                values.append(self._best_of(reports[:count]))
            elif status.state == "done" and reports and (status.total_steps or length):
                values.append(self._best_of(reports))  # it had finished before this rung
        return values

    def _best_of(self, reports: Sequence[Report]) -> float | None:
        values = (report.value for report in reports if report.value is not None)
        return (max if self._plan.maximise else min)(values, default=None)

    def status(self) -> SweepStatus:
        """Return the sweep's status. With no driver to do so, this looks at the trials' runs."""
        plan, state = self._plan, self._folder.state()
        if state.pid is None:
            self.refresh(state)
        best = best_trial(state, plan.maximise)
        return SweepStatus(
            name=printable(self._folder.name),
            state=state.state,
            reason=state.reason,
            created=plan.created,
            folder=path_to_text(self._folder.path),
            task=plan.task,
            pid=state.pid,
            planned=state.planned,
            best=best.name if best else None,
            objective=state.objective,
            maximise=plan.maximise,
            rungs=plan.rungs,
            space=plan.space,
            edges=_edges(plan, best) if best and len(state.trials) > 2 else [],
            trials=state.trials,
        )


def best_trial(state: SweepState, maximise: bool) -> Trial | None:
    """Return the trial with the best value. Once a sweep is done, that is one that ran in full."""
    scored = [
        trial
        for trial in state.trials
        if trial.value is not None and trial.state != REMOVED and not trial.has_failed
    ]
    return min(
        scored,
        key=lambda trial: (
            state.state == "done" and trial.state != "done",
            rank(trial.value, maximise),
            trial.state != "done",
        ),
        default=None,
    )


def _edges(plan: SweepPlan, best: Trial) -> list[str]:
    return [
        f"the best {name} is at the {edge} edge of its range: try {edge}er values"
        for name, space in plan.space.items()
        if name != "seed" and (edge := space.edge(best.settings[name]))
    ]


def _all_trials() -> dict[TrialOf, RunFolder]:
    """Find the run of every trial. Viewers poll, so this is kept until a run comes or goes."""
    changed = runs().stat().st_mtime
    is_settled = time.time() - changed > 1  # two changes in one tick of the clock look like one
    return _search(runs(), changed if is_settled else time.monotonic())


@functools.lru_cache(maxsize=1)
def _search(home: Path, version: float) -> dict[TrialOf, RunFolder]:
    return {identity: folder for folder in RunFolder.all() if (identity := folder.trial_of())}


def _heartbeat_time(trial: Trial) -> int:
    try:
        return (runs() / trial.name / "heartbeat.json").stat().st_mtime_ns
    except OSError:
        return -1
