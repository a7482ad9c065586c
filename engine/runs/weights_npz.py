"""Exports a checkpoint's weights as an .npz file."""

from pathlib import Path
from typing import Any

import numpy as np

from gputui.engine.jobs import WEIGHTS, Snapshot
from gputui.engine.runs.export_files import atomic_file


def write_weights(snapshot: Snapshot, target: Path) -> None:
    """The model's weights by name, as .npz."""
    named: dict[str, Any] = {
        name.removeprefix(WEIGHTS): array
        for name, array in sorted(snapshot.arrays.items())
        if name.startswith(WEIGHTS)
    }
    with atomic_file(target) as part, part.open("wb") as file:
        np.savez(file, **named)
