"""Checks a frames run's data for `gputui check`: sizes, classes, leaks, duplicates and overlap."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io import cache, matrix_checks
from gputui.engine.io.matrix_checks import Hashes
from gputui.engine.io.records.fields import default_name
from gputui.engine.io.report import DataReport, Location, cite
from gputui.engine.io.sampling import sample, splitmix64
from gputui.engine.io.tables.encoding import float32_offsets
from gputui.engine.tasks.frames import label_checks
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.raw import locate, starts_of
from gputui.engine.tasks.frames.excerpts import format_label
from gputui.engine.text import listing, pluralize

_MIN_LEAK_ROWS = 20
_MAX_COLUMNS = 2**16


class _Sample:
    """A sample of a set's examples, which are frames or whole sequences, with their hashes."""

    def __init__(self, frames: MappedFrames, data: FrameSet, quick: bool) -> None:
        self._record = record = frames.record
        inputs, targets = data.schema.inputs, data.schema.targets
        shapes = [each.shape for each in inputs.values()] + [t.shape for t in targets.values()]
        numbers = sum(map(math.prod, shapes))
        max_frames = matrix_checks.max_rows(numbers, quick)
        self._by_sequence = data.buffer == "sequences"
        self.noun = "sequence" if self._by_sequence else "frame" if record.lengths else "row"
        self.noun = "image" if record.row_names else self.noun
        if self._by_sequence:
            chosen = sample(
                len(frames.lengths), max(max_frames * len(frames.lengths) // len(frames), 1)
            )
            lengths = np.minimum(frames.lengths[chosen], max_frames)
            lengths = lengths[np.cumsum(lengths) <= 2 * max_frames]
            starts = starts_of(lengths)
            owners, times = locate(starts, np.arange(starts[-1]))
            members = frames.starts[chosen[owners]] + times
        else:
            members = sample(len(frames), max_frames)
            starts, times = np.arange(len(members) + 1), np.zeros_like(members)
        self._rows = frames.rows(members[starts[:-1]])
        self.features = frames.features(members).reshape(len(members), -1)
        self.labels = frames.labels(members)

        def keys(arrays: Iterable[NDArray[Any]]) -> Hashes:
            timed = times.astype(np.uint64)
            for values in arrays:
                timed = splitmix64(matrix_checks.hashes(values.reshape(len(values), -1)) + timed)
            return np.add.reduceat(timed, starts[:-1])

        self.keys = keys([self.features, *(frames.features(members, n) for n in [*inputs][1:])])
        self.label_keys = keys(frames.labels(members, name) for name in targets)

    def location_of(self, index: int) -> Location:
        record, row, folder = self._record, int(self._rows[index]), cache.folder()
        name, number = record.locate([row], folder)[0]
        if self._by_sequence and record.lengths:
            starts = starts_of(record.lengths.open(folder))[:-1]
            firsts = record.identity.source_rows(starts, folder)
            source = int(record.identity.source_rows(np.array([row]), folder)[0])
            in_file = np.searchsorted(firsts, [source - number + 1, source])
            return name, int(in_file[1] - in_file[0]) + 1
        return name, number


def check_data(report: DataReport, config: FramesRunConfig, data: FrameSet, towers: int) -> None:
    """Adds the figures and the warnings about `data` to `report`."""
    splits, rows = data.open(cache.folder()), config.train.batch_size
    report.add_line("training", _describe_size(splits.train), train_frames=data.frames)
    if data.sequences:
        report.figures |= {"train_sequences": data.sequences, "longest_sequence": data.longest}
    if splits.valid is None:
        report.add_line("validation", "none", valid_frames=0)
    else:
        text = _describe_size(splits.valid) + ("" if data.valid else ", held out")
        report.add_line("validation", text, valid_frames=len(splits.valid))
    for name, frames in splits.named.items():
        report.add_line(f"set {name}", _describe_size(frames))
    for name, each in data.schema.inputs.items():
        shape = " × ".join(f"{size:,}" for size in each.shape)
        names = f": {listing(data.columns)}" if data.columns else ""
        dtype = np.dtype(data.train.named_inputs.get(name, data.train.features).dtype).name
        report.add_line(f"input {name}" if name else "features", f"{shape} {dtype}{names}")
    report.figures |= {"shape": list(data.shape), "buffer": data.buffer}
    if data.train.named_inputs:
        report.figures["inputs"] = list(data.schema.inputs)
    label_checks.check_labels(report, data, splits.train)
    report.figures["kind"] = data.kind
    _add_first_record(report, data)

    steps, time = len(splits.plan(config, 0)), config.train.seq_length
    step_size = pluralize(rows, "frame" if data.sequences else "row")
    if data.buffer == "sequences":
        padding = report.figures["padding_share"] = 1 - data.frames / (steps * rows * time)
        step_size = (
            f"{pluralize(rows, 'slot')} × {pluralize(time, 'frame')}, {padding:.0%} of them padding"
        )
        if data.sequences < rows:
            report.warnings.append(
                f"{pluralize(data.sequences, 'sequence')} cannot fill {rows:,} slots: "
                "lower train.batch_size"
            )
    report.add_steps(steps, step_size, rows, towers)

    train = _Sample(splits.train, data, report.quick)
    _check_columns(report, data, train)
    _check_duplicates(report, train)
    done, total = len(train.features), data.frames
    if splits.valid is not None:
        valid = _Sample(splits.valid, data, report.quick)
        done, total = done + len(valid.features), total + len(splits.valid)
        shared = np.flatnonzero(np.isin(valid.keys, train.keys)).tolist()
        report.add_overlap(len(shared), len(valid.keys), valid.noun)
        if shared:
            report.warnings.append(
                f"{cite(shared, valid.location_of, valid.noun)}: validated on, and training has "
                "the same features, which flatters validation"
            )
    report.add_coverage(done, total, f"{done:,} rows were searched, from all over the data")


def _add_first_record(report: DataReport, data: FrameSet) -> None:
    if record := data.train.first_record:
        columns = len(data.schema.table_encoding.columns) + len(data.schema.target_columns)
        report.add_first_record(record, columns - len(record))
        return
    frames, first = MappedFrames(data.train, cache.folder()), np.array([0])

    def start_of(values: NDArray[Any]) -> str:
        return " ".join(f"{x:.4g}" for x in values.flat[:8]) + " …" * (values.size > 8)

    cells = [(n or "features", start_of(frames.features(first, n))) for n in data.schema.inputs]
    if data.schema.images:
        cells = [("file", data.train.locate([0], cache.folder())[0][0])]
    for name, target in {} if data.schema.autoencoder else data.schema.targets.items():
        cells.append((name or "label", format_label(frames.labels(first, name)[0], target)))
    report.add_first_record(cells)


def _describe_size(frames: MappedFrames) -> str:
    lengths = frames.lengths
    noun = "frame" if len(lengths) else "image" if frames.record.row_names else "row"
    text = pluralize(len(frames), noun)
    if not len(lengths):
        return text
    return (
        f"{text} in {pluralize(len(lengths), 'sequence')} of {lengths.min():,} to {lengths.max():,}"
    )


def _check_columns(report: DataReport, data: FrameSet, train: _Sample) -> None:
    features, labels = train.features, train.labels
    if len(features) > 1 and data.kind == "regression" and (labels == labels[0]).all():
        report.warnings.append(
            "the targets are the same in every row, so there is nothing to learn"
        )
    # An image's corners are often constant, and no mistake.
    if len(data.shape) > 1 or data.shape[0] > _MAX_COLUMNS or data.train.named_inputs:
        if len(features) > 1 and (features == features[0]).all():
            report.warnings.append("the features are the same in every row")
        return
    names = data.columns or [default_name(i) for i in range(data.shape[0])]
    matrix_checks.constant_columns(report, features, names)
    if not data.train.padded:
        stored = data.train.features.open(cache.folder())
        matrix_checks.row_numbers(report, stored, names)
        if rounded := float32_offsets(stored[sample(len(stored), len(features))]):
            report.warnings.append(
                "float32, which the model takes, rounds nearby values together in "
                f"{listing([names[i] for i in rounded])}: subtract their mean first"
            )
    flat = labels.reshape(len(labels), -1) if labels.ndim > 1 else labels
    leaks = [] if data.schema.autoencoder else [names[i] for i in _leaking_columns(features, flat)]
    report.figures["leaking_columns"] = leaks
    if leaks:
        report.warnings.append(
            f"equal to the label, or the label in another code: {listing(leaks)}. "
            "A model will read the answer there"
        )


def _leaking_columns(features: NDArray[np.float32], labels: NDArray[Any]) -> Sequence[int]:
    """Returns the feature columns that equal a target, or that map one to one to the classes."""
    if len(features) < _MIN_LEAK_ROWS:
        return []
    varied = features.min(axis=0) < features.max(axis=0)
    if labels.ndim == 2:
        return np.flatnonzero(
            varied & np.isin(matrix_checks.hashes(features.T), matrix_checks.hashes(labels.T))
        ).tolist()
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    if len(labels) < 2 * len(first):
        return []
    by_class = features[first]
    fixed = np.flatnonzero(varied & (features == by_class[inverse]).all(axis=0))
    return [i for i in fixed.tolist() if len(np.unique(by_class[:, i])) == len(first)]


def _check_duplicates(report: DataReport, train: _Sample) -> None:
    noun, location_of = train.noun, train.location_of
    repeated = matrix_checks.repeats(splitmix64(train.keys) + train.label_keys)
    reason = f"the same as an earlier {noun}"
    report.flag("duplicate_rows", np.flatnonzero(repeated).tolist(), location_of, noun, reason)
    first_seen = matrix_checks.first_indices(train.keys)
    conflicting = np.flatnonzero(train.label_keys != train.label_keys[first_seen]).tolist()
    reason = f"the same features as an earlier {noun}, with another label"
    if conflicting:
        reason += f" (the first is like {cite([first_seen[conflicting[0]]], location_of, noun)})"
    report.flag("conflicting_rows", conflicting, location_of, noun, reason)
