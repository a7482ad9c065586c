"""Which rows of the user's files a batch of frames held."""

from itertools import groupby
from pathlib import Path

import numpy as np

from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.frames.data.mapped import Labels
from gputui.engine.tasks.frames.data.raw import locate, starts_of

_SHOWN_LABELS = 8


def excerpts(
    frames: FrameSet, config: FramesRunConfig, folder: Path, epoch: int, position: int, rows: range
) -> ExcerptsAndNotices:
    opened, files, found = frames.open(folder), frames.train.files, []
    firsts = starts_of(np.array([count for _, count in files]))
    members = opened.plan(config, epoch).members(position)[rows.start : rows.stop]
    for row, own in zip(rows, members, strict=False):
        if len(own):
            file, places = locate(firsts, opened.train.rows(own[[0, -1]]))
            first, last = (places + 1).tolist()
            labels = _labels(opened.train.labels(own), frames.classes)
            found.append(Excerpt(row=row, file=files[file[0]][0], rows=(first, last), text=labels))
    regrouped = (
        "rows are counted after each sequence's were put together, not as the table has them"
    )
    return found, [regrouped] * frames.train.regrouped


def _labels(labels: Labels, classes: tuple[str, ...]) -> str:
    """A label that repeats is told once."""
    if labels.ndim == 1:
        told = [classes[label] if classes else str(label) for label in labels.tolist()]
    else:
        told = [" ".join(f"{x:.4g}" for x in row[:_SHOWN_LABELS]) for row in labels.tolist()]
    told = [label for label, _ in groupby(told)]
    more = ", …" * (len(told) > _SHOWN_LABELS)
    return f"label{'s' * (len(told) > 1)} {', '.join(told[:_SHOWN_LABELS])}{more}"
