"""The config keys of a frames run, beyond those of all training."""

from typing import Annotated, Literal

from msgspec import field

from gputui.engine.config.parsers import NAMES, PATHS
from gputui.engine.config.schema import Section, fixed, live
from gputui.engine.io.tables.config import MissingKey, TableConfig
from gputui.engine.training.config import SeqLength, TrainConfig, TrainingConfig, TrainingDataConfig


class FramesDataConfig(TrainingDataConfig, frozen=True):
    """Adds the files of features and labels to the `data` keys."""

    frames: Annotated[
        tuple[str, ...], live("features and labels: .npz, a folder or a table", parser=PATHS)
    ] = ()
    labels: Annotated[
        tuple[str, ...], live("the labels, where data.frames is one .npy", parser=PATHS)
    ] = ()
    valid_labels: Annotated[
        tuple[str, ...], live("those of data.valid, likewise", parser=PATHS)
    ] = ()
    missing: MissingKey = "refuse"


class FramesTrainConfig(TrainConfig, frozen=True):
    """Adds the length of a chunk of a sequence to the `train` keys."""

    seq_length: SeqLength = 16


class FramesConfig(Section, frozen=True):
    """The `frames` keys: how features and labels are read."""

    kind: Annotated[
        Literal["auto", "classes", "regression"],
        fixed("what labels are; auto takes text and whole numbers for classes", sized=True),
    ] = "auto"
    buffer: Annotated[
        Literal["auto", "shuffled", "sequences"],
        fixed("single frames, or sequences in slots; auto follows the data", sized=True),
    ] = "auto"
    target: Annotated[
        tuple[str, ...],
        fixed("tables: the columns of labels, by name or number from 1", parser=NAMES),
    ] = ()
    sequence: Annotated[str, fixed("tables: a column that is the same within a sequence")] = ""
    ignore: Annotated[int, fixed("a label that is no class and adds no loss")] | None = None
    standardise: Annotated[
        bool, fixed("the model scales features and targets by the training data's", sized=True)
    ] = True


class FramesRunConfig(TrainingConfig, frozen=True):
    """The config of a frames run."""

    UNUSED_KEYS = ("points.standardise", "points.array")

    data: FramesDataConfig = field(default_factory=FramesDataConfig)
    train: FramesTrainConfig = field(default_factory=FramesTrainConfig)
    frames: FramesConfig = field(default_factory=FramesConfig)
    points: TableConfig = field(default_factory=TableConfig)

    def describe_batch(self) -> tuple[str, str]:
        train = self.train
        if self.frames.buffer == "shuffled":
            return f"{train.batch_size} frames", "train.batch_size"
        return f"{train.batch_size} × {train.seq_length}", "train.batch_size or train.seq_length"
