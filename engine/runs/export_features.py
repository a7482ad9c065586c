"""Writes the features that `gputui embed` computes, without holding them all in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.runs.export_files import atomic_file


def write_features(
    target: Path, shape: tuple[int, int], batches: Iterable[tuple[Iterable[int], NDArray[Any]]]
) -> None:
    """Write an .npy file from batches of row indices and their rows, which come in any order."""
    with atomic_file(target) as temp, temp.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for indices, rows in batches:
            for index, row in zip(indices, rows.astype("<f4"), strict=True):
                file.seek(start + int(index) * row.nbytes)
                file.write(row.tobytes())
