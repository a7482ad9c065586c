"""`rollback` and `accept`: an earlier checkpoint's weights and optimiser state, at this step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from gputui.engine.events import Command, Decision
from gputui.engine.jobs import CARRIED, ROLLED_BACK_TO, Progress, SaveRequest, Snapshot
from gputui.engine.runs import status
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL, Checkpoint, CheckpointStore
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Rollback

ACCEPTED_ANYWAY = "accepted anyway"
"""How the reason starts of the decision that `accept` makes."""


@dataclass(frozen=True)
class RollbackResult:
    checkpoint: Checkpoint
    """Both the latest and the best. After a rollback, the job scores it when it next adopts."""
    snapshot: Snapshot
    summary: str
    decision: Decision | None
    """For the journal, where a rejection was overruled."""


def roll_back(
    store: CheckpointStore, order: Rollback, tell: Callable[[str], None]
) -> RollbackResult:
    """For the holder of the run's lock, once all that has been done is saved."""
    latest, now = store.load("latest", tell)
    if order.id in latest.manifest.applied:  # by a worker that died before it could answer
        return RollbackResult(latest, now, "rolled back", None)
    target, then = store.load(order.checkpoint, tell)
    present, past = latest.manifest, target.manifest
    task = present.spec.task
    task.check_rollback(present.spec, past)
    blank = {name: np.zeros_like(a) for name, a in now.arrays.items() if name.startswith(CARRIED)}
    learned = {name: a for name, a in then.arrays.items() if not name.startswith(CARRIED)}

    if order.override:
        state, progress, decision = task.accept_round(order.override, present, past)
        summary = f"round {decision.round} {decision.reason}"
    else:
        # Only a checkpoint that has been the best comes with its own figures.
        own = {past.best: past.progress, present.best: present.progress}.get(target.name)
        progress = msgspec.structs.replace(present.progress, **_figures(own or Progress()))
        state, decision = now.state | {ROLLED_BACK_TO: target.step}, None
        summary = f"rolled back to the weights of step {target.step}"
    snapshot = Snapshot(learned | blank, state)
    request = SaveRequest("accepted", f"{ROLLBACK_LABEL}{target.step}", best=True)
    applied = [*present.applied, order.id]
    saved = store.save(request, snapshot, progress, present.spec, applied=applied)
    return RollbackResult(saved, snapshot, summary, decision)


def apply_without_job(folder: RunFolder, order: Rollback) -> Command:
    """Do it and journal it, for a holder of the lock that has no job."""
    notices: list[str] = []
    rolled_back = roll_back(folder.checkpoints, order, notices.append)
    progress = rolled_back.checkpoint.manifest.progress
    status.update(folder.heartbeat, lr=progress.lr, **_figures(progress))
    answer = Command(id=order.id, ok=True, step=progress.step, reason=rolled_back.summary)
    folder.append_to_journal(notices, *filter(None, [rolled_back.decision]), answer)
    return answer


def _figures(progress: Progress) -> dict[str, Any]:
    return {name: getattr(progress, name) for name in ("best_loss", "best_scores", "inertia")}
