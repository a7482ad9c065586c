"""Turns `frames.class_weight` into a weight for each class."""

import math
import re

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io.sampling import sample
from gputui.engine.tasks.frames.data.labels import canonical_name
from gputui.engine.tasks.frames.data.mapped import Labels, MappedFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, Target
from gputui.engine.text import excerpt, listing

_MAX_COUNTED_LABELS = 10**6
_ITEM = re.compile(r"""\s*["']?(.+?)["']?\s*[:=]\s*(\d*\.?\d+\.?(?:e[-+]?\d+)?)\s*""")


def resolve(setting: str, schema: FrameSchema, train: MappedFrames) -> dict[str, tuple[float, ...]]:
    """Returns the classes' weights for each target of classes, or nothing if there are none."""
    if not setting:
        return {}
    targets = {name: each for name, each in schema.targets.items() if each.kind == "classes"}
    if not targets:
        raise InputError(f"frames.class_weight is for classes, and the labels are {schema.kind}")
    if setting != "balanced":
        return {name: _given(setting, target) for name, target in targets.items()}
    weights = {}
    for name, target in targets.items():
        labels = sample_labels(train, target, name).astype(np.int64)
        counts = np.bincount(labels[labels != target.ignored], minlength=target.outputs)
        balanced = counts.sum() / np.maximum(np.count_nonzero(counts) * counts, 1)
        weights[name] = tuple(np.where(counts, balanced, 1.0).tolist())
    return weights


def sample_labels(frames: MappedFrames, target: Target, name: str) -> Labels:
    """Returns each label that is trained on, or those of a sample of very many frames."""
    last_only = frames.record.last_only
    limit = max(_MAX_COUNTED_LABELS // math.prod(target.shape), 1)
    chosen = sample(len(frames.lengths) if last_only else len(frames), limit)
    return frames.labels(frames.starts[chosen] if last_only else chosen, name)


def _given(setting: str, target: Target) -> tuple[float, ...]:
    weights = dict.fromkeys(target.classes, 1.0)
    for item in setting.strip("{} ").split(","):
        if not (match := _ITEM.fullmatch(item)) or float(match[2]) > 1e12:
            raise InputError(
                "frames.class_weight must be balanced, or classes with their weights, such as "
                f"cat:1,dog:2.5, and not '{excerpt(item)}'"
            )
        if (name := canonical_name(match[1])) not in weights:
            raise InputError(
                f"frames.class_weight names '{excerpt(name)}', and the classes are "
                f"{listing([excerpt(each) for each in target.classes])}"
            )
        weights[name] = float(match[2])
    return tuple(weights.values())
