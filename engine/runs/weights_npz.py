"""Exports a checkpoint's weights as an .npz file."""

from pathlib import Path
from typing import Any

import numpy as np

from gputui.engine.jobs import WEIGHTS, Snapshot
from gputui.engine.runs.export_files import atomic_file


def write_weights(snapshot: Snapshot, target: Path) -> None:
    """Write each of the model's weights under its own name."""
    weights: dict[str, Any] = {
        name.removeprefix(WEIGHTS): array
        for name, array in sorted(snapshot.arrays.items())
        if name.startswith(WEIGHTS)
    }
    with atomic_file(target) as temp, temp.open("wb") as file:
        np.savez(file, **weights)
