"""Describes a frames run's prepared data, and reads it from the cache."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.pipes import is_piped
from gputui.engine.run_spec import RunSpec
from gputui.engine.sharding import check_split
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import preparation, shuffle
from gputui.engine.tasks.frames.data.batches import FrameBatchPlan, plan_batches
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.preparation import PreparedFrames
from gputui.engine.tasks.frames.data.splits import FrameSplits
from gputui.engine.tasks.frames.data.stored import (
    BufferKind,
    FrameSchema,
    LabelKind,
    StoredArray,
    StoredFrames,
)

_READ_KEYS = ("seed", "data.", "frames.", "points.")
_DEFAULT_FRACTION = 0.1
_DEFAULT_MAX_HELD_OUT = 10_000


class FrameSet(msgspec.Struct, frozen=True, tag="frames", tag_field="task"):
    """A frames run's prepared features and labels.

    `open` reads the run's data folder, and the other methods read the cache.
    """

    schema: FrameSchema = msgspec.field(name="form")
    train: StoredFrames
    """The frames of the training files, including those that are held out."""
    valid: StoredFrames | None
    sets: dict[str, StoredFrames]
    fraction: float
    cutoff: int
    """A sequence, or a frame if there are none, is held out if its index has a lower hash."""
    held_out: StoredArray | None = msgspec.field(name="held")
    """The indices of the held-out sequences or frames."""
    frames: int
    """The number of frames kept for training."""
    sequences: int
    longest: int
    """The frames in the longest training sequence, or 0."""

    @classmethod
    def prepare(cls, chosen: keys.Values, on_progress: OnProgress | None = None) -> "FrameSet":
        """Reads the files that the user's settings name, and decides what those leave open."""
        config = keys.build_from(FramesRunConfig, chosen, *_READ_KEYS)
        fraction = 0.0 if config.data.valid else chosen.get("valid.fraction")
        with wrap_os_errors("cannot prepare the frames"):
            return _prepare_all(config, fraction, None, on_progress)

    def reread(self, config: FramesRunConfig, on_progress: OnProgress | None = None) -> "FrameSet":
        """Prepares the files as they are now, with the same classes and the same frame shape."""
        with wrap_os_errors("cannot prepare the frames"):
            reread = _prepare_all(config, self.fraction, self, on_progress)
        return self if reread._content == self._content else reread

    @property
    def kind(self) -> LabelKind:
        return self.schema.kind

    @property
    def buffer(self) -> BufferKind:
        return self.schema.buffer

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one frame's features."""
        return self.schema.shape

    @property
    def outputs(self) -> int:
        """The number of classes, or of regression targets."""
        return self.schema.outputs

    @property
    def classes(self) -> tuple[str, ...]:
        return self.schema.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The features' names, if they came from a table."""
        return self.schema.columns

    @property
    def stored(self) -> list[StoredFile]:
        parts = [self.train, *([self.valid] if self.valid else []), *self.sets.values()]
        held_out = [self.held_out.file] if self.held_out else []
        return [*(file for part in parts for file in part.stored), *held_out]

    def check(self, config: FramesRunConfig, towers: int = 1) -> None:
        """Refuses a batch too small to split among the towers."""
        check_split(config.train.batch_size, towers)

    def updates(self, config: FramesRunConfig) -> int:
        """Returns the first epoch's steps. With sequences, others may differ by a few."""
        if self.buffer == "shuffled":
            return -(-self.frames // config.train.batch_size)
        folder = cache.folder()
        kept = MappedFrames(
            self.train, folder, self.held_out.open(folder) if self.held_out else None
        )
        return len(plan_batches(kept, self.buffer, config, 0))

    def training_key(self, config: FramesRunConfig) -> str:
        """Returns a key that changes when the same batch index would mean other frames."""
        time = config.train.seq_length if self.buffer == "sequences" else 1
        return f"{self._split_key} {config.train.batch_size} {time}"

    @property
    def validation_key(self) -> str:
        """A key that changes when validation scores stop being comparable. Empty without any."""
        return self.valid.key if self.valid else self._split_key if self.held_out else ""

    def open(self, folder: Path) -> FrameSplits:
        held_out = self.held_out.open(folder) if self.held_out else None
        valid = MappedFrames(self.valid, folder) if self.valid else None
        if valid is None and held_out is not None:
            valid = MappedFrames(self.train, folder, held_out, only_held_out=True)
        named = {name: MappedFrames(frames, folder) for name, frames in self.sets.items()}
        return FrameSplits(self.schema, MappedFrames(self.train, folder, held_out), valid, named)

    def prepare_eval_frames(
        self,
        paths: Sequence[Path | str],
        config: FramesRunConfig,
        on_progress: OnProgress | None = None,
    ) -> StoredFrames:
        """Prepares other frames to score. Two .npy files are the features and their labels."""
        files = [text_to_path(path) if isinstance(path, str) else path for path in paths]
        if not files:
            raise InputError("no frames given: name an .npz, a folder or a table")
        with wrap_os_errors("cannot prepare the frames"):
            return preparation.prepare(files, (), config, self.schema, on_progress).frames

    def eval_plan(self, frames: StoredFrames, config: FramesRunConfig) -> FrameBatchPlan:
        """Batches the frames that `prepare_eval_frames` returned, in order."""
        return plan_batches(MappedFrames(frames, cache.folder()), self.buffer, config)

    @property
    def _split_key(self) -> str:
        return f"{self.train.key} {self.held_out.file.digest if self.held_out else 'all'}"

    @property
    def _content(self) -> object:
        sets = {name: frames.key for name, frames in self.sets.items()}
        return self._split_key, self.validation_key, sets, [file.in_place for file in self.stored]


def _prepare_all(
    config: FramesRunConfig,
    fraction: float | None,
    previous: FrameSet | None,
    on_progress: OnProgress | None,
) -> FrameSet:
    def read(
        texts: Sequence[str],
        labels: Sequence[str],
        key: str,
        schema: FrameSchema | None,
        old: StoredFrames | None,
    ) -> PreparedFrames:
        paths, label_paths = ([text_to_path(text) for text in each] for each in (texts, labels))
        if schema and old and old.labels.file.piped and any(map(is_piped, paths)):
            return PreparedFrames(schema, old)
        return preparation.prepare(paths, label_paths, config, schema, on_progress, key)

    data = config.data
    if not data.frames:
        raise InputError("no frames given: name an .npz, a folder or a table (data.frames)")
    if data.valid_labels and not data.valid:
        raise InputError("data.valid_labels needs data.valid: the features that they label")
    schema, old, old_valid = (
        (previous.schema, previous.train, previous.valid) if previous else (None,) * 3
    )
    prepared = read(data.frames, data.labels, "data.labels", schema, old)
    schema, train, valid = prepared.schema, prepared.frames, None
    if data.valid:
        valid = read(data.valid, data.valid_labels, "data.valid_labels", schema, old_valid).frames
    sets = {
        name: read(texts, (), "", schema, previous.sets.get(name) if previous else None).frames
        for name, texts in data.sets.items()
    }
    fraction, cutoff, held_out = _split(
        train, fraction, config.seed, previous.cutoff if previous else 0
    )
    frames, sequences, longest = train.frames - (held_out.shape[0] if held_out else 0), 0, 0
    if train.lengths:
        kept = MappedFrames(
            train, cache.folder(), held_out.open(cache.folder()) if held_out else None
        )
        frames, sequences, longest = len(kept), len(kept.lengths), int(kept.lengths.max())
    return FrameSet(
        schema=schema,
        train=train,
        valid=valid,
        sets=sets,
        fraction=fraction,
        cutoff=cutoff,
        held_out=held_out,
        frames=frames,
        sequences=sequences,
        longest=longest,
    )


def _split(
    train: StoredFrames, fraction: float | None, seed: int, cutoff: int
) -> tuple[float, int, StoredArray | None]:
    """Holds out part of `train`. Returns the fraction, the hash cutoff and the held-out indices."""
    count = train.sequences or train.frames
    if fraction is None:
        default = float(f"{min(_DEFAULT_FRACTION, _DEFAULT_MAX_HELD_OUT / train.frames):.3g}")
        fraction = default if count > 1 else 0.0
        max_size = _DEFAULT_MAX_HELD_OUT
    else:
        max_size = count
    if not fraction:
        return 0.0, 0, None
    if count < 2:
        raise InputError(
            f"there is only one {'sequence' if train.sequences else 'frame'}, so none can be held "
            "out: add more, name a file to validate on, or start with valid.fraction=0"
        )
    size = min(max(round(fraction * count), 1), count - 1, max_size)
    held_out, cutoff = shuffle.hold_out(count, size, seed, cutoff)
    return fraction, cutoff, StoredArray.store("the held-out rows", [held_out], "<i8")


FramesRun = RunSpec[FramesRunConfig, FrameSet]
