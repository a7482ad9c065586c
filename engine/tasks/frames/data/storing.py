"""Checks the inputs, labels and weights of some files, and joins them into cache files."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.tables.identity import store_rows
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.frames.data import labels, targets
from gputui.engine.tasks.frames.data.raw import RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, StoredArray, Target


def store_labels(
    raws: Sequence[RawFrames], name: str, target: Target, ignore: int | None
) -> StoredArray:
    blocks = (each for raw in raws for each in targets.encode(raw.for_target(name), target, ignore))
    return StoredArray.store("the labels", blocks, "<i4" if target.kind == "classes" else "<f4")


def store_input(
    raws: Sequence[RawFrames], name: str, schema: FrameSchema, report: Callable[[float], None]
) -> tuple[StoredArray, bool]:
    """Stores an input, or maps a large file in place. Also returns whether it is padded."""

    def checked() -> Iterator[NDArray[Any]]:
        done, total = 0, sum(map(len, raws))
        for raw in raws:
            for start, block in raw.blocks(raw.inputs[name]):
                labels.check_finite(raw, raw.inputs[name], start, block)
                yield block
                done += len(block)
                report(done / total)

    mappable, first = raws[0].mappable, raws[0].inputs[name]
    if first.image_shape:
        return StoredArray.store("the images", checked(), np.uint8), False
    values, padded, converted = first.values, first.layout == "padded", first.convert is not None
    is_small = values.nbytes < cache.IN_PLACE_BYTES
    # An autoencoder's features are its labels too, and those are never padded.
    needs_copy = len(raws) > 1 or converted or (padded and schema.autoencoder)
    if needs_copy or not mappable or is_piped(mappable[0]) or is_small:
        dtypes = {np.dtype("f4") if raw.table else raw.inputs[name].values.dtype for raw in raws}
        dtype = np.result_type(*dtypes, *[np.float32] * converted)
        return StoredArray.store("the features", checked(), dtype), False
    if values.dtype.kind == "f":
        for _ in checked():
            pass
    shape = (*values.shape[: 1 + padded], *schema.shape)
    path, offset = mappable
    return StoredArray(cache.in_place(path), values.dtype.str, shape, offset), padded


def store_weights(raws: Sequence[RawFrames], name: str, schema: FrameSchema) -> StoredArray:
    """Stores a weight for each frame, or for each position of its labels."""
    given = raws[0].weights[name].shape
    shape = () if given == (1,) else given
    for target in [schema.targets[name]] if name else schema.targets.values():
        positions = target.shape if target.kind == "classes" else target.shape[:-1]
        if shape[:-1] == positions and shape[-1:] == (1,):
            shape = positions
        if shape not in ((), positions):
            each = f", or have the shape {positions} in each" * bool(positions)
            description = raws[0].weights[name].description
            raise InputError(f"{description} must hold one weight for each row{each}")

    def checked() -> Iterator[NDArray[Any]]:
        for raw in raws:
            array = raw.weights[name]
            if array.shape != given:
                raise InputError(f"{array.description} has another shape than the first file's")
            for start, block in raw.blocks(array):
                labels.check_finite(raw, array, start, block)
                if (negative := (block < 0).reshape(len(block), -1).any(axis=1)).any():
                    row = raw.describe_row(array, start + int(negative.argmax()))
                    raise InputError(f"{row}: a weight cannot be negative")
                yield block.reshape(len(block), *shape)

    return StoredArray.store("the weights", checked(), "<f4")


def store_sources(raws: Sequence[RawFrames]) -> StoredFile | None:
    """Stores the row of the joined files that each frame was, unless all are in their places."""
    if all(raw.order is None for raw in raws):
        return None
    parts, before = [], 0
    for raw in raws:
        parts.append(before + (np.arange(len(raw)) if raw.order is None else raw.order))
        before += sum(count for _, count in raw.files)
    return store_rows(np.concatenate(parts))


def store_row_names(raws: Sequence[RawFrames]) -> StoredFile | None:
    names = [name for raw in raws for name in raw.row_names]
    return cache.store("the images' names", [msgspec.json.encode(names)]) if names else None
