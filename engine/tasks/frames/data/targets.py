"""Decides what labels of any shape are, and encodes them as a `Target` describes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.tasks.frames.data import labels
from gputui.engine.tasks.frames.data.raw import RawFrames
from gputui.engine.tasks.frames.data.stored import Target

_MAX_MASK_CLASSES = 200
"""Whole numbers with more values than this are more likely an image's pixels."""


def infer(raws: Sequence[RawFrames], section: FramesConfig) -> tuple[Target, str]:
    """Returns what the training labels are, with a notice if that was a guess."""
    first, kind = raws[0].labels, section.kind
    shape, width = first.shape, math.prod(first.shape)
    regression = Target("regression", shape if width > 1 else (1,), width)
    names = first.names or tuple(map(str, range(shape[-1])))
    if kind == "regression":
        return regression, ""
    if kind == "multilabel":
        return Target("multilabel", shape, shape[-1], names), ""
    if width == 1 or labels.is_text(raws[0]):
        return labels.infer_classes(raws, kind == "classes", section.ignore)

    one_hot = binary = True
    for rows in (rows for raw in raws for _, rows in labels.blocks(raw)):
        binary = rows.shape[1] == width and bool(((rows == 0) | (rows == 1)).all())
        one_hot = one_hot and binary and bool(_is_one_hot(rows.reshape(-1, shape[-1])).all())
        if not binary:
            break
    if one_hot or (kind == "classes" and len(shape) == 1 and (binary or first.names)):
        return Target("classes", shape[:-1], shape[-1], names, section.ignore), ""
    required = kind == "classes" or section.ignore is not None
    if binary and not required and len(shape) != 2 and shape[-1] > 1:
        notice = (
            "the labels are rows of 0 and 1, taken as multi-label; set frames.kind=regression if "
            "they are amounts"
        )
        return Target("multilabel", shape, shape[-1], names), notice
    if first.names or not (required or binary or first.values.dtype.kind in "iu"):
        return regression, ""
    if required or len(shape) > 1:
        target, _ = labels.infer_classes(raws, kind == "classes", section.ignore)
        if target.kind == "classes" and (required or target.outputs <= _MAX_MASK_CLASSES):
            notice = (
                f"the labels are taken as one of {target.outputs:,} classes at each position; "
                "set frames.kind=regression if they are amounts"
            )
            positions = shape[:-1] if shape[-1] == 1 else shape
            return replace(target, shape=positions), "" if required else notice
    return regression, (
        "the labels are whole numbers, taken as amounts; set frames.kind=classes if each is a class"
    )


def encode(raw: RawFrames, target: Target, ignore: int | None) -> Iterator[NDArray[Any]]:
    """Yields blocks of [frames, *target.shape] labels. `ignore` is frames.ignore."""
    description, width = raw.labels.description, math.prod(raw.labels.shape)
    positions, classifies = math.prod(target.shape), target.kind == "classes"
    if labels.is_text(raw) and (not classifies or width > 1):
        raise InputError(f"{description} holds text, which can only be one class in each row")
    one_hot = classifies and width == positions * target.outputs
    if width != positions and not one_hot:
        flat_classes = classifies and not target.shape
        expected = f"{target.outputs:,} classes" if flat_classes else f"{positions:,} targets"
        raise InputError(
            f"{description} has {width:,} labels in a row, and training has {expected}"
        )
    for start, rows in labels.blocks(raw):
        if one_hot:
            each = rows.reshape(len(rows), -1, target.outputs)
            rule = "classes in several columns need a single 1 among 0s"
            _require(raw, start, _is_one_hot(each), rule)
            rows = each.argmax(axis=-1)
        elif classifies:
            rows = labels.class_indices(raw, start, rows, target, ignore)
        elif target.kind == "multilabel":
            _require(raw, start, (rows >= 0) & (rows <= 1), "multi-label rows hold 0 and 1")
        yield rows.reshape(len(rows), *target.shape)


def _require(raw: RawFrames, start: int, valid: NDArray[np.bool_], rule: str) -> None:
    if not valid.all():
        row = start + int(valid.all(axis=1).argmin())
        raise InputError(f"{raw.describe_row(raw.labels, row)}: {rule}")


def _is_one_hot(rows: NDArray[Any]) -> NDArray[np.bool_]:
    single = ((rows == 1).sum(axis=-1) == 1) & (np.count_nonzero(rows, axis=-1) == 1)
    return np.asarray(single & (rows.shape[-1] > 1))
