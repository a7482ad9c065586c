"""The latest embeddings and their labels, as the files that TensorBoard's projector loads."""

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

_MOST_ROWS = 10_000
_MOST_VALUES = 2**21
_TIME_SHARE = 0.01
_SPELLED = {"\t": r"\t", "\n": r"\n", "\r": r"\r", " ": "␣"}

Embeddings = Mapping[str, tuple[NDArray[Any], Sequence[str]]]
"""By name: a matrix, and the token of each row."""


class Projector:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: Embeddings = {}
        self._due = 0.0

    def show(self, embeddings: Embeddings) -> None:
        """Write these now, or hold them for `flush` if writing has had its share of the time."""
        held = {}
        for name, (matrix, tokens) in embeddings.items():
            if matrix.ndim == 2 and matrix.size and len(tokens):
                # A vocabulary has its commonest tokens first.
                fitting = max(_MOST_VALUES // matrix.shape[1], 1)
                rows = min(len(matrix), len(tokens), _MOST_ROWS, fitting)
                held[name] = np.nan_to_num(matrix[:rows].astype(np.float64)), tokens[:rows]
        self._held = held
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        embeddings, self._held = self._held, {}
        if not embeddings:
            return
        began = time.monotonic()
        config = projector_config_pb2.ProjectorConfig()
        for number, (name, (matrix, tokens)) in enumerate(sorted(embeddings.items())):
            entry = config.embeddings.add(
                tensor_name=printable(name),
                tensor_shape=matrix.shape,
                tensor_path=f"embedding{number}.tsv",
                metadata_path=f"embedding{number}-labels.tsv",
            )
            # As text: the projector takes a file for binary only if it fails to decode as UTF-8.
            line = "\t".join(["%.7g"] * matrix.shape[1]) + "\n"
            self._write(entry.tensor_path, "".join(line % tuple(row.tolist()) for row in matrix))
            self._write(entry.metadata_path, "".join(f"{_label(token)}\n" for token in tokens))
        self._write("projector_config.pbtxt", str(config))
        self._due = began + (time.monotonic() - began) / _TIME_SHARE

    def _write(self, name: str, text: str) -> None:
        write_atomically(self._folder / name, text.encode(), durable=False)


def _label(token: str) -> str:
    """The projector splits at tabs and skips blank lines, which would shift every later label."""

    def spell(blank: re.Match[str]) -> str:
        return _SPELLED.get(blank[0], f"\\u{ord(blank[0]):04x}")

    return re.sub(r"[\s\ufeff]", spell, printable(token, keep="\t\n\r")) or "∅"
