"""Streams the records of JSON lines, JSON arrays, Parquet and CSV, plain or compressed.

Corpora, bitexts, tables and points all read their files here:

    for path in sources.expand(paths):  # files, folders of shards, and globs
        with open_source(path) as source:
            if formats.identify(source):
                with open_text_records(source, is_header) as file:
                    for batch in file.batches([file.find("text", "data.field")]):
                        texts = batch.texts(0)

Columns are Arrow arrays. Arrow is slow to import, so it is loaded only when a file is opened.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from gputui.engine.io.records import formats
from gputui.engine.io.records.config import CsvConfig
from gputui.engine.io.source_file import Source, unpacked

if TYPE_CHECKING:
    from gputui.engine.io.records.record_file import RecordFile

IsHeader = Callable[[list[str]], bool]
"""Tells whether the cells of a CSV file's first row are the names of its columns."""


def open_text_records(
    source: Source, is_header: IsHeader, on_copy: Callable[[], None] = lambda: None
) -> "contextlib.AbstractContextManager[RecordFile]":
    """Opens records that hold sentences or documents. A file of no other format is read as CSV."""

    def open_csv() -> "RecordFile":
        from gputui.engine.io.records.delimited import CsvFile

        return CsvFile.of_text(source, is_header)

    return _open(source, open_csv, on_copy, {})


def open_table_records(
    source: Source,
    options: CsvConfig,
    on_copy: Callable[[], None],
    partition: Mapping[str, str | None],
) -> "contextlib.AbstractContextManager[RecordFile]":
    """Opens the records of a table. A file of no other format is read as word vectors or CSV.

    `partition` has the columns that a Parquet file's folders stand for, such as `year=2024/`.
    """

    def open_csv() -> "RecordFile":
        from gputui.engine.io.records.delimited import CsvFile
        from gputui.engine.io.records.word_vectors import WordVectorFile

        return WordVectorFile.recognise(source, options) or CsvFile.of_table(source, options)

    return _open(source, open_csv, on_copy, partition, of_table=True)


@contextlib.contextmanager
def _open(
    source: Source,
    open_csv: "Callable[[], RecordFile]",
    on_copy: Callable[[], None],
    partition: Mapping[str, str | None],
    *,
    of_table: bool = False,
) -> "Iterator[RecordFile]":
    match formats.identify(source):
        case "Parquet":
            from gputui.engine.io.records.parquet import ParquetFile

            with (
                unpacked(source, on_copy) as plain,
                contextlib.closing(ParquetFile(plain, partition)) as file,
            ):
                yield file
        case "JSON":
            from gputui.engine.io.records.json_file import JsonFile

            yield JsonFile(source, of_table=of_table)
        case _:
            yield open_csv()
