"""Loads the weights that a query asks for: one checkpoint's, or the mean of several."""

import re
from collections.abc import Callable

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.runs.checkpoints import ROLLBACK_LABEL, Checkpoint, CheckpointStore


def load(
    store: CheckpointStore, selector: str, on_notice: Callable[[str], None]
) -> tuple[Checkpoint, Arrays]:
    """Return the newest of the selected checkpoints, and its arrays with the weights averaged.

    `selector` is one checkpoint, several between commas, or `last:N`.
    """
    names = [name.strip() for name in selector.split(",")]
    if last := re.fullmatch(r"last:(\d{1,9})", selector):
        names = _last_names(store, int(last[1]))
    loaded = [store.load(name, on_notice) for name in names]
    newest, snapshot = max(loaded, key=lambda pair: pair[0].name)
    if selector == "best" and not newest.step and (step := store.resumable()[0].step):
        on_notice(
            f"no round has beaten step 0, so its weights are used; --from latest takes step {step}"
        )
    if len(loaded) == 1:
        return newest, snapshot.arrays
    newest.manifest.spec.task.require("average")
    on_notice(
        "averaging the weights of steps "
        + ", ".join(str(checkpoint.step) for checkpoint, _ in loaded)
    )
    means = {
        name: np.mean([other.arrays[name] for _, other in loaded], 0, np.float64).astype(
            array.dtype
        )
        for name, array in snapshot.arrays.items()
        if name.startswith(WEIGHTS)
    }
    return newest, snapshot.arrays | means


def _last_names(store: CheckpointStore, count: int) -> list[str]:
    """Name the newest checkpoints, one for each step. Rollbacks only repeat older weights."""
    by_step: dict[int, str] = {}
    resumable = store.resumable()
    skipped = {0} | {
        checkpoint.step for checkpoint in resumable if checkpoint.label == "rolled-back"
    }
    for checkpoint in resumable:
        if checkpoint.step not in skipped and not checkpoint.label.startswith(ROLLBACK_LABEL):
            by_step.setdefault(checkpoint.step, checkpoint.name)
    # Older checkpoints are only the ends of epochs 1, 2, 4 and so on, which are far apart.
    available = (
        min(len(by_step), resumable[0].manifest.spec.config.checkpoint.keep) if resumable else 0
    )
    if not 1 <= count <= available:
        raise InputError(
            f"cannot average the last {count} checkpoints: the run keeps {available}, "
            "and checkpoint.keep sets how many"
        )
    return list(by_step.values())[:count][::-1]
