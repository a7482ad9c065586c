"""Finds the rows of the user's files that a batch of frames held."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.excerpts import Excerpt, ExcerptsAndNotices
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.frames.data.mapped import Labels
from gputui.engine.tasks.frames.data.stored import Target

_SHOWN_LABELS = 8


def excerpts(
    frames: FrameSet, config: FramesRunConfig, folder: Path, epoch: int, position: int, rows: range
) -> ExcerptsAndNotices:
    """Returns the file, the row numbers and the labels behind some rows of a batch."""
    splits, (name, target) = frames.open(folder), next(iter(frames.schema.targets.items()))
    members = splits.plan(config, epoch).members(position)[rows.start : rows.stop]
    filled = [(row, each) for row, each in zip(rows, members, strict=False) if len(each)]
    ends = [end for _, each in filled for end in splits.train.rows(each[[0, -1]]).tolist()]
    places, result = frames.train.locate(ends, folder), []
    for (row, each), (file, first), (_, last) in zip(
        filled, places[::2], places[1::2], strict=True
    ):
        text = "" if frames.schema.autoencoder else _list_labels(splits.train.labels(each), target)
        text = f"{name}: {text}" if name else text
        result.append(Excerpt(row=row, file=file, rows=(first, last) if first else None, text=text))
    regrouped = (
        "rows are counted after each sequence's were put together, not as the table has them"
    )
    return result, [regrouped] if frames.train.regrouped else []


def format_label(label: NDArray[Any], target: Target) -> str:
    """Describes one frame's label: its class, the classes that it has, or its first numbers."""
    if target.kind == "classes":
        found = np.unique(label).tolist()
        words = ["(ignored)" if each == target.ignored else target.classes[each] for each in found]
    else:
        words = [f"{x:.4g}" for x in label.flat[: _SHOWN_LABELS + 1]]
    return " ".join(words[:_SHOWN_LABELS]) + " …" * (len(words) > _SHOWN_LABELS)


def _list_labels(labels: Labels, target: Target) -> str:
    """Lists the labels, giving each run of equal ones once."""
    names = [name for name, _ in groupby(format_label(label, target) for label in labels)]
    noun = "labels" if len(names) > 1 else "label"
    more = ", …" if len(names) > _SHOWN_LABELS else ""
    return f"{noun} {', '.join(names[:_SHOWN_LABELS])}{more}"
