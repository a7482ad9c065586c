"""Bounds a sweep's use of the disk, by deleting the checkpoints that it has no more use for."""

import contextlib

from gputui.engine.errors import InputError
from gputui.engine.runs import cleanup
from gputui.engine.sweeps.records import REMOVED, SweepPlan, Trial, rank
from gputui.engine.sweeps.scheduler import Scheduler
from gputui.engine.sweeps.tracker import TrialTracker


class CheckpointTrimmer:
    """Leaves a stopped trial what a resume needs, and a trial that has lost only its record."""

    def __init__(self, plan: SweepPlan, tracker: TrialTracker) -> None:
        self._plan = plan
        self._tracker = tracker
        self._trimmed: set[tuple[int, int]] = set()

    def trim(self, scheduler: Scheduler) -> bool:
        """Returns False if it is to be called again, because a worker was still leaving."""
        plan, contenders, complete = self._plan, scheduler.contenders(), True
        ranked = sorted(
            (trial for trial in scheduler.trials if trial.has_run and trial.state != REMOVED),
            key=lambda trial: (trial.state != "done", rank(trial.value, plan.maximise)),
        )
        for place, trial in enumerate(ranked):
            is_the_users = trial.by_hand or trial.in_full or trial.retry
            has_ended = trial.pruned or trial.state in ("done", "failed")
            if is_the_users or not has_ended or not trial.has_checkpoints:
                continue
            if place >= plan.config.keep and not (trial.pruned and trial.number in contenders):
                complete &= self._delete(trial, everything=True)
            elif trial.pruned and (trial.number, trial.step) not in self._trimmed:
                complete &= self._delete(trial, everything=False)
        return complete

    def _delete(self, trial: Trial, *, everything: bool) -> bool:
        with contextlib.suppress(InputError, FileNotFoundError):  # the user has just moved it
            if not (folder := self._tracker.locate(trial)) or not (lock := folder.take_lock()):
                return False
            with lock:
                if everything:
                    cleanup.remove_checkpoints(folder)
                    folder.append_to_journal(
                        [
                            f"its sweep has deleted its checkpoints, as sweep.keep is "
                            f"{self._plan.config.keep}: a resume starts from step 0"
                        ]
                    )
                    trial.has_checkpoints = False
                else:
                    folder.checkpoints.prune_to_latest()
                    self._trimmed.add((trial.number, trial.step))
        return True
