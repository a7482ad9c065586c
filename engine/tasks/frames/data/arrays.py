"""Reads frames from NumPy files: an .npz, a folder of .npy files, or a pair of .npy files."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.sampling import Indices
from gputui.engine.io.source_file import Source
from gputui.engine.io.tables import arrays
from gputui.engine.tasks.frames.data.array_names import ArrayRoles
from gputui.engine.tasks.frames.data.inputs import FramesInput
from gputui.engine.tasks.frames.data.raw import ArrayLayout, RawArray, RawFrames
from gputui.engine.text import excerpt, printable

IsPadded = Callable[[tuple[int, ...]], bool]
"""Tells whether features of this shape, given no lengths, hold a sequence in each row."""


def read(
    source: FramesInput, roles: ArrayRoles, is_padded: IsPadded, on_copy: Callable[[], None]
) -> RawFrames:
    """Maps the arrays. Those of an .npz are unpacked into files that last while they are mapped."""
    path, files = source.path, source.npy

    @functools.cache
    def load(name: str) -> RawArray:
        if files:
            return map_array(str(files[name]), files[name])
        return unpack(path, name, on_copy)

    inputs, targets, weights = (
        {printable(name): load(array) for name, array in each.items()}
        for each in (roles.inputs, roles.targets, roles.weights)
    )
    for group, kinds, rule in (
        (inputs, "fiub", "features must be plain real numbers"),
        (targets, "fiubUS", "labels must be real numbers or text"),
        (weights, "fiub", "weights must be plain real numbers"),
    ):
        for array in group.values():
            check_type(array, kinds, rule)
    length_array = load(roles.lengths) if roles.lengths else None
    lengths = _lay_out(inputs, [targets, weights], length_array, is_padded)
    features, mappable = next(iter(inputs.values())), None
    values = features.values
    is_plain = values.flags.c_contiguous and values.flags.aligned
    if files and "" in inputs and is_plain and isinstance(values, np.memmap):
        mappable = (files[roles.inputs[""]], values.offset)
    return RawFrames(
        path,
        features,
        next(iter(targets.values()), features),
        lengths,
        mappable=mappable,
        named_inputs={} if "" in inputs else inputs,
        named_targets={} if "" in targets else targets,
        weights=weights,
        unlabelled=not targets,
    )


def unpack(path: Path, name: str, on_copy: Callable[[], None] = lambda: None) -> RawArray:
    """Maps an array of an .npz."""
    with cache.draft(f"a copy of {path}") as draft:
        for chunk in arrays.npz_member(Source(path, path), name):
            draft.write(chunk)
            on_copy()
        return map_array(f"{path}, array '{excerpt(name)}'", draft.flushed())


def map_array(description: str, file: Path) -> RawArray:
    try:
        values = arrays.map_npy(Source(Path(description), file))
    except InputError as error:
        advice = str(error).replace("astype(float)", "astype(float), or astype(str) for text")
        raise InputError(advice) from None
    if values.ndim == 0 or values.size == 0:
        raise InputError(
            f"{description} has the shape {values.shape}, so it holds no rows of values"
        )
    return RawArray(description, values)


def _lay_out(
    inputs: dict[str, RawArray],
    others: Sequence[dict[str, RawArray]],
    length_array: RawArray | None,
    is_padded: IsPadded,
) -> Indices | None:
    """Gives each array in these dicts its layout, and returns the lengths of any sequences."""
    features = next(iter(inputs.values()))
    shape = features.values.shape
    if not length_array and not is_padded(shape):
        for array in (array for group in (inputs, *others) for array in group.values()):
            if (rows := len(array.values)) != shape[0]:
                raise InputError(
                    f"{features.description} has {shape[0]:,} rows, and {array.description} has "
                    f"{rows:,}: row {min(rows, shape[0]) + 1:,} has no partner"
                )
        return None
    lengths = read_lengths(length_array) if length_array else np.full(shape[0], shape[1], np.int64)
    for name, array in inputs.items():
        layout: ArrayLayout = "padded"
        if length_array or array.values.shape[:2] != shape[:2]:
            layout = features_layout(array, (length_array or features).description, lengths)
        inputs[name] = replace(array, layout=layout)
    longest = shape[1] if next(iter(inputs.values())).layout == "padded" else None
    for group in others:
        for name, array in group.items():
            group[name] = replace(array, layout=_labels_layout(array, lengths, longest))
    if len({array.layout == "sequences" for array in others[0].values()}) > 1:
        raise InputError(
            f"the targets beside {features.description} must all have a label for each frame, or "
            "all have one for each sequence"
        )
    return lengths


def check_type(array: RawArray, kinds: str, rule: str) -> None:
    dtype = array.values.dtype
    if dtype.kind not in kinds:
        what = "records" if dtype.names else "text" if dtype.kind in "US" else dtype.name
        raise InputError(f"{array.description} holds {what}, and {rule}")


def read_lengths(array: RawArray) -> Indices:
    check_type(array, "fiu", "lengths must be whole numbers")
    if array.values.size != len(array.values):
        raise InputError(
            f"{array.description} has the shape {array.values.shape}: give one length a sequence"
        )
    values: NDArray[Any] = np.asarray(array.values).ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        exact = values.astype(np.float64)
    if not (valid := (exact >= 1) & (exact < 2**40) & (exact == np.floor(exact))).all():
        row = int(valid.argmin())
        raise InputError(
            f"{array.description}, row {row + 1:,}: {values[row]} is not a sequence's length, "
            "which is a whole number of frames from 1"
        )
    return values.astype(np.int64)


def features_layout(features: RawArray, description: str, lengths: Indices) -> ArrayLayout:
    shape, total = features.values.shape, int(lengths.sum())
    if shape[0] == total:
        return "frames"
    if shape[0] != len(lengths) or len(shape) < 2:
        raise InputError(
            f"{features.description} has {shape[0]:,} rows, and {description} gives "
            f"{len(lengths):,} sequences of {total:,} frames in all: there must be a row for each "
            "frame, or a padded row for each sequence"
        )
    if lengths.max() > shape[1]:
        row = int((lengths > shape[1]).argmax())
        raise InputError(
            f"{description}, row {row + 1:,}: the sequence has {lengths[row]:,} frames, and the "
            f"rows of {features.description} hold only {shape[1]:,}"
        )
    return "padded"


def _labels_layout(labels: RawArray, lengths: Indices, longest: int | None) -> ArrayLayout:
    shape, total = labels.values.shape, int(lengths.sum())
    if shape[:2] == (len(lengths), longest):
        return "padded"
    if shape[0] == total:
        return "frames"
    if shape[0] == len(lengths):
        return "sequences"
    raise InputError(
        f"{labels.description} has {shape[0]:,} rows: there must be one for each of the "
        f"{total:,} frames, or one for each of the {len(lengths):,} sequences"
    )
