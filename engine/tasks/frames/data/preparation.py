"""Checks one set of frames and stores it in the cache, or finds the result already there."""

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

MAX_FRAME_SIZE = 2**28
"""The limit on the numbers in one frame."""

_FORMAT = 1
"""Increase this when the same files would be prepared differently."""
_ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")


class PreparedFrames(msgspec.Struct, frozen=True):
    """The cache's record of one prepared set."""

    schema: FrameSchema = msgspec.field(name="form")
    frames: StoredFrames


class _Input(NamedTuple):
    path: Path
    """The file or folder that the user named."""
    npy: Sequence[Path] = ()
    """Its features, labels and lengths, if those are .npy files."""


def prepare(
    paths: Sequence[Path],
    label_paths: Sequence[Path],
    config: FramesRunConfig,
    schema: FrameSchema | None,
    on_progress: OnProgress | None,
    labels_key: str = "",
) -> PreparedFrames:
    """Prepares a set of frames. Without a `schema`, it is inferred from these files.

    `labels_key` is the config key that gave `label_paths`, for messages.
    """
    inputs = _pair_inputs(paths, label_paths, labels_key)
    files = [file for each in inputs for file in each.npy or [each.path]]
    total = sum(file.stat().st_size for file in files if file.is_file())

    def report(share: float) -> None:
        if on_progress:
            on_progress(int(share * total), total)

    def stamp_of(schema: FrameSchema | None) -> str:
        section = config.frames
        schema_key = schema or (section.kind, section.buffer)
        table_settings = (section.target, section.sequence, config.points)
        return cache.stamp(files, ("frames", _FORMAT, inputs, schema_key, *table_settings))

    if any(map(is_piped, files)):
        prepared = _prepare_anew(inputs, config, schema, report)
        piped = _with_file_fields(prepared.frames.labels, piped=True)
        return replace(prepared, frames=replace(prepared.frames, labels=piped))
    stamp = stamp_of(schema)
    if (cached := cache.recall(stamp, PreparedFrames)) and cache.renew(cached.frames.stored):
        return cached
    prepared = _prepare_anew(inputs, config, schema, report)
    if stamp == stamp_of(schema):  # or else a file was edited while it was read
        for each in {stamp, stamp_of(prepared.schema)}:
            cache.remember(each, prepared, prepared.frames.labels.file)
    return prepared


def _pair_inputs(
    paths: Sequence[Path], label_paths: Sequence[Path], labels_key: str
) -> list[_Input]:
    for path in (*paths, *label_paths):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if not label_paths and len(paths) == 2 and all(map(_is_npy, paths)):
        return [_Input(paths[0], paths)]
    if label_paths:
        if other := next((path for path in (*paths, *label_paths) if not _is_npy(path)), None):
            raise InputError(
                f"{labels_key} pairs .npy files with their labels, and {other} is not one"
            )
        if len(paths) != len(label_paths):
            raise InputError(
                f"{labels_key} names {len(label_paths)} files of labels for {len(paths)} of "
                "features"
            )
        return [_Input(pair[0], pair) for pair in zip(paths, label_paths, strict=True)]
    if unpaired := next(filter(_is_npy, paths), None):
        where = f"in {labels_key}" if labels_key else "right after it"
        raise InputError(f"{unpaired} holds one array: name the .npy file of its labels {where}")
    return [_Input(path, arrays.files_in(path) if path.is_dir() else ()) for path in paths]


def _is_npy(path: Path) -> bool:
    return _starts_with(path, NPY)


def _starts_with(path: Path, magic: bytes | tuple[bytes, ...]) -> bool:
    return path.is_file() and Source(path, path).head().startswith(magic)


def _prepare_anew(
    inputs: Sequence[_Input],
    config: FramesRunConfig,
    schema: FrameSchema | None,
    report: Callable[[float], None],
) -> PreparedFrames:
    def reading(number: int, done: float) -> None:
        report(0.6 * (number + done) / len(inputs))

    raws = [_read(each, config, schema, partial(reading, n)) for n, each in enumerate(inputs)]
    notices = [notice for raw in raws for notice in raw.notices]
    if schema is None:
        schema, notice = _infer_schema(raws, config)
        notices += [f"{printable(raws[0].path.name)}: {notice}"] if notice else []
    for raw in raws:
        _check_matches(raw, raws[0], schema)
    blocks = (block for raw in raws for block in labels.encode(raw, schema))
    stored = StoredArray.store("the labels", blocks, "<i4" if schema.kind == "classes" else "<f4")
    features, padded = _store_features(raws, schema, lambda done: report(0.6 + 0.4 * done))
    lengths = [raw.lengths for raw in raws if raw.lengths is not None]
    frames = StoredFrames(
        features=features,
        labels=_with_file_fields(stored, notices=tuple(notices)),
        lengths=StoredArray.store("the lengths", lengths, "<i8") if lengths else None,
        padded=padded,
        last_only=raws[0].labels.layout == "sequences",
        files=tuple((printable(raw.path.name), len(raw)) for raw in raws),
        regrouped=any(raw.order is not None for raw in raws),
    )
    report(1)
    return PreparedFrames(schema, frames)


def _with_file_fields(array: StoredArray, **changes: Any) -> StoredArray:
    return replace(array, file=replace(array.file, **changes))


def _read(
    source: _Input,
    config: FramesRunConfig,
    schema: FrameSchema | None,
    report: Callable[[float], None],
) -> RawFrames:
    def is_padded(shape: tuple[int, ...]) -> bool:
        if schema:
            frames_match = len(shape) > 1 and (shape[2:] or (1,)) == schema.shape
            return schema.buffer == "sequences" and frames_match
        return config.frames.buffer == "sequences" and len(shape) > 2

    if source.npy:
        return arrays.read_npy(source.path, source.npy, is_padded)
    if _starts_with(source.path, _ZIP_MAGIC):
        return arrays.read_npz(source.path, is_padded, lambda: report(0))
    return table.read(source.path, config, schema, report)


def _infer_schema(raws: Sequence[RawFrames], config: FramesRunConfig) -> tuple[FrameSchema, str]:
    first, section = raws[0], config.frames
    for key, value in (("target", section.target), ("sequence", section.sequence)):
        if value and not first.features.names:
            raise InputError(f"frames.{key} is for a table's columns, and {first.path} has arrays")
    kind, outputs, classes, notice = labels.infer_schema(raws, section.kind)
    buffer = section.buffer
    if buffer == "auto":
        buffer = "shuffled" if first.lengths is None else "sequences"
    shape, columns, targets = first.features.shape, first.features.names, first.labels.names
    return FrameSchema(kind, buffer, shape, outputs, classes, columns, targets), notice


def _check_matches(raw: RawFrames, first: RawFrames, schema: FrameSchema) -> None:
    shape = raw.features.shape
    if schema.buffer == "sequences" and raw.lengths is None:
        raise InputError(
            f"{raw.path} has no sequences, which frames.buffer=sequences needs: add an array of "
            "lengths, shape the features as [sequences, time, features], or set frames.sequence"
        )
    if shape != schema.shape:
        raise InputError(
            f"a frame of {raw.features.description} has the shape {shape}, and the run's frames "
            f"have {schema.shape}"
        )
    if math.prod(shape) > MAX_FRAME_SIZE:
        raise InputError(f"a frame of {raw.path} has over {MAX_FRAME_SIZE:,} numbers, the limit")
    if raw.features.names != first.features.names and raw.features.names and first.features.names:
        raise InputError(f"{raw.path} and {first.path} cannot be joined: their columns differ")
    if (raw.lengths is None) != (first.lengths is None):
        raise InputError(f"{raw.path} and {first.path} cannot be joined: only one has sequences")
    if (raw.labels.layout == "sequences") != (first.labels.layout == "sequences"):
        raise InputError(
            f"{raw.path} and {first.path} cannot be joined: only one has a label for each frame"
        )


def _store_features(
    raws: Sequence[RawFrames], schema: FrameSchema, report: Callable[[float], None]
) -> tuple[StoredArray, bool]:
    """Stores the features, or maps a large file in place. Also returns whether they are padded."""

    def checked() -> Iterator[NDArray[Any]]:
        done, total = 0, sum(map(len, raws))
        for raw in raws:
            for start, block in raw.blocks(raw.features):
                labels.check_finite(raw, raw.features, start, block)
                yield block
                done += len(block)
                report(done / total)

    mappable, values = raws[0].mappable, raws[0].features.values
    is_small = values.nbytes < cache.IN_PLACE_BYTES
    if len(raws) > 1 or not mappable or is_piped(mappable[0]) or is_small:
        dtype = np.result_type(*{raw.features.values.dtype for raw in raws})
        return StoredArray.store("the features", checked(), dtype), False
    if values.dtype.kind == "f":
        for _ in checked():
            pass
    padded = raws[0].features.layout == "padded"
    shape = (*values.shape[: 1 + padded], *schema.shape)
    path, offset = mappable
    return StoredArray(cache.in_place(path), values.dtype.str, shape, offset), padded
