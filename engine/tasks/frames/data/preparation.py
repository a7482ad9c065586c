"""Checks one set of frames and stores it in the cache, or finds the result already there."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from gputui.engine.errors import InputError
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.report import MAX_RECORD_CELLS
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.stream import Features
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import arrays, images, storing, table
from gputui.engine.tasks.frames.data import schema as schemas
from gputui.engine.tasks.frames.data.holdout import HoldOut, strata
from gputui.engine.tasks.frames.data.inputs import FramesInput
from gputui.engine.tasks.frames.data.raw import RawFrames
from gputui.engine.tasks.frames.data.stored import FrameSchema, StoredArray, StoredFrames

_FORMAT = 3
"""Increase this when the same files would be prepared differently."""


class PreparedFrames(msgspec.Struct, frozen=True):
    """The cache's record of one prepared set."""

    schema: FrameSchema = msgspec.field(name="form")
    frames: StoredFrames


class Fitting(NamedTuple):
    """What a new run's schema depends on, beside its files."""

    hold_out: HoldOut
    inherited: FeatureEncoding | None
    """The encoding of the run whose weights this one starts from."""
    keep_integers: bool = False
    """Whether the model can take integers, as a user's can unless its features are standardised."""


def prepare(
    inputs: Sequence[FramesInput],
    config: FramesRunConfig,
    schema: FrameSchema | Fitting,
    on_progress: OnProgress | None,
) -> PreparedFrames:
    """Prepares a set of frames to match a run's `schema`, or fits a new schema to them."""
    files = [file for each in inputs for file in each.files]
    total = sum(file.stat().st_size for file in files if file.is_file())

    def report(share: float) -> None:
        if on_progress:
            on_progress(int(share * total), total)

    def stamp_of(schema: FrameSchema | Fitting) -> str:
        # Nothing is fitted to arrays or images, so one copy of them serves every split.
        has_table = any(each.table for each in inputs)
        schema_key = (
            schema if has_table or isinstance(schema, FrameSchema) else schema.keep_integers
        )
        # A run's config holds what was decided for these keys, and its schema has that too.
        decided = {"kind": "auto", "buffer": "auto", "autoencoder": False}
        section = replace(config.frames, class_weight="", standardise=True)
        section = section if isinstance(schema, Fitting) else replace(section, **decided)
        settings = (section, config.points, config.data.missing)
        sources = [each._replace(images=None) for each in inputs]  # `files` has the images
        return cache.stamp(files, ("frames", _FORMAT, sources, schema_key, settings))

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


def _prepare_anew(
    inputs: Sequence[FramesInput],
    config: FramesRunConfig,
    given: FrameSchema | Fitting,
    report: Callable[[float], None],
) -> PreparedFrames:
    section, known = config.frames, given if isinstance(given, FrameSchema) else None
    encoding = given.table_encoding if isinstance(given, FrameSchema) else given.inherited
    reading = 0.1 if inputs[0].images else 0.6  # images are decoded as they are stored
    raws = _read_all(inputs, config, known, encoding, lambda done: report(reading * done))
    first, decisions = raws[0], list[str]()
    for raw in raws:
        schemas.check_names(raw, first, known)
    if not known:
        schemas.check_keys(first, section)
    targets = known.targets if known else schemas.infer_targets(raws, section, decisions)
    # The labels come first, since the split depends on them, and a table's encoding on the split.
    labels = {
        name: storing.store_labels(raws, name, targets[name], section.ignore)
        for name in targets
        if not first.unlabelled
    }
    if isinstance(given, Fitting):
        encoding = _fit_encoding(raws, given, list(labels.values()))
        decisions += encoding.describe(first.path) if encoding else []
    raws = [table.encode(raw, encoding) for raw in raws]
    if isinstance(given, Fitting):
        schema = schemas.build(raws, section, targets, encoding, given.keep_integers)
        decisions += [images.describe_shape(first.path, schema.shape)] if schema.images else []
    else:
        schema = given
    for raw in raws:
        schemas.check_matches(raw, raws[0], schema)
    notices = [notice for each in inputs for notice in each.notices]
    notices += [notice for raw in raws for notice in raw.notices] + decisions
    frames = _store(raws, schema, labels, lambda done: report(reading + (1 - reading) * done))
    report(1)
    labelled = _with_file_fields(frames.labels, notices=tuple(notices))
    return PreparedFrames(schema, replace(frames, labels=labelled))


def _store(
    raws: Sequence[RawFrames],
    schema: FrameSchema,
    labels: dict[str, StoredArray],
    report: Callable[[float], None],
) -> StoredFrames:
    first, stored, padded = raws[0], {}, False
    for number, name in enumerate(schema.inputs):
        share = partial(_report_share, report, number, len(schema.inputs))
        stored[name], padded = storing.store_input(raws, name, schema, share)
    features = next(iter(stored.values()))
    lengths = [raw.lengths for raw in raws if raw.lengths is not None]
    return StoredFrames(
        features=features,
        labels=next(iter(labels.values()), features),
        lengths=StoredArray.store("the lengths", lengths, "<i8") if lengths else None,
        padded=padded,
        last_only=first.labels.layout == "sequences",
        files=tuple(file for raw in raws for file in raw.files),
        sources=storing.store_sources(raws),
        first_record=first.table.first_record(MAX_RECORD_CELLS) if first.table else (),
        named_inputs={} if "" in stored else stored,
        named_targets={} if "" in labels else labels,
        weights={name: storing.store_weights(raws, name, schema) for name in first.weights},
        integer_inputs=tuple(name for name, each in schema.inputs.items() if each.dtype == "int64"),
        autoencoder=schema.autoencoder,
        row_names=storing.store_row_names(raws),
    )


def _fit_encoding(
    raws: Sequence[RawFrames], fitting: Fitting, labels: Sequence[StoredArray]
) -> FeatureEncoding | None:
    if not any(raw.table for raw in raws):
        return None
    each = [raw.lengths for raw in raws if raw.lengths is not None]
    lengths = np.concatenate(each) if each else None
    classes = strata(labels, lengths, raws[0].labels.layout == "sequences")
    held_out = fitting.hold_out.choose(sum(map(len, raws)), sum(map(len, each)), classes)
    encoding = table.fit_encoding(raws, held_out.rows)
    if encoding and (old := fitting.inherited):  # its weights expect its features
        return replace(encoding, categories=old.categories, offsets=old.offsets, words=old.words)
    return encoding


def _with_file_fields(array: StoredArray, **changes: Any) -> StoredArray:
    return replace(array, file=replace(array.file, **changes))


def _report_share(report: Callable[[float], None], number: int, count: int, done: float) -> None:
    report((number + done) / count)


def _read_all(
    inputs: Sequence[FramesInput],
    config: FramesRunConfig,
    schema: FrameSchema | None,
    encoding: FeatureEncoding | None,
    report: Callable[[float], None],
) -> list[RawFrames]:
    section = config.frames

    def is_padded(shape: tuple[int, ...]) -> bool:
        if schema:
            frames_match = len(shape) > 1 and (shape[2:] or (1,)) == schema.shape
            return schema.buffer == "sequences" and frames_match
        return section.buffer == "sequences" and len(shape) > 2

    image_shape = schema.shape if schema else ()
    if files := [file for each in inputs if each.images for file in each.files]:
        if schema and not schema.images:
            raise InputError(
                f"{inputs[0].path} has images, and the run did not train on image files"
            )
        image_shape = image_shape or images.choose_shape(files, section, report)
    expected: Features | None = encoding.expected if encoding else None
    raws = []
    for number, source in enumerate(inputs):
        share = partial(_report_share, report, number, len(inputs))
        if source.roles:
            raw = arrays.read(source, source.roles, is_padded, partial(share, 0))
        elif source.images:
            raw = images.read(source.path, source.images, image_shape, not section.autoencoder)
        elif source.table:
            raw = table.read(source.table, config, schema, expected, share)
        expected = expected or (raw.table.expected if raw.table else None)
        raws.append(raw)
    return raws
