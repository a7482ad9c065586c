"""Runs a saved frames model over new rows, and writes its answers. It loads no framework itself."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.tables.new_table import NewRows
from gputui.engine.runs.export_predictions import Answered, write_outputs, write_with_input
from gputui.engine.runs.export_tables import is_npy
from gputui.engine.tasks.frames import answers
from gputui.engine.tasks.frames.data import FramesRun, new_rows
from gputui.engine.tasks.frames.predict_sequences import Arrays, SequenceAnswers

_MAX_PASS_ROWS, _MAX_PASS_NUMBERS = 4096, 2**17
"""Small rows go through the model in batches larger than training's, up to these limits."""

Block = tuple[NewRows, Arrays]
"""Some rows, and each target's answers for those that are kept."""


class Model(Protocol):
    """Answers for a batch: the outputs by name, or each target's probabilities or values."""

    def __call__(self, features: Any, state: list[Any]) -> tuple[Arrays, list[Any]]: ...

    def blank_state(self, rows: int) -> list[Any]: ...


def predict(
    spec: FramesRun, load: Callable[[bool], Model], source: Path, target: Path, notices: list[str]
) -> tuple[int, int]:
    """Writes the answers, and returns their rows and columns.

    `load` is told whether the answers are for a table. It is slow, so the input is opened first.
    """
    schema, as_array = spec.data.schema, is_npy(target)
    if not as_array:
        answers.check_fits_table(schema)
    read = partial(new_rows.stream_features, schema, spec.config, source)
    stream = read(notices)
    if (first := next(stream, None)) is None:
        raise InputError(f"{source} has no rows")
    model, stream = load(not as_array), chain([first], stream)
    with tempfile.TemporaryDirectory() as scratch:
        if schema.buffer == "sequences":
            found = SequenceAnswers(stream, model, spec.config.train, Path(scratch))
            blocks = _sequence_blocks(spec, found, source, read([]))
        else:
            size = sum(math.prod(each.shape) for each in schema.inputs.values())
            step = max(spec.config.train.batch_size, min(_MAX_PASS_NUMBERS // size, _MAX_PASS_ROWS))
            blocks = ((rows, _in_passes(model, rows, step)) for rows in stream)
        if as_array:
            return write_outputs(target, ((rows.kept, _one_array(out)) for rows, out in blocks))
        tables = (
            Answered(rows, list(answers.columns(schema, out, rows.features)))
            for rows, out in blocks
        )
        return write_with_input(target, tables, notices)


def _in_passes(model: Model, rows: NewRows, step: int) -> Arrays:
    def part(values: Any, start: int) -> Any:
        if isinstance(values, dict):
            return {name: part(each, start) for name, each in values.items()}
        # Even where no row is kept, a row of zeros shows the outputs' shapes.
        return (
            values[start : start + step]
            if count
            else np.zeros((1, *values.shape[1:]), values.dtype)
        )

    count = int(rows.kept.sum())
    parts = [model(part(rows.features, start), [])[0] for start in range(0, max(count, 1), step)]
    return {name: np.concatenate([each[name] for each in parts])[:count] for name in parts[0]}


def _sequence_blocks(
    spec: FramesRun, found: SequenceAnswers, source: Path, again: Iterable[NewRows]
) -> Iterator[Block]:
    """Pairs the input, read a second time, with its answers.

    Where a whole sequence has one label, arrays get a row for each sequence, and each row of a
    table gets the answer of its sequence.
    """
    last_only = spec.data.train.last_only
    if last_only and new_rows.kind_of(spec.data.schema, source) == "arrays":
        numbers = np.arange(1, len(found.last_frames) + 1)
        rows = NewRows(["sequence"], [pa.array(numbers)], np.ones(len(numbers), bool), None)
        yield rows, found.at(found.last_frames)
        return
    start = 0
    for rows in again:
        frames = np.arange(start, start := start + int(rows.kept.sum()))
        yield rows, found.at(found.last_frames[found.sequences[frames]] if last_only else frames)


def _one_array(outputs: Arrays) -> NDArray[Any]:
    """Returns the one output, or else records with a field for each."""
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    layout = [(name, each.dtype, each.shape[1:]) for name, each in outputs.items()]
    records = np.empty(len(next(iter(outputs.values()))), layout)
    for name, each in outputs.items():
        records[name] = each
    return records
