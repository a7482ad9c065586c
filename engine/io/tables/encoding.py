"""Turns a raw table's rows into features, in a way that is fitted once and stored with the run."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.sampling import Indices, sample
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables import matrix
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.io.tables.raw_table import RawTable
from gputui.engine.io.tables.stream import Features
from gputui.engine.io.tables.words import MAX_WORDS, encode_words, learn_vocabulary
from gputui.engine.text import listing, pluralize

TrainingRows = Sequence[tuple[RawTable, Indices | None]]
"""Tables with the same features, each with the rows to fit to, or None for all."""

_OFFSET_SAMPLE_NUMBERS = 2**22


class FeatureEncoding(msgspec.Struct, frozen=True, omit_defaults=True):
    """Fills missing numbers, and gives each category a column of its own (one-hot encoding)."""

    columns: tuple[str, ...]
    """The table's columns, in order. The other fields refer to places in this."""
    fills: tuple[float, ...] = ()
    """What stands in for a missing number: the column's mean."""
    categories: dict[int, tuple[str, ...]] = {}
    """A cell that is missing, or is none of these, has 0 in each of their columns."""
    offsets: dict[int, float] = {}
    """What is subtracted from numbers, such as Unix times, that float32 could not tell apart."""
    header: tuple[str, ...] = ()
    """All the columns of the table, so that a later one can do without a header."""
    words: dict[int, tuple[str, ...]] = {}
    """The vocabulary of each column of free text. A word's column is 1 if the cell has it."""

    @classmethod
    def fit(cls, training: TrainingRows, *, for_float32: bool = False) -> "FeatureEncoding":
        first = training[0][0]
        names, categorical, header, text = first.expected
        sums, counts = np.zeros((2, len(names)))
        seen: dict[int, set[str]] = {place: set() for place in categorical if place not in text}
        texts: dict[int, Counter[str]] = {place: Counter() for place in text}
        for table, rows in training:
            for block, _ in table.blocks(rows):
                block = _features(table, block)
                present = ~np.isnan(block) if table.has_missing else True
                sums += block.sum(axis=0, dtype=np.float64, where=present)
                counts += np.sum(present, axis=0) if table.has_missing else len(block)
                for place, found in seen.items():
                    cells, codes = table.codes[table.features[place]], np.unique(block[:, place])
                    found.update(cells[int(code)] for code in codes[~np.isnan(codes)])
                for place, counted in texts.items():
                    counted.update(_cells(table.codes[table.features[place]], block[:, place]))
        fills = sums / np.maximum(counts, 1)
        fills[list(categorical)] = 0
        encoding = cls(
            columns=tuple(names),
            fills=tuple(fills.tolist()),
            categories={place: tuple(sorted(found)) for place, found in seen.items()},
            offsets=_fit_offsets(*training[0]) if for_float32 else {},
            header=tuple(header) if first.extras else (),
            words={
                place: learn_vocabulary(counted, MAX_WORDS // len(texts))
                for place, counted in texts.items()
            },
        )
        if not encoding.names:
            raise InputError(f"{first.path} has no values in the rows that are trained on")
        matrix.check_count(first.path, len(encoding.names))
        return encoding

    @property
    def expected(self) -> Features:
        return Features(self.columns, [*self.categories, *self.words], self.header, [*self.words])

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names, such as `colour=red` for a category and `note:late` for a word."""
        return tuple(name for place in range(len(self.columns)) for name in self._names_at(place))

    def _names_at(self, place: int) -> list[str]:
        name = self.columns[place]
        if place in self.categories:
            return [f"{name}={cell}" for cell in self.categories[place]]
        return [f"{name}:{word}" for word in self.words[place]] if place in self.words else [name]

    def changes(self, table: RawTable) -> bool:
        """Returns whether the features differ from the table's raw values."""
        unused = table.kept is not None or len(table.features) < len(table.names)
        return bool(self.categories or self.words or self.offsets or table.has_missing or unused)

    def encoder(self, table: RawTable) -> Callable[[Matrix], Matrix]:
        """Returns a function from a block of the table's values to its features."""
        codes = {at: table.codes[table.features[at]] for at in (*self.categories, *self.words)}
        encode = self.encoder_of(codes, table.has_missing)
        return lambda block: encode(_features(table, block))

    def encoder_of(
        self, codes: Mapping[int, Sequence[str]], has_missing: bool
    ) -> Callable[[Matrix], Matrix]:
        """The same for a block of just `columns`, given the cell that each code stands for."""
        one_hot = {}
        for place, known in self.categories.items():
            index = {cell: i for i, cell in enumerate(known)}
            # The last entry is for a missing cell.
            one_hot[place] = np.array([*(index.get(cell, -1) for cell in codes[place]), -1])

        def encode(raw: Matrix) -> Matrix:
            fill = has_missing and self.fills
            values = np.where(np.isnan(raw), self.fills, raw) if fill else raw
            parts, start = [], 0
            for place in sorted({*one_hot, *self.words}):
                if place in self.words:
                    spread = encode_words(_cells(codes[place], raw[:, place]), self.words[place])
                else:
                    found = one_hot[place][np.nan_to_num(raw[:, place], nan=-1).astype(np.int64)]
                    spread = found[:, None] == np.arange(len(self.categories[place]))
                parts += [values[:, start:place], spread]
                start = place + 1
            return self.subtract_offsets(
                np.hstack([*parts, values[:, start:]]) if parts else values
            )

        return encode

    def subtract_offsets(self, values: NDArray[Any]) -> NDArray[Any]:
        """Takes [rows, features] numbers that are otherwise encoded."""
        return values - self.feature_offsets if self.offsets else values

    @property
    def feature_offsets(self) -> NDArray[np.float64]:
        """The offset of each feature, which is 0 for most."""
        places = range(len(self.columns))
        return np.repeat([self.offsets.get(at, 0.0) for at in places], self.widths)

    @property
    def widths(self) -> list[int]:
        """The number of features that each column becomes."""
        return [len(self._names_at(at)) for at in range(len(self.columns))]

    def describe(self, path: Path) -> list[str]:
        """Returns notices of what was fitted to the table at `path`."""
        categories = [f"{self.columns[at]} ({len(each)})" for at, each in self.categories.items()]
        offsets = [f"{value:.10g} from {self.columns[at]}" for at, value in self.offsets.items()]
        notices = [f"one-hot encoded as categories: {listing(categories, 20)}"] * bool(categories)
        if words := [f"{self.columns[at]} ({len(each):,})" for at, each in self.words.items()]:
            notices.append(f"text is counted by word, with a column for each: {listing(words)}")
        if offsets:
            notices.append(f"subtracted {listing(offsets)}, so that float32 keeps values apart")
        return [file_notice(path, text) for text in notices]

    def describe_unseen(self, table: RawTable) -> list[str]:
        """Returns a notice that counts the table's cells whose categories were not fitted."""
        unseen = {}
        for place, known in self.categories.items():
            at = table.features[place]
            if codes := [code for code, cell in enumerate(table.codes[at]) if cell not in known]:
                blocks = table.blocks(table.kept)
                count = sum(int(np.isin(block[:, at], codes).sum()) for block, _ in blocks)
                if count:
                    unseen[table.names[at]] = count, table.codes[at][codes[0]]
        return unseen_notices(table.path, unseen)


def unseen_notices(path: Path, unseen: Mapping[str, tuple[int, str]]) -> list[str]:
    """Takes each column's number of cells whose categories were not fitted, and an example."""
    texts = [
        f"{name} ({pluralize(count, 'row')}, such as '{example}')"
        for name, (count, example) in unseen.items()
    ]
    notice = f"categories that no training row has are encoded as zeros: {listing(texts)}"
    return [file_notice(path, notice)] * bool(unseen)


def float32_offsets(values: NDArray[Any]) -> dict[int, float]:
    """Returns the middle of each column whose values differ by little for their size.

    float32 has 24 bits, so it rounds such values together unless that is subtracted first.
    """
    offsets = {}
    with np.errstate(over="ignore", invalid="ignore"):
        inexact = ((values.astype(np.float32) != values) & (values == values)).any(axis=0)
    for place in np.flatnonzero(inexact).tolist():
        column = values[:, place].astype(np.float64)
        middle, spread = float(np.nanmean(column)), float(np.nanmax(column) - np.nanmin(column))
        if spread and abs(middle) > spread * (2 if abs(middle) >= 2**24 else 2**14):
            offsets[place] = round(middle, -int(np.floor(np.log10(spread))))
    return offsets


def _fit_offsets(table: RawTable, rows: Indices | None) -> dict[int, float]:
    count = len(table.values) if rows is None else len(rows)
    chosen = sample(count, max(_OFFSET_SAMPLE_NUMBERS // len(table.names), 2))
    return float32_offsets(_features(table, table.values[chosen if rows is None else rows[chosen]]))


def _cells(cells: Sequence[str], codes: Matrix) -> list[str]:
    """Returns the text behind a column of codes. A missing cell is empty."""
    return ["" if math.isnan(code) else cells[int(code)] for code in codes.tolist()]


def _features(table: RawTable, block: Matrix) -> Matrix:
    return block if len(table.features) == len(table.names) else block[:, table.features]
