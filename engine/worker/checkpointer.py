"""The worker's side of checkpoints: finding where to go on from, saving, and clearing up."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gputui.engine.errors import GputuiError
from gputui.engine.jobs import Job, RunSpec, Save, Snapshot
from gputui.engine.runs import cleanup
from gputui.engine.runs.checkpoints import REWOUND, Checkpoint, Damaged
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Rollback
from gputui.engine.runs.rollback import Rewound, rewind


@dataclass
class Recovered:
    checkpoint: Checkpoint | None = None
    latest: Snapshot | None = None
    best: Snapshot | None = None
    notices: list[str] = field(default_factory=list)


class Checkpointer:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._store = folder.checkpoints
        self._best: str | None = None
        self._saved_at = time.monotonic()
        self._label = ""
        """Of the newest checkpoint."""
        self.saved_step: int | None = None

    def recover(self) -> Recovered:
        """The newest whole checkpoint, and the best that it refers to."""
        found = Recovered()
        for path in self._store.paths():
            try:
                checkpoint = self._store.open(path)
                if checkpoint.manifest.kind == "rejected":
                    continue
                if found.checkpoint is None:
                    found.latest, found.checkpoint = checkpoint.load(), checkpoint
                    self._best, self.saved_step = checkpoint.manifest.best, checkpoint.step
                    self._label = checkpoint.label
                if checkpoint.name == self._best:
                    found.best = (
                        found.latest if checkpoint is found.checkpoint else checkpoint.load()
                    )
                    break
            except Damaged as error:
                self._store.set_aside(path)
                found.notices.append(f"{error}, and is set aside")
        return found

    def rewind(self, order: Rollback, tell: Callable[[str], None]) -> Rewound:
        rewound = rewind(self._store, order, tell)
        self._best, self._label = rewound.checkpoint.name, rewound.checkpoint.label
        return rewound

    def overdue(self, minutes: float) -> bool:
        return 0 < minutes * 60 <= time.monotonic() - self._saved_at

    def save(self, request: Save, job: Job, spec: RunSpec, applied: Sequence[str]) -> Snapshot:
        snapshot = job.snapshot()
        if self._label.startswith(REWOUND) and job.progress.step == self.saved_step:
            request = replace(request, label=request.label or self._label)  # still those weights
        try:
            saved = self._store.save(
                request, snapshot, job.progress, spec, best=self._best, applied=applied
            )
        except OSError as error:
            since = self.saved_step or 0
            raise GputuiError(
                f"cannot save a checkpoint at step {job.progress.step}: {error.strerror}. "
                f"Make room in {self._folder.path.parent} and resume: the run goes on from step "
                f"{since}, and the {job.progress.step - since} steps since are lost"
            ) from error
        if request.kind == "rejected":
            return snapshot  # the state to go on from is saved next, and clears up
        self._best, self.saved_step, self._label = saved.manifest.best, saved.step, saved.label
        self._saved_at = time.monotonic()
        self._folder.trim_log()
        kept = self._store.prune(spec.config.checkpoint.keep)
        cleanup.drop_data(self._folder, [checkpoint.manifest.spec for checkpoint in kept])
        return snapshot
