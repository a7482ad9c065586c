"""Converts the cells of a record's field to numbers: amounts, lists, or codes of categories."""

import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gputui.engine.io.records import cells
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.records.record_file import ArrowArray, RecordBatch, is_list
from gputui.engine.io.tables import kinds
from gputui.engine.io.tables.kinds import Kind
from gputui.engine.io.tables.matrix import float_type
from gputui.engine.text import excerpt

_MAX_CATEGORY_LENGTH = 100


def category_name(cell: str) -> str:
    """Gives a category one spelling in every format, which is safe to store and to show."""
    if cell.lower() in kinds.BOOLEANS:
        return cell.lower()
    return excerpt(unicodedata.normalize("NFC", " ".join(cell.split())), _MAX_CATEGORY_LENGTH)


class Codes:
    """Numbers the distinct cells of a column in order of appearance, up to a limit."""

    def __init__(
        self,
        limit: float = math.inf,
        is_absent: Callable[[str], bool] = cells.is_absent_text,
        spell: Callable[[str], str] = category_name,
    ) -> None:
        self._limit, self._is_absent, self._spell = limit, is_absent, spell
        self._codes: dict[str, int] = {}
        self.absent: set[str] = set()
        """The spellings of a missing value that were seen."""

    @property
    def cells(self) -> list[str]:
        return list(self._codes)

    @property
    def overflowed(self) -> bool:
        return len(self._codes) > self._limit

    def afresh(self) -> "Codes":
        """Returns codes that read cells in the same way, have seen none, and have no limit."""
        return Codes(math.inf, self._is_absent, self._spell)

    def encode(self, texts: ArrowArray) -> NDArray[np.float64]:
        """Returns each cell's code, or NaN if it is missing. Past the limit, codes mean nothing."""
        if self.overflowed:
            return np.zeros(len(texts))
        return map_distinct(texts, self._code)

    def _code(self, cell: str) -> float:
        if self._is_absent(cell):
            self.absent.add(cell)
            return math.nan
        return 0 if self.overflowed else self._codes.setdefault(self._spell(cell), len(self._codes))


@dataclass
class Column:
    """A field that is being read. It goes on from one shard to the next."""

    name: str
    kind: Kind
    """An `empty` column takes another kind once it has shown a value."""
    width: int = 1
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float64))
    codes: Codes | None = None
    """Set if the cells are read as categories."""
    optional: bool = False
    """The user did not name the column, so it is left out if it proves to be of no use."""
    example: str = ""

    @classmethod
    def of(cls, sample: RecordBatch, at: int, kind: Kind, codes: Codes | None = None) -> "Column":
        """Describes the sample's column number `at`."""
        column = cls(sample.names[at], kind, codes=codes)
        values = sample.columns[at]
        if kind == "list":
            values = _as_lists(sample, at)
            column.width = next((n for n in values.value_lengths().to_pylist() if n), 0)
            if not column.width:
                raise sample.error(0, at, "the list is empty or missing")
            values = values.flatten()
        if not codes and kinds.is_number_type(values.type) and not pa.types.is_decimal(values.type):
            column.dtype = float_type(pa.array([], values.type).to_numpy(False).dtype)
        return column

    @property
    def names(self) -> list[str]:
        """A name for each of the numbers that a cell becomes."""
        if self.kind != "list":
            return [self.name]
        return [f"{self.name}[{place + 1}]" for place in range(self.width)]

    def convert(self, batch: RecordBatch, at: int, mark: DecimalMark | None) -> NDArray[Any]:
        """Returns the batch's column number `at` as [rows, width] numbers."""
        if self.kind == "empty" and not self.codes:
            self.kind = kinds.classify(batch, at)
            if self.kind in ("words", "text", "list", "dates", "units") and self.optional:
                self.kind, self.codes = "words", Codes(kinds.MAX_CATEGORIES)
        if self.codes:
            return self.codes.encode(batch.texts(at))[:, None]
        if self.kind == "list":
            return self._spread(batch, at)
        values = batch.columns[at]
        values = values if kinds.is_number_type(values.type) else batch.texts(at)
        return _to_numbers(values, mark, lambda row, why: batch.error(row, at, why))[:, None]

    def _spread(self, batch: RecordBatch, at: int) -> NDArray[Any]:
        lists = _as_lists(batch, at)
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        if (uneven := np.flatnonzero((lengths != self.width) & (lengths > 0))).size:
            row = int(uneven[0])
            reason = f"the list has {lengths[row]:,} numbers, and those before it have"
            raise batch.error(row, at, f"{reason} {self.width:,}; see points.columns")
        rows = np.flatnonzero(lengths)
        values = lists.flatten()
        if pa.types.is_nested(values.type):
            raise batch.error(int(rows[0]), at, "the list holds lists, and not numbers")
        numbers = _to_numbers(
            values, "point", lambda i, why: batch.error(int(rows[i // self.width]), at, why)
        ).reshape(-1, self.width)
        if len(rows) == len(lists):
            return numbers
        spread = np.full((len(lists), self.width), np.nan, numbers.dtype)
        spread[rows] = numbers
        return spread


def _as_lists(batch: RecordBatch, at: int) -> ArrowArray:
    """Returns a column as Arrow lists. A CSV file has them as text, such as `[0.5, 2]`."""
    if is_list(batch.columns[at].type):
        return batch.columns[at]
    texts = pc.utf8_trim(batch.texts(at), "[] \t\n")
    absent = pc.is_in(texts, pa.array(cells.MISSING_SPELLINGS))
    return pc.split_pattern_regex(pc.if_else(absent, None, texts), r"\s*,\s*|\s+")


def _to_numbers(
    values: ArrowArray, mark: DecimalMark | None, error: Callable[[int, str], Exception]
) -> NDArray[Any]:
    """Converts numbers or their text to floats, with NaN for a missing value."""
    if kinds.is_number_type(values.type) or mark != "comma":
        try:
            is_float = pa.types.is_floating(values.type)
            floats = values if is_float else values.cast(pa.float64(), safe=False)
            return np.asarray(floats.to_numpy(zero_copy_only=False))
        except pa.ArrowException:
            pass
    texts = values.cast(pa.string())

    def parse(cell: str) -> float:
        value = math.nan if cells.is_absent(cell) else cells.parse(cell, mark)
        value = kinds.BOOLEANS.get(cell.lower(), value)
        if value is None:
            row = pc.utf8_trim_whitespace(texts).index(cell).as_py()
            raise error(max(row, 0), _describe_bad_cell(cell, mark))
        return value

    return map_distinct(texts, parse)


def map_distinct(texts: ArrowArray, convert: Callable[[str], float]) -> NDArray[np.float64]:
    """Converts each distinct cell once, in order of appearance. A null counts as empty."""
    encoded = texts.fill_null("").dictionary_encode()
    values = np.array([convert(cell.strip()) for cell in encoded.dictionary.to_pylist()], float)
    return np.asarray(values[encoded.indices.to_numpy()])


def _describe_bad_cell(cell: str, mark: DecimalMark | None) -> str:
    problem = f"'{excerpt(cell)}' is not a number"
    if cells.is_number(cell):
        return f"{problem} with a decimal {mark or 'point'} (see points.decimal)"
    return (
        f"{problem}; correct it, empty it if it is missing, or choose other points.columns. If the "
        "column holds no amounts, name it in points.categories or points.ids"
    )
