"""Decides how each file of a corpus is read, and which files of a folder are no part of it.

A file that the user names is read or refused. One that a folder or a pattern brings in may be
left out, with a notice: source code sits beside images, and a dataset's shards beside a README.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gputui.engine import text
from gputui.engine.errors import InputError
from gputui.engine.io import records, sources
from gputui.engine.io.records import formats
from gputui.engine.io.source_file import Source
from gputui.engine.pipes import is_piped

if TYPE_CHECKING:
    from gputui.engine.io.records.record_file import RecordFile

_Fields = TypeVar("_Fields")

TEXT_FIELDS = ("text", "content", "body", "document", "article", "story", "code")
"""The usual names of the field that holds a record's text."""

_SIGNATURES = {
    rb"\x93NUMPY": "a NumPy array",
    rb"%PDF-\d": "a PDF file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "an image",
    rb"(?s)RIFF.{4}(WAVE|WEBP|AVI )|OggS\0|fLaC[\0\x80]|ID3[\2-\4]|\0\0.{2}ftyp": "a media file",
    rb"(?s)\xff{4}.{2}\0\0": "an Arrow file",
    rb"Obj\x01": "an Avro file",
    rb"\x04\x22\x4d\x18": "an LZ4 file",
    rb'(?s)GGUF.\0|.{4}\0{4}\{"': "a model's weights",
    rb"(?s)\x7fELF|.{2}\r\n[\0-\3]\0{3}": "a compiled program",
}
_TAR_NAME = re.compile(r".*\.(tar(\.\w+)?|tgz|tbz2?|txz)", re.IGNORECASE)
_README_NAME = re.compile(r"(readme|licen[cs]e|copying|citation|notice)(\..*)?", re.IGNORECASE)


class Reading(NamedTuple):
    """How a corpus's files are read: the keys `data.format` and `data.field`."""

    format: str = "auto"
    field: str = ""
    as_lines: bool = False
    """Each record becomes exactly one line, as `embed` needs."""


class CorpusFile(NamedTuple):
    """A file to read."""

    path: Path
    is_named: bool = True
    """The user named this very file, and not a folder or a pattern."""
    is_stray: bool = False
    """It holds records in a folder of plain text, and is left out if they have no text."""


class LeftOut:
    """The files that were left out, by reason."""

    def __init__(self) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)

    def add(self, reason: str, *paths: Path) -> None:
        for path in paths:
            self._files[reason].append(path)

    @property
    def notices(self) -> list[str]:
        return [
            f"left out {text.pluralize(len(paths), 'file')} {reason}: "
            + text.listing([text.excerpt(path.name, 60) for path in paths], 5)
            for reason, paths in self._files.items()
        ]

    def no_text_error(self, where: str) -> InputError:
        return InputError(
            f"{where} has no text to read ({'; '.join(self.notices)}). "
            "Set data.format=bytes to take every file as it is"
        )


def holds_records(source: Source, field: str) -> bool:
    """Tells records from plain text. Refuses a file whose format is known and cannot be read."""
    head = source.head()
    if name := describe_unreadable(head):
        raise InputError(
            f"{source.path} is {name}, which gputui cannot read as text: convert it to text, "
            "JSON lines or Parquet, or set data.format=bytes to train on its bytes"
        )
    if formats.identify(source):
        return True
    # Only a name shows that a file is CSV, and a pipe has none. A header is the next best thing.
    names = [field] if field else TEXT_FIELDS if is_piped(source.path) else []
    if not names:
        return False
    first_line = formats.utf8_head(head).partition(b"\n")[0].decode(errors="replace")
    row = [cell.strip('"\r').casefold() for cell in re.split("[,;\t]", first_line)]
    return len(row) > 1 and any(name.casefold() in row for name in names if not name.isdigit())


def describe_unreadable(head: bytes) -> str | None:
    """Names the format of a file that holds no text or records that gputui can read."""
    known = (name for signature, name in _SIGNATURES.items() if re.match(signature, head))
    return formats.describe_unreadable(head) or next(known, None)


def expand(paths: Sequence[Path], leave_out: Sequence[Path]) -> list[list[Path]]:
    """Returns the files behind each path. Folders and patterns skip those in `leave_out`."""
    skipped = sources.expand(leave_out)
    return [[path] if path.is_file() else sources.expand([path], skipped) for path in paths]


def choose_all(
    paths: Sequence[Path],
    groups: Sequence[Sequence[Path]],
    reading: Reading,
    left_out: LeftOut,
    on_file: Callable[[], None],
) -> list[CorpusFile]:
    """Returns the files to read, given the `groups` that `expand` found for `paths`."""
    chosen: list[CorpusFile] = []
    for path, group in zip(paths, groups, strict=True):
        if group == [path] or reading.format == "bytes":
            chosen += map(CorpusFile, group)
        else:
            chosen += _choose(path, group, left_out, on_file)
    return chosen


@contextlib.contextmanager
def open_records(
    source: Source,
    file: CorpusFile,
    field: str,
    find_fields: "Callable[[RecordFile, str], _Fields]",
    left_out: LeftOut,
    on_copy: Callable[[], None],
) -> "Iterator[tuple[RecordFile, _Fields] | None]":
    """Opens records and finds the fields to read. Gives None for a file that is left out."""
    from gputui.engine.io.records.record_file import NoRecords
    from gputui.engine.io.records.text_field import NoTextField, is_header

    opened = None
    with contextlib.ExitStack() as stack:
        try:
            found = stack.enter_context(
                records.open_text_records(source, partial(is_header, field), on_copy)
            )
            opened = found, find_fields(found, field)
        except InputError as error:
            # Among source files, a .json or .csv file may be anything. A broken shard is not.
            is_shard = source.suffix in (".parquet", *formats.JSON_LINES_SUFFIXES)
            if isinstance(error, NoRecords) and not file.is_named:
                left_out.add("with no records", file.path)
            elif file.is_stray and (isinstance(error, NoTextField) or not is_shard):
                left_out.add("of data with no field of text", file.path)
            elif is_shard or isinstance(error, NoTextField):
                raise
            else:
                raise InputError(f"{error} (data.format=bytes takes it as it is)") from None
        yield opened


def _choose(
    where: Path, files: Sequence[Path], left_out: LeftOut, on_file: Callable[[], None]
) -> list[CorpusFile]:
    """Returns those of the `files` of a folder or pattern that belong in the corpus, in order."""
    plain, shards = [], []
    for path in files:
        on_file()
        source = Source(path, path)
        if is_piped(path):
            plain.append(path)
        elif _is_binary(source):
            left_out.add("of binary data", path)
        elif not formats.identify(source):
            plain += [path] if path.stat().st_size else []
        elif _has_no_records(source):
            left_out.add("with no records", path)
        else:
            shards.append(path)

    texts = [path for path in plain if not _README_NAME.fullmatch(path.name)]
    if not (texts or shards):
        if not left_out.notices:
            return [CorpusFile(path, is_named=False) for path in files]
        left_out.add("about the data", *plain)
        raise left_out.no_text_error(str(where))
    is_dataset = len(shards) >= len(texts) and _total_size(shards) >= _total_size(texts)
    if is_dataset:
        plain, others = [path for path in texts if Source(path, path).suffix == ".txt"], plain
        kept = set(plain)
        left_out.add("beside the records", *(path for path in others if path not in kept))
    stray, chosen = set(() if is_dataset else shards), {*plain, *shards}
    return [CorpusFile(path, False, path in stray) for path in files if path in chosen]


def _is_binary(source: Source) -> bool:
    """As for git, a zero byte near the start shows binary data, unless it is UTF-16 or Parquet."""
    try:
        sources.refuse_archives(source.path, source.raw_head())
    except InputError:
        return True
    if _TAR_NAME.fullmatch(source.path.name):
        return True
    head = source.head()
    if describe_unreadable(head):
        return True
    if b"\0" not in head or source.suffix in formats.JSON_LINES_SUFFIXES:
        return False
    is_wide = text.detect_encoding(head[: text.SNIFF_BYTES]) in text.WIDE_ENCODINGS
    return not is_wide and formats.identify(source) != "Parquet"


def _has_no_records(source: Source) -> bool:
    """Finds a JSON file that is one object, such as package.json or dataset_info.json."""
    from gputui.engine.io.records.record_file import NoRecords

    if formats.identify(source) != "JSON" or source.suffix in formats.JSON_LINES_SUFFIXES:
        return False
    try:
        with records.open_text_records(source, any):
            return False
    except InputError as error:  # any other error comes again when the file is read
        return isinstance(error, NoRecords)


def _total_size(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths)
