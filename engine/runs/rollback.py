"""`rollback` and `accept`: an earlier checkpoint's weights and optimiser state, at this step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.events import Command, Decision
from gputui.engine.jobs import CARRIED, ROLLED_BACK_TO, Progress, Save, Snapshot
from gputui.engine.runs import status
from gputui.engine.runs.checkpoints import REWOUND, Checkpoint, Manifest, Store
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Overruling, Rollback

OVERRULED = "accepted anyway"
"""How the reason starts of the decision that `accept` makes."""


@dataclass(frozen=True)
class Rewound:
    checkpoint: Checkpoint
    """Both the latest and the best. After a rollback, the job scores it when it next adopts."""
    snapshot: Snapshot
    summary: str
    decision: Decision | None
    """For the journal, where a rejection was overruled."""


def rewind(store: Store, order: Rollback, tell: Callable[[str], None]) -> Rewound:
    """For the holder of the run's lock, once all that has been done is saved."""
    latest, now = store.load("latest", tell)
    if order.id in latest.manifest.applied:  # by a worker that died before it could answer
        return Rewound(latest, now, "rolled back", None)
    target, then = store.load(order.checkpoint, tell)
    present, past = latest.manifest, target.manifest
    if present.spec.task == "kmeans" and past.spec.data != present.spec.data:
        raise InputError(f"step {target.step} is from before the points changed: fork it instead")
    blank = {name: np.zeros_like(a) for name, a in now.arrays.items() if name.startswith(CARRIED)}
    learned = {name: a for name, a in then.arrays.items() if not name.startswith(CARRIED)}

    if order.overruling:
        state, progress, decision = _overrule(order.overruling, present, past)
        summary = f"round {decision.round} {decision.reason}"
    else:
        # Only a checkpoint that has been the best comes with its own figures.
        own = {past.best: past.progress, present.best: present.progress}.get(target.name)
        progress = msgspec.structs.replace(present.progress, **_figures(own or Progress()))
        state, decision = now.state | {ROLLED_BACK_TO: target.step}, None
        summary = f"rolled back to the weights of step {target.step}"
    snapshot = Snapshot(learned | blank, state)
    request = Save("accepted", f"{REWOUND}{target.step}", best=True)
    applied = [*present.applied, order.id]
    saved = store.save(request, snapshot, progress, present.spec, applied=applied)
    return Rewound(saved, snapshot, summary, decision)


def at_rest(folder: RunFolder, order: Rollback) -> Command:
    """Do it and journal it, for a holder of the lock that has no job."""
    notices: list[str] = []
    rewound = rewind(folder.checkpoints, order, notices.append)
    progress = rewound.checkpoint.manifest.progress
    status.amend(folder.heartbeat, lr=progress.lr, **_figures(progress))
    answer = Command(id=order.id, ok=True, step=progress.step, reason=rewound.summary)
    folder.tell(notices, *filter(None, [rewound.decision]), answer)
    return answer


def _figures(progress: Progress) -> dict[str, Any]:
    return {name: getattr(progress, name) for name in ("best_loss", "best_scores", "inertia")}


def _overrule(
    overruling: Overruling, present: Manifest, past: Manifest
) -> tuple[dict[str, Any], Progress, Decision]:
    """Training's state with the rejected round as its best. Its scores are in the decision."""
    rejected, rate = overruling.decision, present.progress.lr
    scores = {name: score for name, score in rejected.scores.items() if score is not None}
    gate = present.state["gate"] | {
        "best_loss": rejected.valid_loss,
        "best_scores": scores,
        "best_round": rejected.round,
        "strikes": 0,
        "converged": False,
    }
    if undone := overruling.halved and gate["factor"] < 1:
        gate["factor"] *= 2
        if rate is not None and rate > present.spec.config.optimizer.min_lr:
            rate *= 2
    # With the key that they were scored under, they are scored again if validation has changed.
    state = present.state | {
        "gate": gate,
        "validation_key": past.state["validation_key"],
        ROLLED_BACK_TO: None,
    }
    progress = msgspec.structs.replace(
        present.progress, lr=rate, best_loss=rejected.valid_loss, best_scores=dict(rejected.scores)
    )
    decision = msgspec.structs.replace(
        rejected,
        step=progress.step,
        accepted=True,
        best_loss=rejected.valid_loss,
        best_score=scores.get(rejected.metric),
        lr=rate,
        reason=f"{OVERRULED}: new best" + ", halving undone" * undone,
    )
    return state, progress, decision
