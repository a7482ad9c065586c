"""Infers the schema of the training files, and checks that other files agree with it."""

import math
from collections.abc import Sequence

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.tasks.frames.data import targets
from gputui.engine.tasks.frames.data.raw import RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, Input, Target
from gputui.engine.text import excerpt, listing

MAX_FRAME_SIZE = 2**28
"""The limit on the numbers in one frame."""

_EXACT_IN_FLOAT32 = 2**24


def check_keys(first: RawFrames, section: FramesConfig) -> None:
    """Refuses the keys that are for another form of data than the training files have."""
    form = "a table" if first.table else "images" if first.row_names else "arrays"
    for key, forms in {
        "target": ("a table", "arrays"),
        "inputs": ("arrays",),
        "sequence": ("a table",),
        "weight": ("a table",),
        "text": ("a table",),
        "image_size": ("images",),
        "image_channels": ("images",),
    }.items():
        if getattr(section, key) != getattr(FramesConfig(), key) and form not in forms:
            use = " or ".join(forms).replace("table", "table's columns")
            raise InputError(f"frames.{key} is for {use}, and {first.path} has {form}")


def infer_targets(
    raws: Sequence[RawFrames], section: FramesConfig, notices: list[str]
) -> dict[str, Target]:
    """Infers what the labels are, and adds `notices` of guesses. An autoencoder has none."""
    first, inferred = raws[0], {}
    if first.unlabelled and section.kind not in ("auto", "regression"):
        raise InputError(f"frames.kind={section.kind} needs labels, and {first.path} has none")
    if first.unlabelled and not section.autoencoder:
        text = "there are no labels, so the model learns to give back its input (an autoencoder)"
        notices.append(file_notice(first.path, text))
    for name in first.targets:
        inferred[name], notice = targets.infer([raw.for_target(name) for raw in raws], section)
        if notice:
            notices.append(file_notice(first.path, f"{name}: {notice}" if name else notice))
    if section.ignore is not None and all(each.kind != "classes" for each in inferred.values()):
        raise InputError(
            f"frames.ignore is for classes, and the labels of {first.path} were not taken as "
            "those: see frames.kind"
        )
    return inferred


def build(
    raws: Sequence[RawFrames],
    section: FramesConfig,
    all_targets: dict[str, Target],
    encoding: FeatureEncoding | None,
    keep_integers: bool,
) -> FrameSchema:
    """Completes the schema, once a table's features are encoded."""
    first, buffer = raws[0], section.buffer
    if buffer == "auto":
        buffer = "shuffled" if first.lengths is None else "sequences"
    shape = first.features.shape
    if first.unlabelled and first.named_inputs:
        raise InputError(
            f"an autoencoder has one input: name that of {first.path} in frames.inputs"
        )
    all_targets = all_targets or {"": Target("regression", shape, math.prod(shape))}
    target = next(iter(all_targets.values()))
    return FrameSchema(
        kind=target.kind,
        buffer=buffer,
        shape=shape,
        outputs=target.outputs,
        classes=target.classes,
        columns=first.features.names,
        target_columns=() if first.unlabelled else first.labels.names,
        encoding=encoding,
        all_inputs={
            name: Input(array.shape, "int64")
            if keep_integers and _needs_integers(raws, name)
            else Input(array.shape)
            for name, array in first.inputs.items()
        },
        all_targets=all_targets,
        autoencoder=first.unlabelled,
        images=bool(first.row_names),
    )


def check_names(raw: RawFrames, first: RawFrames, schema: FrameSchema | None) -> None:
    """Refuses a file without the inputs, targets and weights of the run, or of the first file."""
    labelled = not schema.autoencoder if schema else not first.unlabelled
    if labelled and raw.unlabelled:
        where = "class folders" if raw.row_names else "labels"
        raise InputError(f"{raw.path} has no {where}, and the run's data has labels")
    for what, found, expected in (
        ("inputs", raw.inputs, (schema or first).inputs),
        ("targets", raw.targets, (schema or first).targets if labelled else ()),
        ("sample weights", raw.weights, first.weights),
    ):
        if set(found) != set(expected):
            has, needs = (
                listing([excerpt(name) or "one array" for name in each]) or "none"
                for each in (found, expected)
            )
            raise InputError(f"{raw.path} has other {what} ({has}) than the earlier data ({needs})")


def check_matches(raw: RawFrames, first: RawFrames, schema: FrameSchema) -> None:
    """Refuses frames of another shape than the run's, or that cannot be joined to the first."""
    if schema.buffer == "sequences" and raw.lengths is None:
        raise InputError(
            f"{raw.path} has no sequences, which frames.buffer=sequences needs: add an array of "
            "lengths, shape the features as [sequences, time, features], or set frames.sequence"
        )
    noun = "row" if raw.lengths is None else "frame"
    for name, array in raw.inputs.items():
        expected = schema.inputs[name]
        if array.shape != expected.shape:
            raise InputError(
                f"a {noun} of {array.description} has the shape {array.shape}, and the run's "
                f"{noun}s have {expected.shape}"
            )
        if math.prod(array.shape) > MAX_FRAME_SIZE:
            raise InputError(
                f"a {noun} of {raw.path} has over {MAX_FRAME_SIZE:,} numbers, the limit"
            )
        if expected.dtype == "int64" and array.values.dtype.kind not in "iu":
            raise InputError(f"{array.description} must hold integers, as the run's data does")
    if raw.features.names != first.features.names and raw.features.names and first.features.names:
        raise InputError(f"{raw.path} and {first.path} cannot be joined: their columns differ")
    if (raw.lengths is None) != (first.lengths is None):
        raise InputError(f"{raw.path} and {first.path} cannot be joined: only one has sequences")
    if (raw.labels.layout == "sequences") != (first.labels.layout == "sequences"):
        raise InputError(
            f"{raw.path} and {first.path} cannot be joined: only one has a label for each frame"
        )
    if bool(raw.row_names) != bool(first.row_names):
        raise InputError(f"{raw.path} and {first.path} cannot be joined: only one has image files")


def _needs_integers(raws: Sequence[RawFrames], name: str) -> bool:
    """Named integers stay so, as under `fit`. A single input does if float32 would round it."""
    arrays = [raw.inputs[name] for raw in raws]
    dtypes = [array.values.dtype for array in arrays if not array.convert]
    if len(dtypes) < len(arrays) or any(d.kind not in "iu" or d == np.uint8 for d in dtypes):
        return False
    return bool(name) or any(
        max(int(each.values.max()), -int(each.values.min())) > _EXACT_IN_FLOAT32 for each in arrays
    )
