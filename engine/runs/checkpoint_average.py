"""Reading the weights that a query asks for: one checkpoint's, or the mean of several."""

import re
from collections.abc import Callable

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL, Checkpoint, CheckpointStore


def load(
    store: CheckpointStore, wanted: str, tell: Callable[[str], None]
) -> tuple[Checkpoint, Arrays]:
    """`wanted` is a checkpoint, several with commas between, or `last:N`. Returns the newest."""
    names = [name.strip() for name in wanted.split(",")]
    if last := re.fullmatch(r"last:(\d{1,9})", wanted):
        names = _last(store, int(last[1]))
    loaded = [store.load(name, tell) for name in names]
    newest, snapshot = max(loaded, key=lambda pair: pair[0].name)
    if wanted == "best" and not newest.step and (step := store.resumable()[0].step):
        tell(
            f"no round has beaten step 0, so its weights are used; --from latest takes step {step}"
        )
    if len(loaded) == 1:
        return newest, snapshot.arrays
    newest.manifest.spec.task.require("average")
    tell("averaging the weights of steps " + ", ".join(str(found.step) for found, _ in loaded))
    means = {
        name: np.mean([own.arrays[name] for _, own in loaded], 0, np.float64).astype(array.dtype)
        for name, array in snapshot.arrays.items()
        if name.startswith(WEIGHTS)
    }
    return newest, snapshot.arrays | means


def _last(store: CheckpointStore, count: int) -> list[str]:
    """The newest, one a step. Those made by rolling back only repeat older weights."""
    by_step: dict[int, str] = {}
    kept = store.resumable()
    skipped = {0} | {found.step for found in kept if found.label == "rolled-back"}
    for found in kept:
        if found.step not in skipped and not found.label.startswith(ROLLBACK_LABEL):
            by_step.setdefault(found.step, found.name)
    # Beyond those lie only the far-off ends of epochs 1, 2, 4 and so on.
    recent = min(len(by_step), kept[0].manifest.spec.config.checkpoint.keep) if kept else 0
    if not 1 <= count <= recent:
        raise InputError(
            f"cannot average the last {count} checkpoints: the run keeps {recent}, "
            "and checkpoint.keep sets how many"
        )
    return list(by_step.values())[:count][::-1]
