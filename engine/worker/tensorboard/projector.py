"""Writes the latest embeddings and their labels as the files that TensorBoard's projector loads."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.plugins.projector import projector_config_pb2

from gputui.engine.files import write_atomically
from gputui.engine.text import printable

_MAX_ROWS = 10_000
_MAX_VALUES = 2**21
_MAX_TIME_SHARE = 0.01
"""The largest share of the run's time that writing these files may take."""
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r", " ": "␣"}

Embeddings = Mapping[str, tuple[NDArray[Any], Sequence[str]]]
"""Maps an embedding's name to its matrix and the label of each row."""


class Projector:
    """Rewrites the projector's files as the embeddings change, but not too often."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending: Embeddings = {}
        self._next_write = 0.0

    def update(self, embeddings: Embeddings) -> None:
        """Write the embeddings now, or keep them for `flush` if the last write was too recent."""
        pending = {}
        for name, (matrix, tokens) in embeddings.items():
            if matrix.ndim == 2 and matrix.size and len(tokens):
                # Keep the first rows, since a vocabulary has its commonest tokens first.
                rows_that_fit = max(_MAX_VALUES // matrix.shape[1], 1)
                rows = min(len(matrix), len(tokens), _MAX_ROWS, rows_that_fit)
                pending[name] = np.nan_to_num(matrix[:rows].astype(np.float64)), tokens[:rows]
        self._pending = pending
        if time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        embeddings, self._pending = self._pending, {}
        if not embeddings:
            return
        start = time.monotonic()
        config = projector_config_pb2.ProjectorConfig()
        for number, (name, (matrix, tokens)) in enumerate(sorted(embeddings.items())):
            entry = config.embeddings.add(
                tensor_name=printable(name),
                tensor_shape=matrix.shape,
                tensor_path=f"embedding{number}.tsv",
                metadata_path=f"embedding{number}-labels.tsv",
            )
            # Write text, since the projector would misread binary that happens to be valid UTF-8.
            line = "\t".join(["%.7g"] * matrix.shape[1]) + "\n"
            self._write(entry.tensor_path, "".join(line % tuple(row.tolist()) for row in matrix))
            self._write(entry.metadata_path, "".join(f"{_label(token)}\n" for token in tokens))
        self._write("projector_config.pbtxt", str(config))
        self._next_write = start + (time.monotonic() - start) / _MAX_TIME_SHARE

    def _write(self, name: str, text: str) -> None:
        write_atomically(self._folder / name, text.encode(), durable=False)


def _label(token: str) -> str:
    """Make whitespace visible, because the projector splits at tabs and skips blank lines."""

    def escape(match: re.Match[str]) -> str:
        return _ESCAPES.get(match[0], f"\\u{ord(match[0]):04x}")

    return re.sub(r"[\s\ufeff]", escape, printable(token, keep="\t\n\r")) or "∅"
