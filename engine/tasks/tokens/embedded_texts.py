"""Reads the texts that `gputui embed` is given: one on each line, or one in each record."""

from functools import partial
from pathlib import Path

import numpy as np

from gputui.engine import text
from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import corpus_files, lines
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.corpus_files import CorpusFile, LeftOut
from gputui.engine.io.source_file import Source, open_source


def read_texts(path: Path, field: str, on_progress: OnProgress) -> tuple[list[str], list[str]]:
    """Return a file's texts, the empty ones too, and any notices. `field` is `data.field`."""
    report = partial(on_progress, 0, 0)
    with wrap_os_errors("cannot read the lines"), open_source(path, report) as source:
        if not corpus_files.holds_records(source, field):
            return _lines_of(source), []
        from gputui.engine.io.records.text_field import text_field

        with corpus_files.open_records(
            source, CorpusFile(path), field, text_field, LeftOut(), report
        ) as opened:
            assert opened, "only a folder's files are left out"
            records, index = opened
            texts, size = list[str](), 0
            for batch in records.batches([index]):
                column = batch.texts(0).fill_null("")
                _check_size(size := size + column.nbytes)
                texts += column.to_pylist()
                report()
            return texts, [f"read the field '{records.names[index]}'", *records.notices]


def _lines_of(source: Source) -> list[str]:
    content = bytearray()
    for chunk, _ in source.chunks():
        content += chunk
        _check_size(len(content))
    return list(map(text.decode_large, lines.split_lines(np.frombuffer(content, np.uint8))))


def _check_size(size: int) -> None:
    if size > lines.MAX_BYTES:
        limit = text.format_bytes(lines.MAX_BYTES)
        raise InputError(f"the text is over {limit}, the limit for a file of lines")
