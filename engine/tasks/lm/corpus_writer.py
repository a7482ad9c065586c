"""Streams the text of files, plain or in records, into one file in the cache."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from gputui.engine.io import cache, corpus_files
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.corpus_files import CorpusFile, LeftOut, Reading
from gputui.engine.io.records import formats
from gputui.engine.io.source_file import Source, open_source
from gputui.engine.text import BOM_ENCODINGS, detect_encoding, listing, pluralize, printable

if TYPE_CHECKING:
    from gputui.engine.io.records.record_file import RecordBatch

_MAX_FILE_NOTICES = 3


class CorpusWriter:
    """Appends files to a draft, and keeps account of what they held."""

    def __init__(
        self,
        draft: cache.Draft,
        reading: Reading,
        left_out: LeftOut,
        total: int,
        on_progress: OnProgress,
    ) -> None:
        self._draft, self._reading, self._left_out = draft, reading, left_out
        self._done, self._total, self._on_progress = 0, total, on_progress
        self.starts: list[int] = []
        """Where each shard starts. A file that gives no text is no shard."""
        self.shards: list[tuple[Path, str]] = []
        """Each shard's file, and its field of text if it holds records."""
        self.documents = 0
        self.first_document_size = 0
        self._no_text, self._first_without_text = 0, ""
        self._file_notices: list[str] = []

    @property
    def notices(self) -> list[str]:
        notices = self._file_notices[:_MAX_FILE_NOTICES]
        if self._no_text:
            count = pluralize(self._no_text, "record")
            notices.append(f"skipped {count} with no text, first at {self._first_without_text}")
        return notices

    def describe_fields(self) -> str:
        names = list(dict.fromkeys(f"'{field}'" for _, field in self.shards if field))
        return f"the field{'s' if len(names) > 1 else ''} {listing(names)}"

    def add(self, file: CorpusFile) -> None:
        start, field = self._draft.size, ""
        with open_source(file.path, self._report) as source:
            size = source.file.stat().st_size
            self._total += size - file.path.stat().st_size  # a pipe's size is known only now
            is_auto = self._reading.format == "auto"
            if is_auto and corpus_files.holds_records(source, self._reading.field):
                field = self._add_records(source, file, size)
            else:
                self._add_plain(source)
        if self._draft.size > start:
            self.starts.append(start)
            self.shards.append((file.path, field))
        self._done += size

    def _report(self, read: float = 0) -> None:
        self._on_progress(self._done + int(read), self._total)

    def _add_plain(self, source: Source) -> None:
        if len(self._file_notices) < _MAX_FILE_NOTICES:
            self._file_notices += plain_notices(source, self._reading)
        for chunk, read in source.chunks():
            self._draft.write(chunk)
            self._report(read)

    def _add_records(self, source: Source, file: CorpusFile, size: int) -> str:
        """Appends a file's documents, and returns the name of their field."""
        from gputui.engine.io.records.text_field import text_field

        with corpus_files.open_records(
            source, file, self._reading.field, text_field, self._left_out, self._report
        ) as opened:
            if opened is None:
                return ""
            records_file, field = opened
            batches = records_file.batches([field])
            with ThreadPoolExecutor(1) as parser:  # parses a batch while the last one is written
                upcoming = parser.submit(next, batches, None)
                while (batch := upcoming.result()) is not None:
                    upcoming = parser.submit(next, batches, None)
                    self._add_documents(batch)
                    self._report(batch.done * size)
            self._file_notices += records_file.notices
            return records_file.names[field]

    def _add_documents(self, batch: "RecordBatch") -> None:
        from gputui.engine.tasks.lm import documents

        texts = batch.texts(0)
        join = documents.as_lines if self._reading.as_lines else documents.as_documents
        content, count = join(texts)
        if count < len(batch) and not self._no_text:
            row = [bool(text) for text in texts.to_pylist()].index(False)
            name = printable(batch.path.name)
            self._first_without_text = f"{name}, {batch.unit} {batch.numbers[row]}"
        if count and not self._draft.size:
            first = next(filter(None, (text.as_py() for text in texts)), "")
            self.first_document_size = len(first.encode())
        self._no_text += len(batch) - count
        self.documents += count
        self._draft.write(content)


def plain_notices(source: Source, reading: Reading) -> list[str]:
    """Returns what a user may not expect of a file whose bytes are taken as they are."""
    head, name = source.head(), printable(source.path.name)
    if reading.format == "bytes" and (
        known := formats.identify(source) or corpus_files.describe_unreadable(head)
    ):
        return [f"{name} is {known}, and is taken as raw bytes because data.format is bytes"]
    encoding = detect_encoding(head[:4])  # the length of the longest BOM
    if encoding not in BOM_ENCODINGS:
        return []
    return [
        f"{name} starts with a {encoding.removesuffix('-sig').upper()} byte order mark (BOM); "
        "the model learns its bytes as they are"
    ]
