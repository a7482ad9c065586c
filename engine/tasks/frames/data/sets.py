"""Prepares the training, validation and further sets that a run's settings name."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gputui.engine.errors import InputError
from gputui.engine.files import text_to_path
from gputui.engine.io import sources
from gputui.engine.io.cache import OnProgress
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data.array_names import Part
from gputui.engine.tasks.frames.data.inputs import FramesInput, Parts, find_inputs, to_score
from gputui.engine.tasks.frames.data.preparation import Fitting, PreparedFrames, prepare
from gputui.engine.tasks.frames.data.stored import FrameSchema, StoredFrames

_USES: dict[Part, str] = {
    "valid": "its validation part is used for validation",
    "test": "its test part is used for the set `test` and by `gputui evaluate`, and the gate "
    "never sees it",
}


class PreparedSets(NamedTuple):
    schema: FrameSchema
    train: StoredFrames
    valid: StoredFrames | None
    sets: dict[str, StoredFrames]
    parts: tuple[Part, ...]
    """The parts of the training files that became `valid` and the set `test`."""


def prepare_sets(
    config: FramesRunConfig, previous: PreparedSets | Fitting, on_progress: OnProgress | None
) -> PreparedSets:
    """Prepares a new run's sets, or prepares a run's `previous` sets again."""
    data = config.data
    if not data.frames:
        raise InputError("no data given: name an .npz, a folder or a table (data.frames)")
    if data.valid_labels and not data.valid:
        raise InputError("data.valid_labels needs data.valid: the features that they label")
    old = previous if isinstance(previous, PreparedSets) else None
    found: list[Parts] = []
    parts: tuple[Part, ...] = ()
    if old and _was_piped(data.frames, old.train):
        prepared = PreparedFrames(old.schema, old.train)
    else:
        others = _paths([*chain(data.valid, *data.sets.values())])
        leave_out = [*sources.existing(others), *filter(Path.is_dir, others)]
        paths, labels = _paths(data.frames), _paths(data.labels)
        found = find_inputs(paths, config.frames, labels, "data.labels", leave_out)
        parts = _parts_to_use(found, config, previous)
        given = previous.schema if isinstance(previous, PreparedSets) else previous
        prepared = prepare([_to_train(each, parts) for each in found], config, given, on_progress)
    schema = prepared.schema
    config = replace(config, frames=replace(config.frames, autoencoder=schema.autoencoder))

    def read(inputs: Sequence[FramesInput]) -> StoredFrames:
        return prepare(inputs, config, schema, on_progress).frames

    def read_files(
        texts: Sequence[str], before: StoredFrames | None, *, validation: bool = False
    ) -> StoredFrames:
        if before and _was_piped(texts, before):
            return before
        labels, key = (_paths(data.valid_labels), "data.valid_labels") if validation else ([], "")
        order: tuple[Part, Part] = ("valid", "test") if validation else ("test", "valid")
        inputs = find_inputs(_paths(texts), config.frames, labels, key)
        return read([to_score(each, *order) for each in inputs])

    own = {part: read([each[part] for each in found if part in list(each)[1:]]) for part in parts}
    valid = own.get("valid")
    if data.valid:
        valid = read_files(data.valid, old.valid if old else None, validation=True)
    sets = {"test": own["test"]} if "test" in own else {}
    for name, texts in data.sets.items():
        sets[name] = read_files(texts, old.sets.get(name) if old else None)
    return PreparedSets(schema, prepared.frames, valid, sets, parts)


def _parts_to_use(
    found: Sequence[Parts], config: FramesRunConfig, previous: PreparedSets | Fitting
) -> tuple[Part, ...]:
    """Settings come before the files' own parts, and a run takes up no part after its start."""
    present = {part for each in found for part in list(each)[1:]}
    present -= {"valid"} if config.data.valid else set()
    present -= {"test"} if "test" in config.data.sets else set()
    if isinstance(previous, PreparedSets):
        if "valid" in previous.parts and "valid" not in present and not config.data.valid:
            raise InputError("the data no longer has the validation part that the run uses")
        return tuple(part for part in previous.parts if part in present)
    if previous.hold_out.fraction is not None:
        present.discard("valid")
    if previous.hold_out.fraction == 0 and not config.data.valid:  # sets go with validation
        present.discard("test")
    return tuple(part for part in _USES if part in present)


def _to_train(parts: Parts, used: Sequence[Part]) -> FramesInput:
    (_, source), *others = parts.items()
    for part, _ in others:
        unused = f"its {part} part is left out of training"
        source = source.with_notice(_USES[part] if part in used else unused)
    return source


def _paths(texts: Sequence[str]) -> list[Path]:
    return [text_to_path(text) for text in texts]


def _was_piped(texts: Sequence[str], stored: StoredFrames) -> bool:
    return stored.labels.file.piped and any(map(is_piped, _paths(texts)))
