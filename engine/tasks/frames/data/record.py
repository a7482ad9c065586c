"""The data of a frames run: what it trains on, what it holds out, and the sets it is scored on."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.jobs import RunSpec
from gputui.engine.pipes import is_piped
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
_USUAL_FRACTION = 0.1
_USUAL_MOST_HELD = 10_000


class FrameSet(msgspec.Struct, frozen=True, tag="frames", tag_field="task"):
    """A `folder` is the run's own, as for `cache.locate`. Other methods read the cache."""

    form: FrameSchema
    train: StoredFrames
    """With the held-out share still in it."""
    valid: StoredFrames | None
    sets: dict[str, StoredFrames]
    fraction: float
    cutoff: int
    """Sequences, or frames where there are none, whose index has a lower hash are held out."""
    held: StoredArray | None
    """Their indices."""
    frames: int
    """Kept for training."""
    sequences: int
    longest: int
    """Frames in training's longest sequence, or 0."""

    @classmethod
    def prepare(cls, chosen: keys.Values, on_progress: OnProgress | None = None) -> "FrameSet":
        """Read the files that a user's keys name, and decide what those keys leave open."""
        config = keys.build_from(FramesRunConfig, chosen, *_READ_KEYS)
        fraction = 0.0 if config.data.valid else chosen.get("valid.fraction")
        with wrap_os_errors("cannot prepare the frames"):
            return _make(config, fraction, None, on_progress)

    def reread(self, config: FramesRunConfig, on_progress: OnProgress | None = None) -> "FrameSet":
        """The files as they are now, with the same classes and the same shape of a frame."""
        with wrap_os_errors("cannot prepare the frames"):
            again = _make(config, self.fraction, self, on_progress)
        return self if again._content == self._content else again

    @property
    def kind(self) -> LabelKind:
        return self.form.kind

    @property
    def buffer(self) -> BufferKind:
        return self.form.buffer

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one frame's features."""
        return self.form.shape

    @property
    def outputs(self) -> int:
        """Classes, or targets."""
        return self.form.outputs

    @property
    def classes(self) -> tuple[str, ...]:
        return self.form.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The features' names, if they came from a table."""
        return self.form.columns

    @property
    def stored(self) -> list[StoredFile]:
        parts = [self.train, *([self.valid] if self.valid else []), *self.sets.values()]
        held = [self.held.file] if self.held else []
        return [*(file for part in parts for file in part.stored), *held]

    def check(self, config: FramesRunConfig, towers: int = 1) -> None:
        """Refuse settings that do not go with this data, and a batch too small to share."""
        check_split(config.train.batch_size, towers)

    def updates(self, config: FramesRunConfig) -> int:
        """Steps in the first epoch. With sequences, others differ by a few."""
        if self.buffer == "shuffled":
            return -(-self.frames // config.train.batch_size)
        folder = cache.folder()
        kept = MappedFrames(self.train, folder, self.held.open(folder) if self.held else None)
        return len(plan_batches(kept, self.buffer, config, 0))

    def training_key(self, config: FramesRunConfig) -> str:
        """Changes when a position in an epoch would mean other frames."""
        time = config.train.seq_length if self.buffer == "sequences" else 1
        return f"{self._split_key} {config.train.batch_size} {time}"

    @property
    def validation_key(self) -> str:
        """Changes when validation's scores can no longer be compared. Empty if there is none."""
        return self.valid.key if self.valid else self._split_key if self.held else ""

    def open(self, folder: Path) -> FrameSplits:
        held = self.held.open(folder) if self.held else None
        valid = MappedFrames(self.valid, folder) if self.valid else None
        if valid is None and held is not None:
            valid = MappedFrames(self.train, folder, held, only_held_out=True)
        named = {name: MappedFrames(frames, folder) for name, frames in self.sets.items()}
        return FrameSplits(self.form, MappedFrames(self.train, folder, held), valid, named)

    def read_extra(
        self,
        paths: Sequence[Path | str],
        config: FramesRunConfig,
        on_progress: OnProgress | None = None,
    ) -> StoredFrames:
        """Prepare other frames to score. Two .npy files are the features and their labels."""
        files = [text_to_path(path) if isinstance(path, str) else path for path in paths]
        if not files:
            raise InputError("no frames given: name an .npz, a folder or a table")
        with wrap_os_errors("cannot prepare the frames"):
            return preparation.prepare(files, (), config, self.form, on_progress).frames

    def extra_plan(self, extra: StoredFrames, config: FramesRunConfig) -> FrameBatchPlan:
        return plan_batches(MappedFrames(extra, cache.folder()), self.buffer, config)

    @property
    def _split_key(self) -> str:
        return f"{self.train.key} {self.held.file.digest if self.held else 'all'}"

    @property
    def _content(self) -> object:
        sets = {name: frames.key for name, frames in self.sets.items()}
        return self._split_key, self.validation_key, sets, [file.in_place for file in self.stored]


def _make(
    config: FramesRunConfig,
    fraction: float | None,
    before: FrameSet | None,
    on_progress: OnProgress | None,
) -> FrameSet:
    def read(
        texts: Sequence[str],
        labels: Sequence[str],
        key: str,
        form: FrameSchema | None,
        old: StoredFrames | None,
    ) -> PreparedFrames:
        paths, label_paths = ([text_to_path(text) for text in each] for each in (texts, labels))
        if form and old and old.labels.file.piped and any(map(is_piped, paths)):
            return PreparedFrames(form, old)
        return preparation.prepare(paths, label_paths, config, form, on_progress, key)

    data = config.data
    if not data.frames:
        raise InputError("no frames given: name an .npz, a folder or a table (data.frames)")
    if data.valid_labels and not data.valid:
        raise InputError("data.valid_labels needs data.valid: the features that they label")
    form, old, old_valid = (before.form, before.train, before.valid) if before else (None,) * 3
    made = read(data.frames, data.labels, "data.labels", form, old)
    form, train, valid = made.form, made.frames, None
    if data.valid:
        valid = read(data.valid, data.valid_labels, "data.valid_labels", form, old_valid).frames
    sets = {
        name: read(texts, (), "", form, before.sets.get(name) if before else None).frames
        for name, texts in data.sets.items()
    }
    fraction, cutoff, held = _split(train, fraction, config.seed, before.cutoff if before else 0)
    frames, sequences, longest = train.frames - (held.shape[0] if held else 0), 0, 0
    if train.lengths:
        kept = MappedFrames(train, cache.folder(), held.open(cache.folder()) if held else None)
        frames, sequences, longest = len(kept), len(kept.lengths), int(kept.lengths.max())
    return FrameSet(form, train, valid, sets, fraction, cutoff, held, frames, sequences, longest)


def _split(
    train: StoredFrames, fraction: float | None, seed: int, cutoff: int
) -> tuple[float, int, StoredArray | None]:
    count = train.sequences or train.frames
    if fraction is None:
        usual = float(f"{min(_USUAL_FRACTION, _USUAL_MOST_HELD / train.frames):.3g}")
        fraction = usual if count > 1 else 0.0
        most = _USUAL_MOST_HELD
    else:
        most = count
    if not fraction:
        return 0.0, 0, None
    if count < 2:
        raise InputError(
            f"there is only one {'sequence' if train.sequences else 'frame'}, so none can be held "
            "out: add more, name a file to validate on, or start with valid.fraction=0"
        )
    wanted = min(max(round(fraction * count), 1), count - 1, most)
    held, cutoff = shuffle.hold_out(count, wanted, seed, cutoff)
    return fraction, cutoff, StoredArray.store("the held-out rows", [held], "<i8")


FramesRun = RunSpec[FramesRunConfig, FrameSet]
