"""Defines what is asked of a table, and the blocks of numbers that each of its files gives."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputui.engine.io.tables.config import MissingPolicy, TableConfig


class ExtraColumn(NamedTuple):
    """A column that is read in addition to the features, such as the labels."""

    column: int
    as_text: bool
    """Whether its cells are read as text, and appear in the blocks as codes."""


PickExtraColumns = Callable[[Sequence[str], Sequence[int], Sequence[int]], list[ExtraColumn]]
"""Picks the extra columns, given all names, the nonempty columns, and the text columns."""


class Features(NamedTuple):
    """The feature columns of an earlier table, which a later one must have too."""

    names: Sequence[str]
    """A list column has a name for each of its numbers, such as `v[1]`."""
    categorical: Collection[int] = ()
    header: Sequence[str] = ()
    """The names of all that table's columns, for a later one that has no header."""
    text: Collection[int] = ()
    """Those of the `categorical` columns that are free text."""


@dataclass(frozen=True)
class TableRequest:
    """Says which columns of a table to read, and how."""

    options: TableConfig = field(default_factory=TableConfig)
    missing: MissingPolicy = "refuse"
    use_categories: bool = False
    """Whether categories are features even if `points.columns` does not name them."""
    pick_extras: PickExtraColumns | None = None
    expected: Features | None = None
    text: Sequence[str] = ()
    """The columns to read as free text. With `use_categories`, sentences are so by default."""
    text_key: str = ""
    """The config key that gave `text`, for messages."""
    whole_arrays: bool = False
    """Whether an array gives all its columns, whatever `options` say of them."""
    keeps_float16: bool = False
    """Whether a table of nothing but float16 is held as that, and not as float32."""


class Block(NamedTuple):
    """Consecutive rows of one file."""

    values: NDArray[Any]
    """[rows, columns] of any numeric type, with a code for a category and NaN for no value."""
    numbers: Sequence[int]
    """Each row's line or row number, for messages."""
    done: float
    """The share of the file read so far."""
    unit: str = "row"
    ids: Sequence[list[str | None]] = ()


@dataclass(frozen=True)
class TableStream:
    """The chosen columns of one file, as blocks that can be read once."""

    names: tuple[str, ...]
    dtype: np.dtype[Any]
    blocks: Iterator[Block]
    notices: list[str] = field(default_factory=list)
    """What was skipped. The list is complete once the blocks have been read."""
    offset: int | None = None
    """The byte at which the matrix starts in the user's file, if it can be mapped as it is."""
    is_flat: bool = False
    """Whether the file is an array of one dimension, which is read as a column."""
