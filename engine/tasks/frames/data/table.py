"""Reads frames from a table: finds the label columns, and groups the rows into sequences."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io import cache, tables
from gputui.engine.io.sampling import Indices
from gputui.engine.io.tables import columns
from gputui.engine.io.tables.extra_columns import ExtraColumn
from gputui.engine.io.tables.table import Source, are_default_names, label, listing
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema

_LABEL_NAMES = ("label", "target", "class", "y", "labels")
_EXACT_INTEGER = re.compile(r"-?[0-9]{1,15}")


class _ColumnPicker:
    """Picks the label columns, and then the column of sequence ids, for the table reader."""

    def __init__(self, path: Path, config: FramesRunConfig, schema: FrameSchema | None) -> None:
        self._path, self._section, self._schema = path, config.frames, schema
        self.targets = 0
        self.notices: list[str] = []

    def __call__(
        self, names: Sequence[str], filled: Sequence[int], text: Sequence[int]
    ) -> list[ExtraColumn]:
        path, section = self._path, self._section
        sequence_names = [section.sequence] if section.sequence else []
        sequence = columns.find(path, names, sequence_names, "frames.sequence")
        if len(sequence) > 1:
            raise InputError("frames.sequence names one column, not a range of them")
        targets = columns.find(path, names, section.target, "frames.target")
        targets = targets or self._default_targets(names, [i for i in filled if i not in sequence])
        if len({*targets, *sequence}) < len(targets) + len(sequence):
            raise InputError("frames.target and frames.sequence name a column more than once")
        kind = self._schema.kind if self._schema else section.kind
        if (worded := [i for i in targets if i in text]) and (
            len(targets) > 1 or kind == "regression"
        ):
            what = "regression needs" if kind == "regression" else "several targets need"
            raise InputError(f"{path}, {label(names[worded[0]])} holds text, and {what} numbers")
        # Classes that training read as numbers are read so again, in any spelling.
        numbered = self._schema and all(map(_EXACT_INTEGER.fullmatch, self._schema.classes))
        as_text = len(targets) == 1 and (bool(worded) or (kind == "classes" and not numbered))
        self.targets = len(targets)
        return [
            *(ExtraColumn(i, as_text) for i in targets),
            *(ExtraColumn(i, True) for i in sequence),
        ]

    def _default_targets(self, names: Sequence[str], free: Sequence[int]) -> list[int]:
        expected = self._schema.targets if self._schema else ()
        if expected and not are_default_names(expected) and not are_default_names(names):
            return columns.find(self._path, names, expected, "frames.target")
        if not free:
            raise InputError(f"{self._path} has no column of labels: name it in frames.target")
        named = [i for word in _LABEL_NAMES for i in free if names[i].casefold() == word]
        chosen = named[0] if named else free[-1]
        if len(named) != 1 and not self._schema:
            remark = "" if named else ", the last one"
            self.notices.append(
                f"the labels are {label(names[chosen])}{remark}; frames.target chooses another"
            )
        return [chosen]


def read(
    path: Path, config: FramesRunConfig, schema: FrameSchema | None, report: Callable[[float], None]
) -> RawFrames:
    """Reads a table. Its numbers go into files that last as long as they are mapped."""
    picker, has_sequences = _ColumnPicker(path, config, schema), bool(config.frames.sequence)
    with (
        tables.open_table(path, config.points, lambda: report(0), picker) as table,
        cache.draft(f"a copy of {path}") as feature_file,
        cache.draft(f"a copy of {path}") as label_file,
    ):
        end = len(table.names) - has_sequences
        width = end - picker.targets
        chosen = _feature_columns(path, table.names[:width], schema)
        for block, done in table.blocks:
            with np.errstate(over="ignore"):  # what float32 cannot hold is refused later, by row
                feature_file.write(block[:, chosen].astype(np.float32).tobytes())
            label_file.write(block[:, width:].astype(np.float64).tobytes())
            report(done)
        if not feature_file.size:
            raise InputError(f"{path} has no rows")
        features = np.memmap(feature_file.flushed(), np.float32, "r").reshape(-1, len(chosen))
        others = np.memmap(label_file.flushed(), np.float64, "r").reshape(len(features), -1)
    lengths = order = None
    if has_sequences:
        if (missing := np.isnan(others[:, -1])).any():
            raise InputError(
                f"{path}, row {int(missing.argmax()) + 1:,}, {label(table.names[-1])}: "
                "the cell is empty; fill it in, or remove the row"
            )
        lengths, order = _group_sequences(others[:, -1].astype(np.int64))
    if order is not None:
        picker.notices.append("each sequence's rows are apart, and were put together in order")
    return RawFrames(
        path,
        RawArray(str(path), features, names=tuple(table.names[i] for i in chosen)),
        RawArray(str(path), others[:, : picker.targets], names=table.names[width:end]),
        lengths,
        table.categories.get(width),
        order,
        notices=[*table.notices, *map(Source(path, path).notice, picker.notices)],
    )


def _feature_columns(path: Path, names: Sequence[str], schema: FrameSchema | None) -> list[int]:
    """Returns the columns of the training features, found by name if both tables have names."""
    expected = schema.columns if schema else ()
    if are_default_names(expected) or are_default_names(names) or tuple(names) == expected:
        return list(range(len(names)))
    index_of = {name.casefold(): i for i, name in enumerate(names)}
    index_of |= {name: i for i, name in enumerate(names)}
    indices = [index_of.get(name, index_of.get(name.casefold())) for name in expected]
    if missing := [name for name, i in zip(expected, indices, strict=True) if i is None]:
        raise InputError(
            f"{path} lacks columns of numbers that training has: {listing(missing)}. "
            f"It has {listing(names)}"
        )
    if len(set(indices)) < len(indices):
        raise InputError(f"{path} must have training's columns in order, since some share a name")
    return [i for i in indices if i is not None]


def _group_sequences(ids: Indices) -> tuple[Indices, Indices | None]:
    """Returns the sequences' lengths by first appearance, and the rows' order if it must change."""
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_rows))[inverse]
    together = bool((ranks[1:] >= ranks[:-1]).all())
    return np.bincount(ranks), None if together else np.argsort(ranks, kind="stable")
