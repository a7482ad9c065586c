"""The file and line of each training pair, and their file in the cache.

The file holds a line of JSON, with each file's name and first pair, then each line as uint32.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.io import sources
from gputui.engine.tasks.translation.data.sentences import Sentences


def dump(text: Sentences, kept: NDArray[np.intp]) -> Iterator[bytes]:
    """`kept` are the ascending indices of the pairs that are trained on."""
    names = sources.short_names([path for _, path in text.files])
    firsts = np.searchsorted(kept, [first for first, _ in text.files]).tolist()
    yield msgspec.json.encode((names, firsts)) + b"\n"
    yield np.asarray(text.lines)[kept].astype("<u4").tobytes()


def find(path: Path, pairs: NDArray[np.intp]) -> list[tuple[str, int]]:
    with path.open("rb") as file:
        head = file.readline()
    names, firsts = msgspec.json.decode(head, type=tuple[list[str], list[int]])
    lines = np.memmap(path, "<u4", "r", len(head))[pairs].tolist()
    files = (np.searchsorted(firsts, pairs, "right") - 1).tolist()
    return [(names[file], line) for file, line in zip(files, lines, strict=True)]
