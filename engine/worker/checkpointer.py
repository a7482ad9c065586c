"""Recovers, saves and prunes a run's checkpoints for its worker."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Job, SaveRequest, Snapshot
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import cleanup
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL, Checkpoint, DamagedCheckpoint
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Rollback
from gputui.engine.runs.rollback import RollbackResult, roll_back


@dataclass(frozen=True)
class Recovered:
    """Holds the state that a worker starts from. A run that never saved has no checkpoint."""

    spec: RunSpec
    checkpoint: Checkpoint | None
    latest: Snapshot | None
    best: Snapshot | None
    notices: list[str]
    """One for each damaged checkpoint that was set aside."""

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0


def recover(folder: RunFolder) -> Recovered:
    """Load the newest intact checkpoint and the best one that it names. Set damaged ones aside."""
    store, notices = folder.checkpoints, []
    newest, latest, best = None, None, None
    for path in store.paths():
        try:
            checkpoint = store.open(path)
            if checkpoint.manifest.kind == "rejected":
                continue
            if newest is None:
                latest, newest = checkpoint.load(), checkpoint
            if checkpoint.name == newest.manifest.best:
                best = latest if checkpoint is newest else checkpoint.load()
                break
        except DamagedCheckpoint as error:
            store.quarantine(path)
            notices.append(f"{error}, and is set aside")
    spec = newest.manifest.spec if newest else folder.first_spec()
    return Recovered(spec=spec, checkpoint=newest, latest=latest, best=best, notices=notices)


class Checkpointer:
    """Saves the checkpoints that follow `latest`, and prunes old ones and their data."""

    def __init__(self, folder: RunFolder, latest: Checkpoint | None) -> None:
        self._folder = folder
        self._store = folder.checkpoints
        self._best_name = latest.manifest.best if latest else None
        self._latest_label = latest.label if latest else ""
        self._saved_at = time.monotonic()
        self.saved_step = latest.step if latest else None

    def roll_back(self, command: Rollback, on_notice: Callable[[str], None]) -> RollbackResult:
        """Save the state that a rollback asks for as the latest and best checkpoint."""
        rolled_back = roll_back(self._store, command, on_notice)
        self._best_name = rolled_back.checkpoint.name
        self._latest_label = rolled_back.checkpoint.label
        return rolled_back

    def is_overdue(self, minutes: float) -> bool:
        """Whether `minutes` have passed since the last save. Zero minutes means never."""
        return 0 < minutes * 60 <= time.monotonic() - self._saved_at

    def save(
        self, request: SaveRequest, job: Job, spec: RunSpec, applied: Sequence[str]
    ) -> Snapshot:
        """Save the job's state, and return it. `applied` has the ids of commands it includes."""
        snapshot = job.snapshot()
        if self._latest_label.startswith(ROLLBACK_LABEL) and job.progress.step == self.saved_step:
            # No step has been taken since a rollback, so its label still describes the weights.
            request = replace(request, label=request.label or self._latest_label)
        try:
            saved = self._store.save(
                request, snapshot, job.progress, spec, best=self._best_name, applied=applied
            )
        except OSError as error:
            since = self.saved_step or 0
            raise GputuiError(
                f"cannot save a checkpoint at step {job.progress.step}: {error.strerror}. "
                f"Make room in {self._folder.path.parent} and resume: the run goes on from step "
                f"{since}, and the {job.progress.step - since} steps since are lost"
            ) from error
        if request.kind == "rejected":
            return snapshot  # the state to continue from is saved next, and that save prunes
        self._best_name, self._latest_label = saved.manifest.best, saved.label
        self.saved_step, self._saved_at = saved.step, time.monotonic()
        kept = self._store.prune(spec.config.checkpoint.keep)
        cleanup.remove_unused_data(self._folder, [checkpoint.manifest.spec for checkpoint in kept])
        return snapshot
