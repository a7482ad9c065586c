"""The config keys of a frames run, beyond those of all training."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import field

from gputui.engine.config.parsers import NAME, NAMES, PATHS, Parser
from gputui.engine.config.schema import Section, fixed, live
from gputui.engine.io.tables.config import MissingKey, TableConfig
from gputui.engine.text import printable
from gputui.engine.training.config import SeqLength, TrainConfig, TrainingConfig, TrainingDataConfig


def _parse_size(value: Any, base: Path) -> str | None:
    sides = value if isinstance(value, list | tuple) else re.split(r"[xX×,]", str(value))
    words = [str(side).strip() for side in sides]
    is_size = all(re.fullmatch(r"[1-9][0-9]{0,3}", word) and int(word) <= 4096 for word in words)
    return "x".join(words) if value == "" or (is_size and len(words) in (1, 2)) else None


def _parse_weights(value: Any, base: Path) -> str | None:
    if isinstance(value, dict):  # as Keras's `fit` takes them
        value = ",".join(f"{name}:{weight}" for name, weight in value.items())
    return printable(value) if isinstance(value, str) else None


_WEIGHTS = Parser(_parse_weights, expects="balanced, or a list such as cat:1,dog:2.5")
_SIZE = Parser(_parse_size, expects="a side such as 64, or height x width such as 48x64, to 4,096")


class FramesDataConfig(TrainingDataConfig, frozen=True):
    """Adds the files of features and labels to the `data` keys."""

    frames: Annotated[
        tuple[str, ...],
        live("the rows: a table, an .npz, or a folder of images or arrays", parser=PATHS),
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
        Literal["auto", "classes", "multilabel", "regression"],
        fixed("what labels are; auto takes text and whole numbers for classes", sized=True),
    ] = "auto"
    buffer: Annotated[
        Literal["auto", "shuffled", "sequences"],
        fixed("single rows, or sequences in slots; auto follows the data", sized=True),
    ] = "auto"
    target: Annotated[
        tuple[str, ...],
        fixed("the arrays of labels, or a table's columns by name or number from 1", parser=NAMES),
    ] = ()
    sequence: Annotated[str, fixed("tables: a column that is the same within a sequence")] = ""
    inputs: Annotated[
        tuple[str, ...], fixed("arrays: those that the model takes, by name", parser=NAMES)
    ] = ()
    autoencoder: Annotated[
        bool, fixed("there are no labels, and the model gives back its input", sized=True)
    ] = False
    text: Annotated[
        tuple[str, ...], fixed("tables: columns of free text, to count by word", parser=NAMES)
    ] = ()
    weight: Annotated[str, fixed("tables: a column of sample weights", parser=NAME)] = ""
    class_weight: Annotated[
        str, fixed("multiplies each class's loss in training", parser=_WEIGHTS)
    ] = ""
    image_size: Annotated[
        str, fixed("the size that images are decoded to; none follows the files", parser=_SIZE)
    ] = ""
    image_channels: Annotated[
        Literal["auto", "grey", "rgb"], fixed("auto is grey only if every image file is")
    ] = "auto"
    ignore: Annotated[int, fixed("a label that is no class and adds no loss")] | None = None
    quantiles: Annotated[
        bool, fixed("tables: the mlp encodes numbers by quantile, and flags gaps", sized=True)
    ] = False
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
            return f"{train.batch_size} rows", "train.batch_size"
        return f"{train.batch_size} × {train.seq_length}", "train.batch_size or train.seq_length"
