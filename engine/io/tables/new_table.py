"""Streams a table that a run has not seen, as the run's features beside the table's own cells."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.io.records import fields
from gputui.engine.io.records.fields import are_default_names, label
from gputui.engine.io.records.record_file import ArrowArray, RecordBatch, RecordFile
from gputui.engine.io.source_file import Source, file_notice
from gputui.engine.io.tables import matrix, new_batches
from gputui.engine.io.tables.arrays import VECTOR_TYPES
from gputui.engine.io.tables.config import MissingPolicy, TableConfig
from gputui.engine.io.tables.encoding import FeatureEncoding, unseen_notices
from gputui.engine.io.tables.files import Shards, open_file
from gputui.engine.io.tables.matrix import Matrix
from gputui.engine.io.tables.record_columns import RecordColumns
from gputui.engine.io.tables.selection import find_names
from gputui.engine.io.tables.stream import Block, TableRequest, TableStream
from gputui.engine.text import listing, pluralize

_NOT_TEXT = (".parquet", ".npy", ".npz", *VECTOR_TYPES)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NewRows:
    """Consecutive rows of the input of `predict`."""

    names: Sequence[str]
    cells: Sequence[ArrowArray]
    """The input's own columns, which go into the result beside the answers."""
    kept: NDArray[np.bool_]
    """Which rows get an answer. Padded sequences have it as [sequences, time]."""
    features: Any
    """The kept rows' features: an array, or arrays by name."""
    as_written: bool = False
    """Whether the cells are those of a text table."""
    groups: ArrowArray | None = None
    """The kept rows' cells in the column that groups them, if there is one."""


class NewTable:
    """Reads a table's shards a block at a time, and encodes them as the training rows were."""

    def __init__(
        self,
        shards: Shards,
        encoding: FeatureEncoding,
        options: TableConfig,
        missing: MissingPolicy,
        labels: Sequence[str] = (),
        group: str = "",
        largest: float = _LARGEST_FLOAT32,
    ) -> None:
        """`labels` are columns of the training table that this one need not have.

        `group` names a column that is read as `NewRows.groups`. Values over `largest` are refused.
        """
        self._shards, self._encoding, self._labels, self._group = shards, encoding, labels, group
        self._largest = largest
        self._missing = "refuse" if missing == "fill" and not encoding.fills else missing
        if header := encoding.header:  # a column's number means its place in the training table
            named = fields.find(shards.path, header, options.categories, "points.categories")
            categories = tuple(header[i] for i in named if header[i] in encoding.columns)
            options = msgspec.structs.replace(options, categories=categories, columns=())
        self._request = TableRequest(
            options, missing, True, expected=encoding.expected, whole_arrays=True
        )
        self._columns: RecordColumns | None = None
        self._array_names: Sequence[str] = ()
        self._absent: Counter[str] = Counter()
        self._unseen: dict[str, tuple[int, str]] = {}
        self._left_out = self._empty = 0
        self._notices = list(shards.notices)

    def blocks(self) -> Iterator[NewRows]:
        for path, partition in zip(self._shards.files, self._shards.partitions(), strict=True):
            with open_file(
                path, partition, self._request_for(path, partition), lambda: None
            ) as file:
                if isinstance(file, TableStream):
                    yield from self._read_array(path, file)
                else:
                    yield from self._read_records(file)
                self._notices += file.notices

    @property
    def notices(self) -> list[str]:
        """What was filled, left out or not recognised, once the blocks have been read."""
        path, found = self._shards.path, []
        counts = listing([f"{name} ({count:,})" for name, count in self._absent.items()], 20)
        if self._left_out:
            found = [f"no answer for {pluralize(self._left_out, 'row')} with missing cells"]
        elif self._absent:
            found = [f"filled {pluralize(self._absent.total(), 'missing cell')} as in training"]
        found = [file_notice(path, f"{text}: {counts}") for text in found]
        if self._empty:
            found.append(file_notice(path, f"no answer for {pluralize(self._empty, 'empty row')}"))
        return [*self._notices, *found, *unseen_notices(path, self._unseen)]

    def _request_for(self, path: Path, partition: dict[str, str | None]) -> TableRequest:
        """A few rows may not show a text table's layout, but the run's columns do."""
        request, known = self._request, self._encoding.columns

        def changed(**options: str) -> TableRequest:
            return replace(request, options=msgspec.structs.replace(request.options, **options))

        def names_under(tried: TableRequest) -> Sequence[str]:
            with (
                contextlib.suppress(InputError),
                open_file(path, partition, tried, lambda: None) as file,
            ):
                return file.names
            return ()

        if Source(path, path).suffix in _NOT_TEXT:
            return request
        if not are_default_names(known):
            names = names_under(headed := changed(header="yes"))
            if set(map(str.casefold, known)) & set(map(str.casefold, names)):
                return headed
        is_open = request.options.separator == "auto" and request.options.decimal != "comma"
        # `1,5` is two numbers where the run needs more than one.
        if len(known) > 1 and is_open and not names_under(request):
            commas = changed(separator="comma")
            return commas if len(names_under(commas)) >= len(known) else request
        return request

    def _read_array(self, path: Path, stream: TableStream) -> Iterator[NewRows]:
        if self._encoding.expected.categorical or self._group:
            raise InputError(f"{path} is an array, and the run needs a table with named columns")
        known, names, blocks = self._encoding.columns, stream.names, stream.blocks
        if stream.is_flat and len(known) > 1 and (first := next(blocks, None)):
            if len(first.values) <= fields.MAX_FIELDS:
                names = tuple(fields.make_names(path, len(first.values)))
                first = Block(first.values.T, [1], 1)
            blocks = chain([first], blocks)
        self._array_names = self._array_names or names
        chosen: slice | list[int] = slice(None)
        if self._request.options.columns and set(known) <= set(names):  # they were chosen by number
            chosen = find_names(path, names, known)
        used = names if isinstance(chosen, slice) else known
        for block in blocks:
            own = [*map(pa.array, new_batches.for_arrow(block.values).T)]
            batch = RecordBatch(path, names, own, block.numbers, 0, "row")
            values = block.values[:, chosen].astype(np.float64)
            kept, features = self._encode(batch, used, values, {}, np.ones(len(values), bool))
            if names != self._array_names:
                raise InputError(f"{path} is not as wide as the files before it: give it alone")
            yield NewRows(names, own, kept, features)

    def _find_columns(self, file: RecordFile) -> RecordColumns:
        """Picks the first file's columns. With no header, it has the training table's in order."""
        encoding, headless = self._encoding, are_default_names(file.names)
        unlabelled = [name for name in encoding.header if name not in self._labels]
        if headless and len(file.names) == len(unlabelled):
            file.rename(unlabelled)
        elif headless and len(encoding.header) > len(file.names) == len(encoding.columns):
            file.rename(encoding.columns)
        columns = RecordColumns(file, self._request)
        names = [column.name for column in columns.features]
        if headless and not are_default_names(file.names):
            self._notices.append(
                file_notice(file.path, f"with no header, was read as {listing(file.names)}")
            )
        elif are_default_names(encoding.columns) and any(columns.left_out.values()):
            self._notices.append(file_notice(file.path, f"used only {listing(names)}"))
        return columns

    def _read_records(self, file: RecordFile) -> Iterator[NewRows]:
        self._columns = self._columns or self._find_columns(file)
        columns, header = self._columns.features, self._columns.header
        if are_default_names(file.names) and len(file.names) == len(header):
            file.rename(header)
        chosen, mark = self._columns.locate(file)
        for at in chosen:
            if file.names.count(name := file.names[at]) > self._encoding.columns.count(name) == 1:
                raise InputError(
                    f"{file.path} has several columns named '{name}': rename the others"
                )
        file.keeps_empty_rows = True
        group = find_names(file.path, file.names, [self._group]) if self._group else []
        names = [name for column in columns for name in column.names]
        step = matrix.block_rows(len(self._encoding.names) or len(names))
        for batch in new_batches.slices(file.batches(range(len(file.names))), step):
            values, spellings = new_batches.convert(batch, columns, chosen, mark)
            groups = [batch.texts(at).fill_null("") for at in group]
            filled = ~new_batches.are_empty(batch) if file.separator else np.ones(len(batch), bool)
            if groups and (lacking := pc.equal(groups[0], "").to_numpy(False) & filled).any():
                raise batch.error(int(lacking.argmax()), group[0], "the value is missing")
            kept, features = self._encode(batch, names, values, spellings, filled)
            yield NewRows(
                header,
                new_batches.in_order(batch, header),
                kept,
                features,
                as_written=file.separator is not None,
                groups=groups[0].filter(kept) if groups else None,
            )

    def _encode(
        self,
        batch: RecordBatch,
        names: Sequence[str],
        values: Matrix,
        codes: dict[int, list[str]],
        filled: NDArray[np.bool_],
    ) -> tuple[NDArray[np.bool_], Matrix]:
        """Returns which of the `filled` rows are kept, and their features."""
        encoding = self._encoding

        def refuse(wrong: NDArray[np.bool_], reason: str) -> InputError:
            row, column = np.argwhere(wrong)[0].tolist()
            where = f"{batch.unit} {batch.numbers[row]}, {label(names[column])}"
            return InputError(f"{batch.path}, {where}: {reason}")

        if encoding.columns and len(names) != len(encoding.columns):
            raise InputError(
                f"{batch.path} has {pluralize(len(names), 'column')} of features, and the run "
                f"needs {len(encoding.columns):,}: {listing(encoding.columns)}"
            )
        if (huge := np.abs(values) > self._largest).any():
            raise refuse(huge, "the value is infinite, or too large for a model")
        absent, kept = np.isnan(values) & filled[:, None], filled.copy()
        self._empty += int((~filled).sum())
        if has_missing := bool(absent.any()):
            if self._missing == "refuse":
                raise refuse(absent, "the value is missing, and this run does not fill cells")
            self._absent += Counter(dict(zip(names, absent.sum(axis=0).tolist(), strict=True)))
            if self._missing == "drop":
                kept &= ~absent.any(axis=1)
                self._left_out += int((filled & ~kept).sum())
        values = values if kept.all() else values[kept]
        for place, categories in encoding.categories.items():
            known, spellings = set(categories), codes[place]
            new = [code for code, cell in enumerate(spellings) if cell not in known]
            if count := int(np.isin(values[:, place], new).sum()):
                before, example = self._unseen.get(names[place], (0, spellings[new[0]]))
                self._unseen[names[place]] = before + count, example
        return kept, encoding.encoder_of(codes, has_missing)(values)
