"""`rollback`: an earlier checkpoint's weights and optimiser state, at the present step."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.jobs import CARRIED, ROLLED_BACK_TO, Progress, Save, Snapshot
from gputui.engine.runs.checkpoints import REWOUND, Checkpoint, Store


@dataclass(frozen=True)
class Rewound:
    checkpoint: Checkpoint
    """Both the latest and the best. The job scores it when it next adopts a setup."""
    snapshot: Snapshot
    summary: str


def rewind(store: Store, wanted: str, tell: Callable[[str], None]) -> Rewound:
    """For the holder of the run's lock, once all that has been done is saved."""
    latest, now = store.load("latest", tell)
    target, then = store.load(wanted, tell)
    present, past = latest.manifest, target.manifest
    if present.setup.task == "kmeans" and past.setup.data != present.setup.data:
        raise InputError(f"step {target.step} is from before the points changed: fork it instead")
    blank = {name: np.zeros_like(a) for name, a in now.arrays.items() if name.startswith(CARRIED)}
    learned = {name: a for name, a in then.arrays.items() if not name.startswith(CARRIED)}
    snapshot = Snapshot(learned | blank, now.state | {ROLLED_BACK_TO: target.step})

    # Only a checkpoint that has been the best comes with its own figures.
    known = {target.manifest.best: past.progress, present.best: present.progress}
    own = known.get(target.name, Progress())
    progress = msgspec.structs.replace(
        present.progress, best_loss=own.best_loss, best_scores=own.best_scores, inertia=own.inertia
    )
    request = Save("accepted", f"{REWOUND}{target.step}", best=True)
    saved = store.save(request, snapshot, progress, present.setup, applied=present.applied)
    return Rewound(saved, snapshot, f"rolled back to the weights of step {target.step}")
