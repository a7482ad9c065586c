"""From the files of one set of frames to its record, or to what the cache remembers of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.tables.arrays import NPY
from gputui.engine.io.tables.table import Source
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import arrays, labels, table
from gputui.engine.tasks.frames.data.raw import RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, StoredArray, StoredFrames
from gputui.engine.text import printable

MAX_FRAME = 2**28
"""Numbers in one frame."""

_FORMAT = 1
"""Raise it when the same files would be prepared differently."""


class PreparedFrames(msgspec.Struct, frozen=True):
    form: FrameSchema
    frames: StoredFrames


class _Input(NamedTuple):
    path: Path
    """What the user named."""
    npy: Sequence[Path] = ()
    """Its features, labels and lengths, where those are .npy files."""


def prepare(
    paths: Sequence[Path],
    label_paths: Sequence[Path],
    config: FramesRunConfig,
    form: FrameSchema | None,
    on_progress: OnProgress | None,
    key: str = "",
) -> PreparedFrames:
    """Without a `form`, these files settle it. `key` is the setting that gives `label_paths`."""
    inputs = _inputs(paths, label_paths, key)
    files = [file for each in inputs for file in each.npy or [each.path]]
    total = sum(file.stat().st_size for file in files if file.is_file())

    def report(share: float) -> None:
        if on_progress:
            on_progress(int(share * total), total)

    def stamp_of(form: FrameSchema | None) -> str:
        keys = config.frames
        settled = form or (keys.kind, keys.buffer)
        settings = ("frames", _FORMAT, inputs, settled, keys.target, keys.sequence, config.points)
        return cache.stamp(files, settings)

    if any(map(is_piped, files)):
        made = _make(inputs, config, form, report)
        piped = _noted(made.frames.labels, piped=True)
        return replace(made, frames=replace(made.frames, labels=piped))
    stamp = stamp_of(form)
    if (known := cache.recall(stamp, PreparedFrames)) and cache.renew(known.frames.stored):
        return known
    made = _make(inputs, config, form, report)
    if stamp == stamp_of(form):  # or else a file was edited while it was read
        for each in {stamp, stamp_of(made.form)}:
            cache.remember(each, made, made.frames.labels.file)
    return made


def _inputs(paths: Sequence[Path], label_paths: Sequence[Path], key: str) -> list[_Input]:
    for path in (*paths, *label_paths):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if not label_paths and len(paths) == 2 and all(map(_is_npy, paths)):
        return [_Input(paths[0], paths)]
    if label_paths:
        if other := next((path for path in (*paths, *label_paths) if not _is_npy(path)), None):
            raise InputError(f"{key} pairs .npy files with their labels, and {other} is not one")
        if len(paths) != len(label_paths):
            raise InputError(
                f"{key} names {len(label_paths)} files of labels for {len(paths)} of features"
            )
        return [_Input(pair[0], pair) for pair in zip(paths, label_paths, strict=True)]
    if lone := next(filter(_is_npy, paths), None):
        where = f"in {key}" if key else "right after it"
        raise InputError(f"{lone} holds one array: name the .npy file of its labels {where}")
    return [_Input(path, arrays.files_in(path) if path.is_dir() else ()) for path in paths]


def _is_npy(path: Path) -> bool:
    return path.is_file() and Source(path, path).head().startswith(NPY)


def _make(
    inputs: Sequence[_Input],
    config: FramesRunConfig,
    form: FrameSchema | None,
    report: Callable[[float], None],
) -> PreparedFrames:
    def reading(number: int, done: float) -> None:
        report(0.6 * (number + done) / len(inputs))

    raws = [_read(each, config, form, partial(reading, n)) for n, each in enumerate(inputs)]
    notices = [notice for raw in raws for notice in raw.notices]
    if form is None:
        form, notice = _settle(raws, config)
        notices += [f"{printable(raws[0].path.name)}: {notice}"] if notice else []
    for raw in raws:
        _check(raw, raws[0], form)
    blocks = (block for raw in raws for block in labels.encoded(raw, form))
    stored = StoredArray.store("the labels", blocks, "<i4" if form.kind == "classes" else "<f4")
    features, padded = _features(raws, form, lambda done: report(0.6 + 0.4 * done))
    lengths = [raw.lengths for raw in raws if raw.lengths is not None]
    frames = StoredFrames(
        features,
        _noted(stored, notices=tuple(notices)),
        StoredArray.store("the lengths", lengths, "<i8") if lengths else None,
        padded,
        raws[0].labels.layout == "sequences",
        tuple((printable(raw.path.name), len(raw)) for raw in raws),
        any(raw.order is not None for raw in raws),
    )
    report(1)
    return PreparedFrames(form, frames)


def _noted(array: StoredArray, **facts: Any) -> StoredArray:
    return replace(array, file=replace(array.file, **facts))


def _read(
    of: _Input, config: FramesRunConfig, form: FrameSchema | None, report: Callable[[float], None]
) -> RawFrames:
    def whole(shape: tuple[int, ...]) -> bool:
        if form:
            return (
                form.buffer == "sequences" and len(shape) > 1 and (shape[2:] or (1,)) == form.shape
            )
        return config.frames.buffer == "sequences" and len(shape) > 2

    if of.npy:
        return arrays.read_npy(of.path, of.npy, whole)
    if of.path.is_file() and Source(of.path, of.path).head().startswith((b"PK\3\4", b"PK\5\6")):
        return arrays.read_npz(of.path, whole, lambda: report(0))
    return table.read(of.path, config, form, report)


def _settle(raws: Sequence[RawFrames], config: FramesRunConfig) -> tuple[FrameSchema, str]:
    first, keys = raws[0], config.frames
    for key, value in (("target", keys.target), ("sequence", keys.sequence)):
        if value and not first.features.names:
            raise InputError(f"frames.{key} is for a table's columns, and {first.path} has arrays")
    kind, outputs, classes, notice = labels.decide(raws, keys.kind)
    buffer = keys.buffer
    if buffer == "auto":
        buffer = "shuffled" if first.lengths is None else "sequences"
    shape, columns, targets = first.features.shape, first.features.names, first.labels.names
    return FrameSchema(kind, buffer, shape, outputs, classes, columns, targets), notice


def _check(raw: RawFrames, first: RawFrames, form: FrameSchema) -> None:
    shape = raw.features.shape
    if form.buffer == "sequences" and raw.lengths is None:
        raise InputError(
            f"{raw.path} has no sequences, which frames.buffer=sequences needs: add an array of "
            "lengths, shape the features as [sequences, time, features], or set frames.sequence"
        )
    if shape != form.shape:
        raise InputError(
            f"a frame of {raw.features.called} has the shape {shape}, and the run's frames have "
            f"{form.shape}"
        )
    if math.prod(shape) > MAX_FRAME:
        raise InputError(f"a frame of {raw.path} has over {MAX_FRAME:,} numbers, the limit")
    if raw.features.names != first.features.names and raw.features.names and first.features.names:
        raise InputError(f"{raw.path} and {first.path} cannot be joined: their columns differ")
    if (raw.lengths is None) != (first.lengths is None):
        raise InputError(f"{raw.path} and {first.path} cannot be joined: only one has sequences")
    if (raw.labels.layout == "sequences") != (first.labels.layout == "sequences"):
        raise InputError(
            f"{raw.path} and {first.path} cannot be joined: only one has a label for each frame"
        )


def _features(
    raws: Sequence[RawFrames], form: FrameSchema, report: Callable[[float], None]
) -> tuple[StoredArray, bool]:
    """The array, and whether it is padded."""

    def checked() -> Iterator[NDArray[Any]]:
        done, total = 0, sum(map(len, raws))
        for raw in raws:
            for start, block in raw.blocks(raw.features):
                labels.refuse_unusable(raw, raw.features, start, block)
                yield block
                done += len(block)
                report(done / total)

    own, values = raws[0].mappable, raws[0].features.values
    if len(raws) > 1 or not own or is_piped(own[0]) or values.nbytes < cache.IN_PLACE_BYTES:
        dtype = np.result_type(*{raw.features.values.dtype for raw in raws})
        return StoredArray.store("the features", checked(), dtype), False
    if values.dtype.kind == "f":
        for _ in checked():
            pass
    padded = raws[0].features.layout == "padded"
    shape = (*values.shape[: 1 + padded], *form.shape)
    return StoredArray(cache.in_place(own[0]), values.dtype.str, shape, own[1]), padded
