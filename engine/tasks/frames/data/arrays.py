"""Frames in NumPy's files: an .npz, a folder of .npy files, or two of those."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables import arrays
from gputui.engine.io.tables.table import Source, listing
from gputui.engine.tasks.frames.data.raw import ArrayLayout, RawArray, RawFrames
from gputui.engine.text import excerpt

_FEATURES = ("features", "x", "data", "inputs", "images")
_LABELS = ("labels", "y", "target", "targets", "label")
_LENGTHS = ("lengths", "length", "lens")

IsPadded = Callable[[tuple[int, ...]], bool]
"""Says whether features of this shape, given no lengths, are a sequence in each row."""


def read_npz(path: Path, whole: IsPadded, on_copy: Callable[[], None]) -> RawFrames:
    """The arrays are unpacked into files that last as long as they are mapped."""
    source = Source(path, path)

    def unpacked(name: str) -> RawArray:
        with cache.draft(f"a copy of {path}") as draft:
            for chunk in arrays.npz_member(source, name):
                draft.write(chunk)
                on_copy()
            return _mapped(f"{path}, array '{excerpt(name)}'", draft.flushed())

    features, labels, lengths = _names(path, arrays.npz_names(source), "")
    return _raw(
        path, unpacked(features), unpacked(labels), unpacked(lengths) if lengths else None, whole
    )


def files_in(folder: Path) -> list[Path]:
    """The features, the labels, and the lengths if there are any."""
    found = {path.stem: path for path in sorted(folder.glob("*.[nN][pP][yY]"))}
    return [found[name] for name in _names(folder, list(found), ".npy") if name]


def read_npy(path: Path, files: Sequence[Path], whole: IsPadded) -> RawFrames:
    """`files` are as from `files_in`, and `path` is what the user named."""
    features, labels, *lengths = (_mapped(str(file), file) for file in files)
    values, mappable = features.values, None
    if isinstance(values, np.memmap) and values.flags.c_contiguous and values.flags.aligned:
        mappable = (files[0], values.offset)
    return _raw(path, features, labels, lengths[0] if lengths else None, whole, mappable)


def _names(path: Path, found: Sequence[str], suffix: str) -> tuple[str, str, str | None]:
    folded = {name.casefold(): name for name in found}
    features, labels, lengths = (
        next((folded[name] for name in usual if name in folded), None)
        for usual in (_FEATURES, _LABELS, _LENGTHS)
    )
    if features is None or labels is None:
        missing = "features" if features is None else "labels"
        there = listing([excerpt(name) + suffix for name in found]) or f"no {suffix} files"
        raise InputError(
            f"{path} has no {missing}{suffix}: it holds {there}. Name the arrays "
            f"features{suffix} and labels{suffix} (or x and y, or data and target)"
        )
    return features, labels, lengths


def _mapped(called: str, file: Path) -> RawArray:
    try:
        values = arrays.map_npy(Source(Path(called), file))
    except InputError as error:
        advice = str(error).replace("astype(float)", "astype(float), or astype(str) for text")
        raise InputError(advice) from None
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"{called} has the shape {values.shape}, so it holds no rows of values")
    return RawArray(called, values)


def _raw(
    path: Path,
    features: RawArray,
    labels: RawArray,
    given: RawArray | None,
    whole: IsPadded,
    mappable: tuple[Path, int] | None = None,
) -> RawFrames:
    _check_type(features, "fiub", "features must be plain real numbers")
    _check_type(labels, "fiubUS", "labels must be real numbers or text")
    shape, rows = features.values.shape, len(labels.values)
    layout: ArrayLayout
    if given:
        lengths = _lengths(given)
        layout = _features_layout(features, given.called, lengths)
    elif whole(shape):
        lengths, layout = np.full(shape[0], shape[1], np.int64), "padded"
    elif rows != shape[0]:
        raise InputError(
            f"{features.called} has {shape[0]:,} rows, and {labels.called} has {rows:,}: "
            f"row {min(rows, shape[0]) + 1:,} has no partner"
        )
    else:
        return RawFrames(path, features, labels, mappable=mappable)
    longest = shape[1] if layout == "padded" else None
    return RawFrames(
        path,
        RawArray(features.called, features.values, layout),
        RawArray(labels.called, labels.values, _labels_layout(labels, lengths, longest)),
        lengths,
        mappable=mappable,
    )


def _check_type(of: RawArray, kinds: str, rule: str) -> None:
    cell = of.values.dtype
    if cell.kind not in kinds:
        what = "records" if cell.names else "text" if cell.kind in "US" else cell.name
        raise InputError(f"{of.called} holds {what}, and {rule}")


def _lengths(given: RawArray) -> Indices:
    _check_type(given, "fiu", "lengths must be whole numbers")
    if given.values.size != len(given.values):
        raise InputError(
            f"{given.called} has the shape {given.values.shape}: give one length a sequence"
        )
    values: NDArray[Any] = np.asarray(given.values).ravel()
    with np.errstate(over="ignore", invalid="ignore"):
        exact = values.astype(np.float64)
    if not (sound := (exact >= 1) & (exact < 2**40) & (exact == np.floor(exact))).all():
        row = int(sound.argmin())
        raise InputError(
            f"{given.called}, row {row + 1:,}: {values[row]} is not a sequence's length, "
            "which is a whole number of frames from 1"
        )
    return values.astype(np.int64)


def _features_layout(features: RawArray, called: str, lengths: Indices) -> ArrayLayout:
    shape, total = features.values.shape, int(lengths.sum())
    if shape[0] == total:
        return "frames"
    if shape[0] != len(lengths) or len(shape) < 2:
        raise InputError(
            f"{features.called} has {shape[0]:,} rows, and {called} gives {len(lengths):,} "
            f"sequences of {total:,} frames in all: there must be a row for each frame, or a "
            "padded row for each sequence"
        )
    if lengths.max() > shape[1]:
        row = int((lengths > shape[1]).argmax())
        raise InputError(
            f"{called}, row {row + 1:,}: the sequence has {lengths[row]:,} frames, and the rows "
            f"of {features.called} hold only {shape[1]:,}"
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
        f"{labels.called} has {shape[0]:,} rows: there must be one for each of the "
        f"{total:,} frames, or one for each of the {len(lengths):,} sequences"
    )
