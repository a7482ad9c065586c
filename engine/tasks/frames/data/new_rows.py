"""Streams new tables, arrays or images as a run's features, whether they have labels or not."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from gputui.engine.errors import InputError
from gputui.engine.io import sources
from gputui.engine.io.records import fields
from gputui.engine.io.tables.files import find_shards
from gputui.engine.io.tables.matrix import block_rows
from gputui.engine.io.tables.new_table import NewRows, NewTable
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import images, new_arrays
from gputui.engine.tasks.frames.data.stored import FrameSchema
from gputui.engine.text import listing, pluralize, printable

_MAX_NAMED = 3


def kind_of(schema: FrameSchema, path: Path) -> Literal["arrays", "images", "table"]:
    if new_arrays.find(path):
        return "arrays"
    return "images" if schema.images else "table"


def stream_features(
    schema: FrameSchema, config: FramesRunConfig, path: Path, notices: list[str]
) -> Iterator[NewRows]:
    """Yields the input in order, and then adds to `notices`. Sequences have their `groups`."""
    match kind_of(schema, path):
        case "arrays":
            return new_arrays.stream(schema, config.frames, path, notices)
        case "images":
            return _stream_images(schema, path, notices)
    return _stream_table(schema, config, path, notices)


def _stream_table(
    schema: FrameSchema, config: FramesRunConfig, path: Path, notices: list[str]
) -> Iterator[NewRows]:
    encoding, (name, needed) = schema.table_encoding, next(iter(schema.inputs.items()))
    group = config.frames.sequence if schema.buffer == "sequences" else ""
    if (
        len(schema.inputs) > 1
        or len(needed.shape) > 1
        or (schema.buffer == "sequences") > bool(group)
    ):
        raise InputError(
            f"{path} is no array, and the run's inputs do not fit a table: give an .npy or .npz "
            "file like the one that it was trained on"
        )
    if group and encoding.header:  # a number means the column's place in the training table
        group = encoding.header[fields.find(path, encoding.header, [group], "frames.sequence")[0]]
    table = NewTable(
        find_shards(path),
        encoding,
        config.points,
        config.data.missing,
        schema.target_columns,
        group,
    )
    for rows in table.blocks():
        if rows.features.shape[1:] != needed.shape:
            raise InputError(
                f"{path} has {pluralize(rows.features.shape[1], 'column')} of numbers, and the run "
                f"takes {needed.shape[0]:,}: leave out the others, such as the labels"
            )
        features = rows.features.astype(needed.dtype)
        yield replace(rows, features={name: features} if name else features)
    notices += table.notices


def _stream_images(schema: FrameSchema, path: Path, notices: list[str]) -> Iterator[NewRows]:
    """Yields a row for each image. A damaged one has no answer, and does not stop the others."""
    named = [path] if path.exists() else sources.expand([path])
    files = [
        file for each in named for file in (images.find_images(each) if each.is_dir() else [each])
    ]
    if not files:
        raise InputError(f"{path} has no images")
    step, problems = block_rows(int(np.prod(schema.shape))), []
    for start in range(0, len(files), step):
        some = files[start : start + step]
        pixels, kept = np.zeros((len(some), *schema.shape), np.float32), np.ones(len(some), bool)
        for at, file in enumerate(some):
            try:
                pixels[at] = images.decode(file, schema)
            except InputError as error:
                kept[at] = False
                problems.append(str(error))
        if len(problems) == len(files):
            raise InputError(problems[0])
        names = [
            printable(str(file.relative_to(path) if path.is_dir() else file.name)) for file in some
        ]
        yield NewRows(["file"], [pa.array(names)], kept, pixels[kept])
    if problems:
        count = pluralize(len(problems), "image")
        notices.append(f"no answer for {count}: {listing(problems, _MAX_NAMED)}")
