"""Reads JSON lines and JSON arrays as records.

An object's keys are the fields. A list is a row of unnamed fields, and any other value is one.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json

from gputui.engine.errors import InputError
from gputui.engine.io.records import fields, formats, json_values, lines
from gputui.engine.io.records.json_values import Values
from gputui.engine.io.records.record_file import (
    SAMPLE_RECORDS,
    ArrowArray,
    NoRecords,
    NumberFields,
    RecordBatch,
    RecordFile,
    arrow_buffer,
    pick_nested,
)
from gputui.engine.io.source_file import Source
from gputui.engine.text import excerpt, listing

_MAX_DEPTH = 4
"""Objects nested deeper than this are left as they are, and not spread into fields."""

_Keys = tuple[str | int, ...]
"""The keys or positions that lead from a record to one of its values."""


class JsonFile(RecordFile):
    """The fields are those that the first records have."""

    def __init__(self, source: Source, *, of_table: bool = False) -> None:
        """A table may be a single record, which is then an object of plain values."""
        super().__init__(source)
        sample = json_values.first_values(source, SAMPLE_RECORDS)
        if not sample.values:
            raise NoRecords(f"{self.path} has no records")
        self._first_record = record = sample.values[0]
        is_row = isinstance(record, dict) and not any(
            isinstance(x, dict | list) for x in record.values()
        )
        if not (of_table and is_row and record):
            self._refuse_lone_object(sample)
        self._check_shapes(sample)
        self._keys: list[_Keys] = [()]
        if isinstance(record, dict):
            self._keys = _nested_keys(sample.values)
        elif isinstance(record, list):
            self._keys = [(position,) for position in range(len(record))]
        header = [".".join(map(str, keys)) for keys in self._keys] if type(record) is dict else []
        self.names = fields.make_names(self.path, len(self._keys), header)
        self.sample = self._select(sample, range(len(self.names)))

    def batches(
        self, chosen: Sequence[int], numbers: NumberFields | None = None
    ) -> Iterator[RecordBatch]:
        is_text = numbers is None and all(map(self._is_named_text, chosen))
        known = {keys[0] for keys in self._keys if keys}
        late: set[str] = set()
        for batch in self._parse(chosen, is_text):
            if isinstance(batch, RecordBatch):
                yield batch
            elif batch.values:
                self._check_shapes(batch)
                if is_text:
                    self._refuse_nested(batch, chosen)
                elif isinstance(self._first_record, dict) and len(late) < SAMPLE_RECORDS:
                    late |= set().union(*batch.values) - known
                yield self._select(batch, chosen)
        if late:
            names = listing([excerpt(name) for name in sorted(late)])
            self.notices.append(
                self.source.notice(f"not read, since the first records lack them: {names}")
            )

    def _is_named_text(self, field: int) -> bool:
        is_string = pa.types.is_string(self.sample.columns[field].type)
        return is_string and isinstance(self._first_record, dict)

    def _parse(self, chosen: Sequence[int], is_text: bool) -> Iterator[RecordBatch | Values]:
        """Yields finished batches where Arrow can parse the file, and Python values elsewhere."""
        if not json_values.is_one_per_line(self.source):
            yield from json_values.stream(self.source)
            return
        for block in lines.blocks(self.source, lines.MAX_RECORD):
            batch = self._parse_text_with_arrow(block, chosen) if is_text else None
            yield batch or json_values.parse_lines(self.path, block)

    def _parse_text_with_arrow(
        self, block: lines.LineBlock, chosen: Sequence[int]
    ) -> RecordBatch | None:
        """Returns None unless each line is an object whose chosen fields are strings or absent.

        Arrow is several times as fast as Python, but it does not know the line of an error.
        """
        keys = [self._keys[field] for field in chosen]
        try:
            table = arrow_json.read_json(
                arrow_buffer(block.content),
                arrow_json.ReadOptions(use_threads=False, block_size=len(block.content)),
                arrow_json.ParseOptions(
                    explicit_schema=pa.schema(_string_fields(keys)),
                    unexpected_field_behavior="ignore",
                ),
            )
            table.validate(full=True)
        except (pa.ArrowException, UnicodeError):
            return None
        if len(table) != block.content.count(b"\n"):
            return None
        columns = [pick_nested(table, each).combine_chunks() for each in keys]
        return self._batch(chosen, columns, range(block.line, block.line + len(table)), block.done)

    def _refuse_nested(self, batch: Values, chosen: Sequence[int]) -> None:
        for field in chosen:
            values = _pick(batch.values, self._keys[field])
            for value, line in zip(values, batch.lines, strict=True):
                if isinstance(value, list | dict):
                    raise InputError(
                        f"{self.path}, line {line}, {fields.label(self.names[field])}: "
                        f"it holds {_describe_shape(value)}, where other records have text"
                    )

    def _select(self, batch: Values, chosen: Sequence[int]) -> RecordBatch:
        columns = [_to_arrow(_pick(batch.values, self._keys[field])) for field in chosen]
        return self._batch(chosen, columns, batch.lines, batch.done)

    def _check_shapes(self, batch: Values) -> None:
        expected = _describe_shape(self._first_record)
        for value, line in zip(batch.values, batch.lines, strict=True):
            if (shape := _describe_shape(value)) != expected:
                raise InputError(
                    f"{self.path}, line {line} holds {shape}, and the first record is {expected}"
                )

    def _refuse_lone_object(self, first: Values) -> None:
        """Refuses a file that is one object, such as a table that pandas saved by columns."""
        in_array = formats.utf8_head(self.source.head()).lstrip().startswith(b"[")
        if in_array or self.source.suffix in formats.JSON_LINES_SUFFIXES:
            return
        if len(first.values) == 1 and isinstance(first.values[0], dict):
            keys = listing([excerpt(key) for key in first.values[0]])
            raise NoRecords(
                f"{self.path} is one JSON object (with {keys or 'no keys'}), and not records: "
                'save them as an array or one to a line, in pandas with orient="records"'
            )


def _describe_shape(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    return "an object" if isinstance(value, dict) else "a single value"


def _nested_keys(objects: Sequence[dict[str, Any]], depth: int = 1) -> list[_Keys]:
    """Returns the keys that lead to each value of these objects, in order of appearance."""
    inner: dict[str, list[dict[str, Any]]] = {}
    for each in objects:
        for key, value in each.items():
            nested = inner.setdefault(key, [])
            if value and isinstance(value, dict) and depth < _MAX_DEPTH:
                nested.append(value)
    return [
        (key, *rest)
        for key, nested in inner.items()
        for rest in (_nested_keys(nested, depth + 1) if nested else [()])
    ]


def _string_fields(paths: Sequence[_Keys]) -> list[Any]:
    """Returns the Arrow fields of records that have a string at the end of each path."""
    result = []
    for name in dict.fromkeys(path[0] for path in paths):
        inner = [path[1:] for path in paths if path[0] == name and path[1:]]
        result.append(pa.field(name, pa.struct(_string_fields(inner)) if inner else pa.string()))
    return result


def _pick(records: list[Any], keys: _Keys) -> list[Any]:
    for key in keys:
        if isinstance(key, int):
            records = [record[key] for record in records]
        else:
            records = [each.get(key) if isinstance(each, dict) else None for each in records]
    return records


def _to_arrow(values: list[Any]) -> ArrowArray:
    """Converts a column. Values of mixed types become their text, as a CSV file would have it."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        texts = (each if each is None or type(each) is str else json.dumps(each) for each in values)
        # JSON can spell half of a surrogate pair, which UTF-8 cannot.
        return pa.array([each and each.encode(errors="replace") for each in texts], pa.string())
