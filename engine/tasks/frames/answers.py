"""Turns a model's outputs into the columns that `predict` adds to a table."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.records.record_file import ArrowArray
from gputui.engine.io.tables.matrix import MAX_COLUMNS
from gputui.engine.tasks.frames.data.stored import FrameSchema, Target

LABEL_SEPARATOR = "|"
"""What is between the labels that a row has, where it may have several."""


def check_fits_table(schema: FrameSchema) -> None:
    """Refuses outputs that would take too many columns."""
    numbers = sum(math.prod(target.shape) for target in schema.targets.values())
    if numbers > MAX_COLUMNS and not schema.autoencoder:
        raise InputError(
            f"the model gives {numbers:,} answers for each row, and a table takes at most "
            f"{MAX_COLUMNS:,}: write them to an .npy file"
        )


def columns(
    schema: FrameSchema, answers: dict[str, NDArray[Any]], features: Any
) -> Iterator[tuple[str, ArrowArray]]:
    """Yields the columns for each target's probabilities, or for its values in a regression."""
    for name, target in schema.targets.items():
        values, suffix = answers[name], f"_{name}" if name else ""
        if schema.autoencoder:
            given = features[name] if isinstance(features, dict) else features
            squares = np.square(values.reshape(given.shape) - given, dtype=np.float32)
            yield f"error{suffix}", pa.array(squares.mean(axis=tuple(range(1, squares.ndim))))
            if len(target.shape) == 1 and target.outputs <= MAX_COLUMNS:
                yield from _spread(f"prediction{suffix}", values, schema.columns)
        elif target.kind == "regression":
            yield from _spread(f"prediction{suffix}", values, () if name else schema.target_columns)
        else:
            yield from _classes(suffix, target, values)


def _classes(
    suffix: str, target: Target, chances: NDArray[Any]
) -> Iterator[tuple[str, ArrowArray]]:
    classes = target.classes or tuple(map(str, range(target.outputs)))
    if target.kind == "classes":
        for name, chosen in _spread(f"prediction{suffix}", chances.argmax(axis=-1)):
            yield name, _typed(classes).take(chosen)
    elif chances.ndim == 2:
        patterns, rows = np.unique(chances > 0.5, axis=0, return_inverse=True)
        joined = [LABEL_SEPARATOR.join(np.compress(each, classes)) for each in patterns]
        yield f"prediction{suffix}", pa.array(joined, pa.string()).take(rows.ravel())
    else:
        yield from _spread(f"prediction{suffix}", (chances > 0.5).astype(np.int8))
    if chances.ndim == 2:  # a mask's probabilities are too many, and an .npy file has them
        for name, each in zip(classes, chances.T, strict=True):
            yield f"p{suffix}_{name}", pa.array(each)


def _typed(classes: Sequence[str]) -> ArrowArray:
    """Classes that are whole numbers stay numbers, in the formats that have types."""
    texts = pa.array(classes)
    try:
        numbers = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts
    return numbers if numbers.cast(pa.string()).equals(texts) else texts


def _spread(
    stem: str, values: NDArray[Any], names: Sequence[str] = ()
) -> Iterator[tuple[str, ArrowArray]]:
    """Yields a column for each number of a row, under its name or else its place from 1."""
    flat = values.reshape(len(values), math.prod(values.shape[1:])).T
    if len(flat) == 1:
        yield stem, pa.array(flat[0])
        return
    if len(names) != len(flat):
        names = ["_".join(str(i + 1) for i in place) for place in np.ndindex(values.shape[1:])]
    for name, cells in zip(names, flat, strict=True):
        yield f"{stem}_{name}", pa.array(cells)
