"""Defines what the reader of every format gives: named fields, and batches of Arrow columns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa

from gputui.engine.errors import InputError
from gputui.engine.io.records import fields
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.source_file import Source
from gputui.engine.text import decode

SAMPLE_RECORDS = 1000
"""How many of a file's first records show what its fields hold."""

ArrowArray: TypeAlias = Any
Declared = Literal["text", "categories", "dates"]


class NoRecords(InputError):
    """A file is well formed, but it is empty or holds something other than records."""


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of one file, with a column for each field that was asked for."""

    path: Path
    names: Sequence[str]
    columns: Sequence[ArrowArray]
    """A null is a value that the record lacks. In JSON, the type may vary between batches."""
    numbers: Sequence[int]
    """The line on which each record starts, or in Parquet its row, counted from 1."""
    done: float
    """The share of the file read so far."""
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.numbers)

    def texts(self, column: int) -> ArrowArray:
        """Returns a column as Arrow strings. Refuses one that holds lists."""
        values = self.columns[column]
        if pa.types.is_nested(values.type):
            row = max(values.is_valid().index(True).as_py(), 0)
            raise self.error(row, column, "it holds a list, and not one value")
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:  # bytes that are not UTF-8
            cells = values.cast(pa.large_binary()).to_pylist()
            return pa.array([cell and decode(cell) for cell in cells], pa.string())

    def error(self, row: int, column: int, reason: str) -> InputError:
        """Returns an error that names a cell's file, line and column."""
        where = f"{self.unit} {self.numbers[row]}, {fields.label(self.names[column])}"
        return InputError(f"{self.path}, {where}: {reason}")


class NumberFields(NamedTuple):
    """Fields that should hold numbers, which a CSV reader may then parse itself, for speed."""

    fields: Collection[int] = ()
    mark: DecimalMark | None = None


class RecordFile(ABC):
    """An open file of records. Its batches can be read once."""

    names: list[str]
    """The fields. A nested one has a name such as `translation.en`."""
    sample: RecordBatch
    """The first records, at least one, with all their fields."""
    index: Collection[int] = ()
    """The fields that name the rows, such as the index of a pandas table."""
    declared: Mapping[int, Declared] = MappingProxyType({})
    """What the file says that a field holds, where its values might pass for numbers."""
    separator: str | None = None
    """What is between the cells of a text table. Other formats declare their values' types."""
    keeps_empty_rows = False
    """Set this to get a text table's rows of nothing but separators, and not skip them."""

    def __init__(self, source: Source) -> None:
        self.source, self.path = source, source.path
        self.notices: list[str] = []
        """What was skipped. The list is complete once the batches have been read."""

    @abstractmethod
    def batches(
        self, chosen: Sequence[int], numbers: NumberFields | None = None
    ) -> Iterator[RecordBatch]:
        """Yields every record, with the `chosen` fields. Refuses a malformed one by its line."""

    def find(self, name: str, key: str) -> int:
        """Returns the one field that the setting `key` names, by name or by number from 1."""
        first, *others = fields.find(self.path, self.names, [name], key)
        if others:
            raise InputError(f"{key} names one column, not a range of them")
        return first

    def rename(self, names: Sequence[str]) -> None:
        """Gives the fields the names that another file has for them."""
        self.names, self.sample = list(names), replace(self.sample, names=names)

    def _batch(
        self,
        chosen: Sequence[int],
        columns: Sequence[ArrowArray],
        numbers: Sequence[int],
        done: float,
        unit: str = "line",
    ) -> RecordBatch:
        names = [self.names[field] for field in chosen]
        return RecordBatch(self.path, names, columns, numbers, done, unit)


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def pick_nested(table: Any, keys: Sequence[str | int]) -> ArrowArray:
    """Returns the values that a column's name, and then names within its structs, lead to."""
    column = table[keys[0]]
    for key in keys[1:]:
        column = column.flatten()[column.type.get_field_index(key)]
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def arrow_buffer(content: bytes) -> Any:
    """Copies the bytes, because an Arrow thread that frees Python's at exit aborts the process."""
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()
