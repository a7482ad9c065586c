"""`SetReader`: streams the examples in the files of one data set."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gputui.engine import text
from gputui.engine.io import cache, corpus_files
from gputui.engine.io.cache import OnProgress
from gputui.engine.io.corpus_files import CorpusFile, LeftOut, Reading
from gputui.engine.io.records import formats, lines
from gputui.engine.io.sampling import sample
from gputui.engine.io.source_file import Source, open_source
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.tokens.chat import Chat
from gputui.engine.tasks.tokens.data.examples import (
    Completion,
    Example,
    Passage,
    find_layout,
    read_records,
)

_PASSAGE_BYTES = 2**16
# Text is cut where tokenizers part words anyway, or failing that between two characters.
_CUTS = [
    re.compile(rb"(?s).*" + place)
    for place in (rb"\S\r?\n(?=\S)", rb"\S(?= \S)", rb"\n", rb"(?=[^\x80-\xbf\n])")
]
_SAMPLE_CHARACTERS = 2**24
_SAMPLE_FILES = 1000
_MAX_STRIDE = 16


class Located(NamedTuple):
    """An example, and where it came from."""

    example: Example
    file: int
    """Its file's index in `SetReader.files`."""
    line: int


class SetReader(contextlib.ExitStack):
    """Reads a set's files any number of times. It keeps copies of pipes until it is closed."""

    def __init__(
        self,
        paths: Sequence[Path],
        leave_out: Sequence[Path],
        reading: Reading,
        on_progress: OnProgress,
    ) -> None:
        super().__init__()
        self.paths, self._reading, self.on_progress = paths, reading, on_progress
        self._groups = corpus_files.expand(paths, leave_out)
        self.found = [file for group in self._groups for file in group]
        """Every file behind the paths, before any is left out."""
        self.is_piped = any(map(is_piped, self.found))
        self.fields: dict[str, None] = {}
        """The names of the fields that were read, in order."""
        self._left_out, self._notices = LeftOut(), list[str]()
        self._done = self._total = 0

    def stamp(self, *settings: object) -> str:
        """Return a cache key for what is made from these files, or "" if one is a pipe."""
        names = [str(path.absolute()) for path in self.paths]
        return "" if self.is_piped else cache.stamp(self.found, (*settings, *self._reading, *names))

    @cached_property
    def files(self) -> list[tuple[CorpusFile, Source]]:
        chosen = corpus_files.choose_all(
            self.paths, self._groups, self._reading, self._left_out, self.report
        )
        return [(file, self.enter_context(open_source(file.path, self.report))) for file in chosen]

    @property
    def size(self) -> int:
        """Roughly the bytes in the files, once they are unpacked."""
        sources = (source for _, source in self.files)
        return sum(s.file.stat().st_size * (3 if s.is_compressed else 1) for s in sources)

    @property
    def notices(self) -> list[str]:
        return [*self._left_out.notices, *self._notices[:3]]

    def unit(self, file: int) -> str:
        """Return the word for what `Located.line` counts in this file."""
        return "row" if formats.identify(self.files[file][1]) == "Parquet" else "line"

    def report(self) -> None:
        """Show the progress so far, which also lets the caller cancel."""
        self.on_progress(self._done, self._total)

    def examples(self) -> Iterator[Located]:
        sizes = [source.file.stat().st_size for _, source in self.files]
        self._total, before = sum(sizes), 0
        for number, size in enumerate(sizes):
            for example, line, done in self._read(number, self._left_out, self._notices):
                self._done = before + int(done * size)
                yield Located(example, number, line)
            before += size

    def sample_texts(self) -> Iterator[str]:
        """Yield a bounded part of the text, spread over the files and within them."""
        numbers, left = sample(len(self.files), _SAMPLE_FILES).tolist(), _SAMPLE_CHARACTERS
        stride = min(max(self.size // _SAMPLE_CHARACTERS, 1), _MAX_STRIDE)
        for count, number in enumerate(numbers):
            keep = left - left // (len(numbers) - count) if stride > 1 else 0
            for example, _, _ in islice(self._read(number, LeftOut(), []), 0, None, stride):
                if left <= keep:
                    break
                content = _text_of(example)[: left - keep]
                left -= len(content)
                self.report()
                yield content

    def _read(
        self, number: int, left_out: LeftOut, notices: list[str]
    ) -> Iterator[tuple[Example, int, float]]:
        (file, source), field = self.files[number], self._reading.field
        if self._reading.format == "bytes" or not corpus_files.holds_records(source, field):
            yield from _passages(source)
            return
        with corpus_files.open_records(
            source, file, field, find_layout, left_out, self.report
        ) as opened:
            if opened:
                records, layout = opened
                self.fields |= dict.fromkeys(
                    n for n in layout.fields.values() if n in records.names
                )
                yield from read_records(records, layout)
                notices += records.notices


def _passages(source: Source) -> Iterator[tuple[Passage, int, float]]:
    line, is_first = 1, True
    for content, done in _cut_text(source):
        if b"\0" in content:
            raise lines.zero_byte_error(
                source.path, line + content.count(b"\n", 0, content.find(0))
            )
        passage = text.decode_large(content)
        yield Passage(passage, is_first), line, done
        line, is_first = line + passage.count("\n"), False


def _cut_text(source: Source) -> Iterator[tuple[bytes, float]]:
    rest = b""
    for chunk, done in lines.utf8_chunks(source):
        rest, start = rest + chunk, 0
        while len(rest) - start > _PASSAGE_BYTES:
            stop = start + _PASSAGE_BYTES
            cuts = (cut.match(rest, start + _PASSAGE_BYTES // 2, stop) for cut in _CUTS)
            end = next((match.end() for match in cuts if match), stop)
            yield rest[start:end], done
            start = end
        rest = rest[start:]
    if rest:
        yield rest, 1


def _text_of(example: Example) -> str:
    match example:
        case Chat(messages):
            return "".join(f"{m['role'].capitalize()}:\n{m['content']}\n" for m in messages)
        case Completion(prompt, completion):
            return prompt + completion
        case Passage(content):
            return content
    return str(example)
