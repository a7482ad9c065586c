"""Summarises the columns that were not clustered: categories, numbers, dates and text."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gputui.engine.descriptions import CategoryShare, CategorySummary, ColumnSummary
from gputui.engine.io.corpus_files import TEXT_FIELDS
from gputui.engine.io.records import cells
from gputui.engine.io.records.cells import DecimalMark
from gputui.engine.io.records.record_file import SAMPLE_RECORDS, ArrowArray, RecordBatch
from gputui.engine.io.source_file import file_notice
from gputui.engine.io.tables import kinds
from gputui.engine.io.tables.columns import Codes, map_distinct
from gputui.engine.io.tables.words import is_prose
from gputui.engine.tasks.kmeans.describe.dates import DateColumn
from gputui.engine.tasks.kmeans.describe.features import CATEGORIES, NumberColumns, are_anonymous
from gputui.engine.tasks.kmeans.describe.statistics import Floats, Labels, PairCounts, highest
from gputui.engine.tasks.kmeans.describe.words import WordCounts, join_texts
from gputui.engine.text import listing

_MAX_CATEGORIES = 4096
_MAX_CLASS_NUMBERS = 20
"""A column with no more whole numbers than this is taken for categories, such as classes."""
_EXAMPLE_CHARACTERS = 500

_Role = Literal["categories", "numbers", "dates", "text", "ids", "unused"]


class OtherColumns:
    """Gathers the cells of one file, whose rows come in the order of the points."""

    def __init__(
        self,
        path: Path,
        sizes: NDArray[np.int64],
        examples: NDArray[np.int64],
        *,
        skipped: Collection[str] = (),
        ids: Collection[str] = (),
        mark: DecimalMark | None = None,
        is_lines: bool = False,
    ) -> None:
        """`examples` are the sorted points whose cells are kept, and `ids` the run's own ids."""
        self._path, self._sizes, self._examples = path, sizes, examples
        self._id_names, self._mark, self._is_lines = ids, mark, is_lines
        self._skipped, self._rows = set(skipped), 0
        self._roles: dict[int, _Role] = {}
        self._categories: dict[int, tuple[str, Codes, PairCounts]] = {}
        self._numbers: dict[int, NumberColumns] = {}
        self._dates: dict[int, DateColumn] = {}
        self._unread: dict[str, list[str]] = {}
        self.words = WordCounts(sizes)
        self.summarised: set[str] = set()
        """The names of the columns of categories, numbers and dates."""
        self.text_names: set[str] = set()
        self.texts: dict[int, str] = {}
        self.ids: dict[int, dict[str, str]] = {}

    def add(self, labels: Labels, names: Sequence[str], columns: Sequence[ArrowArray]) -> None:
        start, self._rows = self._rows, self._rows + len(labels)
        batch = RecordBatch(self._path, names, columns, range(start + 1, self._rows + 1), 0, "row")
        first, last = np.searchsorted(self._examples, [start, self._rows])
        examples = self._examples[first:last]
        if not start:
            self._mark = self._mark or _likelier_mark(columns)
        texts = []
        for at, anonymous in enumerate(are_anonymous(names)):
            is_skipped = {names[at], f"{names[at]}[1]"} & self._skipped
            if anonymous or is_skipped or not _is_plain(columns[at].type):
                continue
            role = self._roles.get(at) or self._choose_role(batch, at)
            if role == "text":
                texts.append(batch.texts(at))
                self.text_names.add(names[at])
            elif role == "categories":
                self._count(at, labels, batch.texts(at))
            elif role in ("numbers", "dates"):
                numbers = self._numbers[at]
                numbers.add(labels, self._to_numbers(batch, at)[:, None])
            if role == "ids" or names[at] in self._id_names:
                found = batch.texts(at).take(examples - start).to_pylist()
                for row, cell in zip(examples.tolist(), found, strict=True):
                    self.ids.setdefault(row, {})[names[at]] = (cell or "").strip()
        if texts:
            joined = join_texts(texts)
            self.words.add(labels, joined)
            found = joined.take(examples - start).to_pylist()
            self.texts.update(zip(examples.tolist(), map(_shortened, found), strict=True))

    @property
    def notices(self) -> list[str]:
        found = [f"not described, {why}: {listing(names)}" for why, names in self._unread.items()]
        if rows := self.words.sampled_rows:
            found.append(f"the words are those of a sample of {rows:,} rows")
        return [file_notice(self._path, text) for text in found]

    def columns(self, clusters: Sequence[int]) -> dict[int, list[ColumnSummary]]:
        results = [numbers.result(clusters, 1) for numbers in self._numbers.values()]
        return {at: [column for result in results for column in result[at]] for at in clusters}

    def categories(self, clusters: Sequence[int]) -> dict[int, list[CategorySummary]]:
        found: dict[int, list[CategorySummary]] = {cluster: [] for cluster in clusters}
        for name, codes, pairs in self._categories.values():
            labels, values, counts = pairs.result()
            overall = np.bincount(values, counts)[values] / self._sizes.sum()
            shares, spellings = counts / self._sizes[labels], codes.cells
            for cluster, places in highest(labels, counts, CATEGORIES).items():
                if cluster in found:
                    commonest = [
                        CategoryShare(
                            spellings[values[at]],
                            int(counts[at]),
                            float(shares[at]),
                            float(overall[at]),
                        )
                        for at in places
                    ]
                    found[cluster].append(CategorySummary(name, commonest, clustered=False))
        return found

    def _choose_role(self, batch: RecordBatch, at: int) -> _Role:
        """Decides what a column holds, from the first block in which it has any value."""
        name, texts = batch.names[at], batch.texts(at)
        filled = np.flatnonzero(pc.not_equal(texts.fill_null(""), "").to_numpy(False))
        chosen = filled[:: len(filled) // SAMPLE_RECORDS + 1]
        present = kinds.present_cells(texts.take(chosen))
        if not present:
            return "unused"
        sample = RecordBatch(self._path, [name], [batch.columns[at].take(chosen)], [], 0)
        kind = kinds.classify(sample, 0)
        role = self._roles[at] = self._role_of(name, kind, present)
        if role == "unused" and kind == "units":
            self._give_up(at, name, "since their numbers have units")
        if role == "dates":
            self._dates[at] = DateColumn(present)
        if role in ("categories", "numbers", "dates") and name not in TEXT_FIELDS:
            self.summarised.add(name)
        if role == "categories":
            self._categories[at] = name, Codes(_MAX_CATEGORIES), PairCounts()
        elif role in ("numbers", "dates"):
            k, are_dates = len(self._sizes), role == "dates"
            self._numbers[at] = NumberColumns(k, [name], clustered=False, are_dates=are_dates)
        return role

    def _role_of(self, name: str, kind: kinds.Kind, present: Sequence[str]) -> _Role:
        distinct = set(present)
        recurs = kinds.are_categories(len(distinct), len(present))
        has_spaces = 2 * sum(" " in cell for cell in present) > len(present)
        is_named_text = name.casefold() in TEXT_FIELDS
        are_sentences = is_prose(present) or (is_named_text and has_spaces)
        if kind in ("words", "text", "ids") and are_sentences:
            return "text"
        if kind == "dates":
            return "dates"
        if kind == "numbers" and name not in self._id_names:
            whole = all(cell.removesuffix(".0").lstrip("-").isdigit() for cell in distinct)
            few = len(distinct) <= _MAX_CLASS_NUMBERS and (whole or distinct <= {*kinds.BOOLEANS})
            return "categories" if recurs and few else "numbers"
        if recurs and kind != "list":
            return "categories"
        if self._is_lines or is_named_text or kind == "text":
            return "text"
        # The run may have taken sentences with no spaces for ids, since they differ in every row.
        is_unspaced = name != "id" and 2 * sum(not cell.isascii() for cell in present) > len(
            present
        )
        if kind == "words" and (name not in self._id_names or is_unspaced):
            return "text"
        return "ids" if kind == "ids" else "unused"

    def _count(self, at: int, labels: Labels, texts: ArrowArray) -> None:
        name, codes, pairs = self._categories[at]
        found = codes.encode(texts)
        present = ~np.isnan(found)
        pairs.add(labels[present], found[present].astype(np.int64))
        if codes.overflowed:
            self._give_up(at, name, f"with over {_MAX_CATEGORIES:,} different values")

    def _to_numbers(self, batch: RecordBatch, at: int) -> Floats:
        """Converts a column, with NaN for a missing cell. It is given up if another is unclear."""
        values, dates, unclear = batch.columns[at], self._dates.get(at), False

        def parse(cell: str) -> float:
            nonlocal unclear
            if unclear or cells.is_absent(cell) or cells.is_absent_text(cell):
                return math.nan
            number = dates.unix_time(cell) if dates else cells.parse(cell, self._mark)
            unclear |= number is None
            return math.nan if number is None else number

        if kinds.is_number_type(values.type):
            numbers = values.cast(pa.float64(), safe=False).to_numpy(False)
        else:
            numbers = map_distinct(batch.texts(at), parse)
        if unclear:
            wanted = "dates written as 2024-12-31" if dates else "numbers"
            self._give_up(at, batch.names[at], f"since not all their cells are {wanted}")
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _give_up(self, at: int, name: str, why: str) -> None:
        self._roles[at] = "unused"
        self._unread.setdefault(why, []).append(name)
        self._categories.pop(at, None)
        self._numbers.pop(at, None)


def _is_plain(kind: pa.DataType) -> bool:
    """Whether cells can be written as text, as lists and the bytes of images cannot."""
    tests = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return not (any(test(kind) for test in tests) or isinstance(kind, pa.BaseExtensionType))


def _likelier_mark(columns: Sequence[ArrowArray]) -> DecimalMark | None:
    texts = (column[:100].drop_null() for column in columns if column.type == pa.string())
    return cells.likelier_mark(cell.strip() for column in texts for cell in column.to_pylist())


def _shortened(text: str) -> str:
    return text if len(text) <= _EXAMPLE_CHARACTERS else text[: _EXAMPLE_CHARACTERS - 1] + "…"
