"""Describes a frames run's prepared data, and reads it from the cache."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gputui.engine.config import keys
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.tables.config import NEW_RUN_DEFAULTS
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.run_spec import RunSpec
from gputui.engine.sharding import check_split
from gputui.engine.tasks.frames.config import FramesRunConfig
from gputui.engine.tasks.frames.data import class_weights, preparation
from gputui.engine.tasks.frames.data.array_names import Part
from gputui.engine.tasks.frames.data.batches import FrameBatchPlan, plan_batches
from gputui.engine.tasks.frames.data.holdout import HoldOut, strata
from gputui.engine.tasks.frames.data.inputs import (
    find_inputs,
    is_one_npy,
    to_score,
)
from gputui.engine.tasks.frames.data.mapped import MappedFrames, WeightShapes, weight_shapes
from gputui.engine.tasks.frames.data.preparation import Fitting
from gputui.engine.tasks.frames.data.sets import PreparedSets, prepare_sets
from gputui.engine.tasks.frames.data.splits import FrameSplits
from gputui.engine.tasks.frames.data.stored import (
    BufferKind,
    FrameSchema,
    LabelKind,
    StoredArray,
    StoredFrames,
)
from gputui.engine.training.config import BUILT_IN_MODELS

_READ_KEYS = ("seed", "data.", "frames.", "points.")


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
    class_cutoffs: tuple[tuple[int, int], ...] = ()
    """If the split is stratified, each class with the cutoff that it has instead of `cutoff`."""
    class_weights: dict[str, tuple[float, ...]] = {}
    """What each class's loss is multiplied by in training, by target."""
    parts: tuple[Part, ...] = ()
    """The parts of the training files that became `valid` and the set `test`."""
    keras_loss: bool = False
    """Whether the loss follows Keras's `compute_loss`. Older runs keep the loss that they had."""

    @classmethod
    def prepare(
        cls,
        chosen: keys.Values,
        on_progress: OnProgress | None = None,
        inherited: FeatureEncoding | None = None,
    ) -> "FrameSet":
        """Reads the files that the user's settings name, and decides what those leave open.

        A table is encoded as `inherited` says, if the run starts from another's weights.
        """
        config = keys.build_from(FramesRunConfig, keys.merge(NEW_RUN_DEFAULTS, chosen), *_READ_KEYS)
        fraction = 0.0 if config.data.valid else chosen.get("valid.fraction")
        own_model = chosen.get("model.name", BUILT_IN_MODELS[0]) not in BUILT_IN_MODELS
        keep_integers = own_model and not chosen.get("frames.standardise")
        fitting = Fitting(HoldOut(fraction, config.seed), inherited, keep_integers)
        with wrap_os_errors("cannot prepare the data"):
            paths = [text_to_path(text) for text in config.data.frames]
            # With a built-in model, it is far likelier that the labels were forgotten.
            if own_model and not config.data.labels and is_one_npy(paths):
                config = replace(config, frames=replace(config.frames, autoencoder=True))
            return _prepare_all(config, fitting, on_progress)

    def reread(self, config: FramesRunConfig, on_progress: OnProgress | None = None) -> "FrameSet":
        """Prepares the files as they are now, with the same classes and the same frame shape."""
        with wrap_os_errors("cannot prepare the data"):
            reread = _prepare_all(config, self, on_progress)
        if reread._weight_shapes != self._weight_shapes:
            raise InputError(
                "a run's data cannot gain or lose its sample weights, or change their shape. "
                "Start a new run, with model.init_from to keep what this one has learned"
            )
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
        train_shapes, scored_shapes = self._weight_shapes
        scored = partial(MappedFrames, folder=folder, weight_shapes=scored_shapes)
        valid = scored(self.valid) if self.valid else None
        if valid is None and held_out is not None:
            valid = scored(self.train, held_out=held_out, only_held_out=True)
        named = {name: scored(frames) for name, frames in self.sets.items()}
        train = MappedFrames(
            self.train,
            folder,
            held_out,
            class_weights=self.class_weights,
            weight_shapes=train_shapes,
        )
        return FrameSplits(self.schema, train, valid, named)

    def prepare_eval_frames(
        self,
        paths: Sequence[Path | str],
        config: FramesRunConfig,
        on_progress: OnProgress | None = None,
    ) -> StoredFrames:
        """Prepares other frames to score. Two .npy files are the features and their labels."""
        files = [text_to_path(path) if isinstance(path, str) else path for path in paths]
        if not files:
            raise InputError("no data given: name an .npz, a folder or a table")
        with wrap_os_errors("cannot prepare the data"):
            inputs = [to_score(each, "test", "valid") for each in find_inputs(files, config.frames)]
            return preparation.prepare(inputs, config, self.schema, on_progress).frames

    def eval_plan(self, frames: StoredFrames, config: FramesRunConfig) -> FrameBatchPlan:
        """Batches the frames that `prepare_eval_frames` returned, in order."""
        return plan_batches(MappedFrames(frames, cache.folder()), self.buffer, config)

    @property
    def _weight_shapes(self) -> tuple[WeightShapes, WeightShapes]:
        """Those of training and of all the scored sets, since a worker has one graph for each."""
        if not self.keras_loss:
            return {}, {}
        scored, targets = [self.valid or self.train, *self.sets.values()], self.schema.targets
        return weight_shapes(targets, [self.train]), weight_shapes(targets, scored)

    @property
    def _split_key(self) -> str:
        return f"{self.train.key} {self.held_out.file.digest if self.held_out else 'all'}"

    @property
    def _content(self) -> object:
        sets = {name: frames.key for name, frames in self.sets.items()}
        return self._split_key, self.validation_key, sets, [file.in_place for file in self.stored]


def _prepare_all(
    config: FramesRunConfig,
    previous: FrameSet | Fitting,
    on_progress: OnProgress | None,
) -> FrameSet:
    if isinstance(previous, FrameSet):
        old = PreparedSets(
            previous.schema, previous.train, previous.valid, previous.sets, previous.parts
        )
        schema, train, valid, sets, parts = prepare_sets(config, old, on_progress)
        hold_out = HoldOut(previous.fraction, config.seed, previous.cutoff, previous.class_cutoffs)
    else:
        schema, train, valid, sets, parts = prepare_sets(config, previous, on_progress)
        hold_out = previous.hold_out._replace(fraction=0.0) if valid else previous.hold_out
    lengths = train.lengths.open(cache.folder()) if train.lengths else None
    labels = [] if schema.autoencoder else [*train.named_targets.values()] or [train.labels]
    classes = strata(labels, lengths, train.last_only)
    fraction, cutoff, rows, class_cutoffs = hold_out.choose(train.frames, train.sequences, classes)
    held_out = StoredArray.store("the held-out rows", [rows], "<i8") if len(rows) else None
    kept = MappedFrames(train, cache.folder(), rows)
    return FrameSet(
        schema=schema,
        train=train,
        valid=valid,
        sets=sets,
        fraction=fraction,
        cutoff=cutoff,
        held_out=held_out,
        frames=len(kept),
        sequences=len(kept.lengths),
        longest=int(kept.lengths.max(initial=0)),
        class_cutoffs=tuple(class_cutoffs),
        class_weights=class_weights.resolve(config.frames.class_weight, schema, kept),
        parts=parts,
        keras_loss=previous.keras_loss if isinstance(previous, FrameSet) else True,
    )


FramesRun = RunSpec[FramesRunConfig, FrameSet]
