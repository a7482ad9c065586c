"""A fork's copy of its parent's curves, up to the step at which it was forked.

The copy is a short journal of its own. So it outlives the parent, and the fork's journal holds only
what the fork did.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.events import Event, Logged, Started, Step
from gputui.engine.files import write_atomically
from gputui.engine.runs.checkpoints import FORMAT
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.history import History
from gputui.engine.runs.journal import JournalChunk

_MAX_POINTS = 2000
"""A longer curve is thinned to this many points, which is more than a terminal can show."""
_FORK_NOTICE = re.compile(r"forked from (.+) at step (\d+)")


def encode(parent: RunFolder, step: int) -> bytes:
    """Return the content of the file for a fork of `parent` at `step`."""
    history = _up_to(parent, step)
    events: list[Event] = [*_steps(history), *history.decisions]
    for name, series in history.metrics.items():
        events += [
            Logged(step=series.steps[group[-1]], metrics={name: series.values[group[-1]]})
            for group in _groups(series.steps)
        ]
    return msgspec.json.Encoder().encode_lines(events)


def load(folder: RunFolder) -> History | None:
    """Return the history that leads up to a fork, or None if the run is no fork."""
    if folder.parent_journal.exists():
        return _read(folder.parent_journal, History())
    origin = _origin(folder)
    return _up_to(*origin) if origin else None


def copy_to_forks(parent: RunFolder) -> None:
    """Give a copy to each fork that would otherwise look for `parent` under its present name."""
    for fork in RunFolder.all():
        origin = None if fork.parent_journal.exists() else _origin(fork)
        if origin and origin[0].path.resolve() == parent.path.resolve():
            write_atomically(fork.parent_journal, encode(*origin))


def _origin(fork: RunFolder) -> tuple[RunFolder, int] | None:
    """Find a fork's parent and step. A fork from before these copies has only a notice of them."""
    with contextlib.suppress(InputError):
        for found in filter(None, map(_FORK_NOTICE.fullmatch, fork.first_notices())):
            parent = RunFolder(fork.path.with_name(Path(found[1]).name or fork.name))
            if parent.status().created < fork.status().created:  # and no later run of that name
                return parent, int(found[2])
    return None


def _up_to(folder: RunFolder, step: int) -> History:
    history = _read(folder.journal, load(folder) or History())
    history.add(Started(format=FORMAT, step=step, rewind=True))
    return history


def _read(path: Path, history: History) -> History:
    chunk = None
    while not (chunk and chunk.last):
        chunk = JournalChunk.at(path, chunk.end if chunk else 0)
        history.add_chunk(chunk, old=True)
    return history


def _steps(history: History) -> Iterator[Step]:
    inertias = dict(zip(history.inertias.steps, history.inertias.values, strict=True))
    for group in _groups(history.steps):
        last, rows = group[-1], slice(group.start, group.stop)
        yield Step(
            step=history.steps[last],
            loss=float(np.mean(history.losses[rows])),
            worst_loss=float(np.fmax.reduce(history.worst_losses[rows])),
            lr=history.lrs[last],
            rate=history.rates[last],
            tokens=int(history.tokens[last]),
            seconds=history.seconds[last],
            inertia=inertias.get(history.steps[last]),
            towers=[],
        )


def _groups(points: Sequence[int]) -> list[range]:
    """Split the indices of `points` into at most `_MAX_POINTS` groups."""
    indices, size = range(len(points)), math.ceil(len(points) / _MAX_POINTS) or 1
    return [indices[start : start + size] for start in indices[::size]]
