"""Reads frames from a table: finds the label columns, and groups the rows into sequences."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gputui.engine.errors import InputError
from gputui.engine.io.records import fields
from gputui.engine.io.records.fields import are_default_names, label
from gputui.engine.io.sampling import Indices
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.files import Shards
from gputui.engine.io.tables.raw_table import read_table
from gputui.engine.io.tables.stream import ExtraColumn, Features, TableRequest
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.raw import RawArray, RawFrames, locate
from gputui.engine.tasks.frames.data.stored import FrameSchema

_LABEL_NAMES = ("label", "target", "class", "y", "labels")
_EXACT_INTEGER = re.compile(r"-?[0-9]{1,15}")


class _ColumnPicker:
    """Picks the columns of labels, weights and sequence ids, in that order, for the reader."""

    def __init__(self, path: Path, config: FramesRunConfig, schema: FrameSchema | None) -> None:
        self._path, self._section, self._schema = path, config.frames, schema
        self.targets = 0
        self.has_weights = False
        self.notices: list[str] = []

    def __call__(
        self, names: Sequence[str], filled: Sequence[int], text: Sequence[int]
    ) -> list[ExtraColumn]:
        path, section = self._path, self._section
        sequence_names = [section.sequence] if section.sequence else []
        sequence = fields.find(path, names, sequence_names, "frames.sequence")
        if len(sequence) > 1:
            raise InputError("frames.sequence names one column, not a range of them")
        weight = self._weight_column(names, text)
        others = [
            *(ExtraColumn(i, False) for i in weight),
            *(ExtraColumn(i, True) for i in sequence),
        ]
        targets = fields.find(path, names, section.target, "frames.target")
        if section.autoencoder:  # labels are read only to keep them out of the features
            self.targets = len(targets)
            return [*(ExtraColumn(i, True) for i in targets), *others]
        free = [i for i in filled if i not in (*sequence, *weight)]
        targets = targets or self._default_targets(names, free)
        if set(weight) & {*targets, *sequence}:
            raise InputError("frames.weight names a column of labels or of sequences")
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
        return [*(ExtraColumn(i, as_text) for i in targets), *others]

    def _weight_column(self, names: Sequence[str], text: Sequence[int]) -> list[int]:
        name = self._section.weight
        if not name:
            return []
        try:
            found = fields.find(self._path, names, [name], "frames.weight")
        except InputError:
            if not self._schema:
                raise
            self.notices.append(f"there is no {label(name)}, so every row has the weight 1")
            return []
        if len(found) > 1 or found[0] in text:
            raise InputError("frames.weight must name one column of numbers")
        self.has_weights = True
        return found

    def _default_targets(self, names: Sequence[str], free: Sequence[int]) -> list[int]:
        expected = self._schema.target_columns if self._schema else ()
        if expected and not are_default_names(expected) and not are_default_names(names):
            return fields.find(self._path, names, expected, "frames.target")
        if not free:
            raise InputError(f"{self._path} has no column of labels: name it in frames.target")
        named = [i for word in _LABEL_NAMES for i in free if names[i].casefold() == word]
        chosen = named[0] if named else free[-1]
        is_coordinate = names[chosen].casefold() == "y" and chosen != free[-1]
        if (len(named) != 1 or is_coordinate) and not self._schema:
            remark = "" if named else ", the last one"
            self.notices.append(
                f"the labels are {label(names[chosen])}{remark}; frames.target chooses another"
            )
        return [chosen]


def read(
    shards: Shards,
    config: FramesRunConfig,
    schema: FrameSchema | None,
    expected: Features | None,
    report: Callable[[float], None],
) -> RawFrames:
    """Reads a table, whose features still need `encode`. `expected` are an earlier table's."""
    path = shards.path
    picker = _ColumnPicker(path, config, schema)
    request = TableRequest(
        config.points,
        config.data.missing,
        use_categories=True,
        pick_extras=picker,
        expected=expected,
        text=config.frames.text,
        text_key="frames.text",
    )
    with read_table(shards, request, report) as table:
        targets = table.extras[: picker.targets]
    lengths, order = None, table.kept
    if config.frames.sequence:
        kept = np.arange(len(table.values)) if order is None else order
        lengths, grouped = _group_sequences(table.values[kept, -1].astype(np.int64))
        if grouped is not None:
            picker.notices.append("each sequence's rows are apart, and were put together in order")
            order = kept[grouped]

    def columns(places: Sequence[int]) -> RawArray:
        names = tuple(table.names[at] for at in places)
        return RawArray(str(path), table.values[:, places[0] : places[-1] + 1], names=names)

    features = RawArray(str(path), table.values, names=tuple(table.expected.names))
    unlabelled = config.frames.autoencoder
    return RawFrames(
        path,
        features,
        features if unlabelled else columns(targets),
        lengths,
        None if unlabelled else table.codes.get(targets[0]),
        order,
        notices=[*table.notices, *(file_notice(path, text) for text in picker.notices)],
        table=table,
        weights={"": columns([table.extras[picker.targets]])} if picker.has_weights else {},
        unlabelled=unlabelled,
    )


def fit_encoding(raws: Sequence[RawFrames], held_out: Indices) -> FeatureEncoding | None:
    """Fits an encoding to the tables' training rows. `held_out` counts through all of `raws`."""
    training, before = [], 0
    for raw in raws:
        count = len(raw) if raw.lengths is None else len(raw.lengths)
        trained = np.ones(count, bool)
        trained[held_out[(held_out >= before) & (held_out < before + count)] - before] = False
        if raw.lengths is not None:
            trained = trained[locate(raw.starts, np.arange(len(raw)))[0]]
        if raw.table and trained.any():
            rows = np.flatnonzero(trained)
            training.append((raw.table, rows if raw.order is None else raw.order[rows]))
        before += count
    return FeatureEncoding.fit(training, for_float32=True) if training else None


def encode(raw: RawFrames, encoding: FeatureEncoding | None) -> RawFrames:
    """Makes the features those that `encoding` gives. Without one, they must be plain numbers."""
    table, features = raw.table, raw.features
    if table is None:
        if encoding and encoding.offsets and features.shape == (len(encoding.names),):
            return replace(raw, features=replace(features, convert=encoding.subtract_offsets))
        return raw
    if encoding is None or len(encoding.columns) != len(table.features):
        encoding = FeatureEncoding(tuple(table.expected.names))
    if table.has_missing and not encoding.fills:
        raise InputError(
            f"{raw.path} has missing cells, and the run has nothing to fill them with, since it "
            "did not start on a table: remove their rows"
        )
    features = replace(features, names=encoding.names, convert=encoding.encoder(table))
    return replace(raw, features=features, notices=raw.notices + encoding.describe_unseen(table))


def _group_sequences(ids: Indices) -> tuple[Indices, Indices | None]:
    """Returns the sequences' lengths by first appearance, and the rows' order if it must change."""
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_rows))[inverse]
    together = bool((ranks[1:] >= ranks[:-1]).all())
    return np.bincount(ranks), None if together else np.argsort(ranks, kind="stable")
