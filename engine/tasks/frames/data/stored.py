"""The records of prepared frames: their schema, and the cache files that hold them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gputui.engine.io import cache
from gputui.engine.io.cache import StoredFile
from gputui.engine.io.report import Location
from gputui.engine.io.tables.encoding import FeatureEncoding
from gputui.engine.io.tables.identity import RowIdentity

LabelKind = Literal["classes", "multilabel", "regression"]
BufferKind = Literal["shuffled", "sequences"]


class Input(msgspec.Struct, frozen=True):
    """One of the arrays that the model takes."""

    shape: tuple[int, ...]
    """The shape of one frame."""
    dtype: Literal["float32", "int64"] = "float32"
    """Its type in batches. Only a user's model is given integers as they are."""


class Target(msgspec.Struct, frozen=True):
    """One of the arrays that the model predicts. Batches hold int64 classes, or else float32."""

    kind: LabelKind
    shape: tuple[int, ...]
    """The shape of one frame's labels in a batch: () for a class, or (8, 8) for a mask of them."""
    outputs: int
    """The classes, the last axis of multi-label rows, or all the numbers of a regression."""
    classes: tuple[str, ...] = ()
    ignored: int | None = None
    """The number that stands in batches for a label that is no class."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of the model's outputs for one frame, with a unit for each class."""
        return (*self.shape, self.outputs) if self.kind == "classes" else self.shape


class FrameSchema(msgspec.Struct, frozen=True):
    """The shapes and labels of the training files, which every other file must agree with.

    `shape` is that of the first input, and `kind`, `outputs` and `classes` are the first target's.
    """

    kind: LabelKind
    buffer: BufferKind
    shape: tuple[int, ...]
    """The shape of one frame's features."""
    outputs: int
    classes: tuple[str, ...]
    columns: tuple[str, ...]
    """The features' column names, if they came from a table."""
    target_columns: tuple[str, ...] = msgspec.field(name="targets")
    """The labels' column names, if they came from a table."""
    encoding: FeatureEncoding | None = None
    """How a table's cells become the features. Older runs took plain numbers, and lack this."""
    all_inputs: dict[str, Input] = {}
    all_targets: dict[str, Target] = {}
    """Older runs lack these two, so read `inputs` and `targets` instead."""
    autoencoder: bool = False
    """There are no labels, and the targets are the features."""
    images: bool = False
    """The features are decoded from image files, to `shape`: height, width and channels."""

    @property
    def inputs(self) -> dict[str, Input]:
        """The inputs by name. A single one has the name "", and is no dict in batches."""
        return self.all_inputs or {"": Input(self.shape)}

    @property
    def targets(self) -> dict[str, Target]:
        """The targets by name. A single one has the name "", and is no dict in batches."""
        shape = () if self.kind == "classes" else (self.outputs,)
        return self.all_targets or {"": Target(self.kind, shape, self.outputs, self.classes)}

    @property
    def is_binary(self) -> bool:
        """Whether there is one target, of two classes, in which every label counts."""
        (target, *others) = self.targets.values()
        two = target.kind == "classes" and target.outputs == 2
        return two and target.ignored is None and not others

    @property
    def table_encoding(self) -> FeatureEncoding:
        return self.encoding or FeatureEncoding(self.columns)


class StoredArray(msgspec.Struct, frozen=True, omit_defaults=True):
    """The location and shape of an array, in the cache or in a user's file."""

    file: StoredFile
    dtype: cache.NumericDtype
    shape: tuple[int, ...]
    offset: int = 0

    @classmethod
    def store(cls, what: str, blocks: Iterable[NDArray[Any]], dtype: DTypeLike) -> "StoredArray":
        """Joins blocks along their first axis into a cache file. There must be at least one row."""
        rows, rest = 0, ()
        with cache.draft(what) as draft:
            for block in blocks:
                draft.write(block.astype(dtype, copy=False).tobytes())
                rows, rest = rows + len(block), block.shape[1:]
            return cls(StoredFile(draft.keep(), draft.size), np.dtype(dtype).str, (rows, *rest))

    def open(self, folder: Path) -> NDArray[Any]:
        path = cache.locate(self.file, folder)
        return np.asarray(np.memmap(path, np.dtype(self.dtype), "r", self.offset, self.shape))

    @property
    def key(self) -> str:
        return f"{self.file.digest}{self.dtype}{'x'.join(map(str, self.shape))}"


class StoredFrames(msgspec.Struct, frozen=True, omit_defaults=True):
    """Locates the stored features and labels of one set of examples."""

    features: StoredArray
    labels: StoredArray
    """Class indices or targets for each frame. Its file's record holds the set's notices."""
    lengths: StoredArray | None = None
    padded: bool = False
    """The features are the user's own [sequences, longest, ...] and not [frames, ...]."""
    last_only: bool = False
    """Each sequence has one label, which is stored for all its frames."""
    files: tuple[tuple[str, int], ...] = ()
    """The name of each file that was joined, and its number of rows or frames."""
    regrouped: bool = False
    """Only in older runs, which lack `sources`: rows were moved to put each sequence together."""
    sources: StoredFile | None = None
    """The row of the files that each frame was, if rows were dropped or moved."""
    first_record: tuple[tuple[str, str], ...] = ()
    """The first features and the labels of a table's first row, by name."""
    named_inputs: dict[str, StoredArray] = {}
    named_targets: dict[str, StoredArray] = {}
    """All of them, if there are several. `features` and `labels` are then the first."""
    weights: dict[str, StoredArray] = {}
    """The sample weights by target, or under "" for all targets."""
    integer_inputs: tuple[str, ...] = ()
    """The inputs that batches hold as int64."""
    autoencoder: bool = False
    """`labels` is the same file as `features`."""
    row_names: StoredFile | None = None
    """The file of each image, as a JSON list."""

    def locate(self, rows: Iterable[int], folder: Path) -> list[Location]:
        """Returns each frame's file, and its row there from 1, or 0 for an image."""
        if not self.row_names:
            return [self.identity.locate(row, folder) for row in rows]
        listed = cache.locate(self.row_names, folder).read_bytes()
        names = msgspec.json.decode(listed, type=list[str])
        return [(names[row], 0) for row in rows]

    @property
    def identity(self) -> RowIdentity:
        return RowIdentity(self.files, self.sources)

    @property
    def frames(self) -> int:
        return self.labels.shape[0]

    @property
    def sequences(self) -> int:
        return self.lengths.shape[0] if self.lengths else 0

    @property
    def stored(self) -> list[StoredFile]:
        names = [self.row_names] if self.row_names else []
        return [*(array.file for array in self._arrays), *self.identity.stored, *names]

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(notice for file in self.stored for notice in file.notices)

    @property
    def key(self) -> str:
        """A string that changes whenever the content does."""
        keys = " ".join(array.key for array in self._arrays)
        return f"{keys} last" if self.last_only else keys

    @property
    def _arrays(self) -> list[StoredArray]:
        further = [*self.named_inputs.values()][1:] + [*self.named_targets.values()][1:]
        lengths = [self.lengths] if self.lengths else []
        return [self.features, self.labels, *lengths, *further, *self.weights.values()]
