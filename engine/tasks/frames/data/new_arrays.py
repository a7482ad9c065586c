"""Streams the features in NumPy files for `predict`. Any labels beside them are not read."""

import math
import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gputui.engine.errors import InputError
from gputui.engine.io.records.fields import default_name
from gputui.engine.io.sampling import Indices
from gputui.engine.io.source_file import Source, file_notice
from gputui.engine.io.tables.arrays import NPY, ZIP, npz_names
from gputui.engine.io.tables.files import find_shards
from gputui.engine.io.tables.matrix import MAX_COLUMNS, block_rows
from gputui.engine.io.tables.new_table import NewRows
from gputui.engine.tasks.frames.config import FramesConfig
from gputui.engine.tasks.frames.data import arrays
from gputui.engine.tasks.frames.data.array_names import assign_for_predict
from gputui.engine.tasks.frames.data.raw import RawArray, locate, starts_of
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.text import listing

_Openers = dict[str, Callable[[], RawArray]]
"""The arrays of a file or a folder by name. Each is mapped or unpacked only when it is needed."""


def find(path: Path) -> list[Path]:
    """Returns the NumPy files that a path stands for, or none if it stands for other files."""
    files = find_shards(path).files
    return files if all(Source(x, x).raw_head().startswith((NPY, *ZIP)) for x in files) else []


def stream(
    schema: FrameSchema, section: FramesConfig, path: Path, notices: list[str]
) -> Iterator[NewRows]:
    """Yields the rows of each file in turn. A folder of named .npy files counts as one file."""
    files, before = find(path), 0
    sets = [(file, _arrays_of(file)) for file in files]
    # Shards are numbered, where the arrays of one set have names.
    are_shards = len({re.sub(r"\d+", "", file.stem) for file in files}) == 1
    if all(file.suffix.lower() == ".npy" for file in files) and (
        len(schema.inputs) > 1 or not are_shards
    ):
        sets = [(path, {name: each for _, openers in sets for name, each in openers.items()})]
    for file, openers in sets:
        part, roles = assign_for_predict(file, [*openers], section, [*schema.inputs])
        if part:
            notices.append(file_notice(file, f"the answers are for its {part} part"))
        given = {name: openers[array]() for name, array in roles.inputs.items()}
        for array in given.values():
            arrays.check_type(array, "fiub", "features must be plain real numbers")
        if len({len(each.values) for each in given.values()}) > 1:
            counts = [f"{name} has {len(each.values):,}" for name, each in given.items()]
            raise InputError(f"the arrays of {file} differ in their rows: {listing(counts)}")
        if schema.buffer == "sequences":
            lengths = openers[roles.lengths]() if roles.lengths else None
            before += yield from _sequences(schema, file, given, lengths, before)
        else:
            before += yield from _rows(schema, given, before)


def _arrays_of(file: Path) -> _Openers:
    source = Source(file, file)
    if source.raw_head().startswith(ZIP):
        return {name: partial(arrays.unpack, file, name) for name in npz_names(source)}
    return {file.stem: partial(arrays.map_array, str(file), file)}


def _rows(
    schema: FrameSchema, given: dict[str, RawArray], before: int
) -> Generator[NewRows, None, int]:
    first, *others = given.values()
    count, step = len(first.values), _block_frames(schema)
    for start in range(0, count, step):
        places = np.arange(start, min(start + step, count))
        features = _features(schema, given, (places,))
        if not others and first.values.ndim == 2 and first.values.shape[1] <= MAX_COLUMNS:
            own = first.values[places].T
            names = schema.columns or [default_name(at) for at in range(len(own))]
            cells = [pa.array(each.astype(own.dtype.newbyteorder("="))) for each in own]
        else:
            names, cells = ["row"], [pa.array(before + places + 1)]
        yield NewRows(names, cells, np.ones(len(places), bool), features)
    return count


def _sequences(
    schema: FrameSchema, path: Path, given: dict[str, RawArray], array: RawArray | None, before: int
) -> Generator[NewRows, None, int]:
    """Yields a row for each frame, whether the arrays are padded or hold sequences end to end."""
    name, first = next(iter(given.items()))
    shape, step = first.values.shape, _block_frames(schema)
    if array:
        lengths = arrays.read_lengths(array)
        padded = arrays.features_layout(first, array.description, lengths) == "padded"
    elif len(shape) > 1 and (shape[2:] or (1,)) == schema.inputs[name].shape:
        lengths, padded = np.full(shape[0], shape[1]), True
    else:
        raise InputError(
            f"{path} has no sequences, which the run takes: add an array of lengths, or shape the "
            "features as [sequences, time, features]"
        )
    starts, step = starts_of(lengths), max(step // shape[1], 1) if padded else step
    for start in range(0, shape[0], step):
        places = np.arange(start, min(start + step, shape[0]))
        if padded:
            sequences, times = np.meshgrid(places, np.arange(shape[1]), indexing="ij")
        else:
            sequences, times = locate(starts, places)
        kept = times < lengths[sequences]
        features = _features(schema, given, (sequences[kept], times[kept]) if padded else (places,))
        cells = [pa.array(before + sequences.ravel() + 1), pa.array(times.ravel() + 1)]
        groups = pa.array(before + sequences[kept])
        yield NewRows(["sequence", "frame"], cells, kept, features, groups=groups)
    return len(lengths)


def _block_frames(schema: FrameSchema) -> int:
    shapes = [each.shape for each in schema.inputs.values()]
    shapes += [each.output_shape for each in schema.targets.values()]
    return block_rows(sum(map(math.prod, shapes)))


def _features(schema: FrameSchema, given: dict[str, RawArray], index: tuple[Indices, ...]) -> Any:
    """Returns the frames at `index`, checked, and in the types that the model takes."""
    features = {}
    for name, array in given.items():
        needed, shape = schema.inputs[name], array.values.shape[len(index) :]
        if [n for n in shape if n != 1] != [n for n in needed.shape if n != 1]:
            raise InputError(
                f"a row of {array.description} has the shape {shape}, and the run takes "
                f"{needed.shape}. Even a single row needs a first axis, of length 1"
            )
        values = array.values[index].reshape(-1, *needed.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            features[name] = cast = schema.table_encoding.subtract_offsets(values).astype(
                needed.dtype
            )
        whole = needed.dtype == "int64"
        if not (usable := cast == values if whole else np.isfinite(cast)).all():
            at = tuple(np.argwhere(~usable)[0])
            raise InputError(
                f"{array.description}, row {index[0][at[0]] + 1:,}: {values[at]} is not a "
                f"{'whole' if whole else 'finite'} number, which the run needs"
            )
    return features.get("", features)
