"""Joins a user's files into one immutable corpus of bytes, which is memory-mapped and never loaded.

A prepared corpus is one file in the cache: the bytes, then where each shard starts, as int64.
Only newlines mark where a document ends, so millions of them need no index.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.files import text_to_path
from gputui.engine.io import cache, corpus_files, sources
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.io.corpus_files import CorpusFile, LeftOut, Reading
from gputui.engine.io.source_file import Source
from gputui.engine.pipes import is_piped
from gputui.engine.tasks.lm.corpus_writer import CorpusWriter, plain_notices
from gputui.engine.text import format_bytes, pluralize

_DEFAULT_READING = Reading()


class Corpus(StoredFile, frozen=True):
    """The location and size of a prepared corpus. Each file that went into it is a shard."""

    shards: int = 1
    documents: int = 0
    """How many records gave their text. A plain file is not counted."""
    first_field: str = ""
    """The field that the first document came from, unless the corpus starts with plain text."""
    first_document_size: int = 0

    @property
    def file_size(self) -> int:
        return self.size + 8 * self.shards


class _IndexedCorpus(Corpus, frozen=True):
    """A corpus as the cache's index has it. There may be too many names for a run's manifest."""

    shard_names: tuple[str, ...] = ()

    @property
    def corpus(self) -> Corpus:
        return Corpus(*msgspec.structs.astuple(self)[:-1])


def prepare(
    paths: Sequence[Path],
    leave_out: Sequence[Path] = (),
    on_progress: OnProgress | None = None,
    reading: Reading = _DEFAULT_READING,
) -> Corpus:
    """Joins the text of files, folders and patterns into a corpus, or finds it in the cache.

    The files in `leave_out`, such as the validation text, are skipped where a folder holds them.
    """
    on_progress = on_progress or (lambda done, total: None)
    with wrap_os_errors("cannot prepare the corpus"):
        groups = corpus_files.expand(paths, leave_out)
        files = [file for group in groups for file in group]
        piped = any(map(is_piped, files))
        stamp = "" if piped else _stamp(paths, files, reading)
        if stamp and (cached := cache.recall(stamp, _IndexedCorpus)):
            return cached.corpus

        left_out = LeftOut()
        on_file = partial(on_progress, 0, sum(file.stat().st_size for file in files))
        chosen = corpus_files.choose_all(paths, groups, reading, left_out, on_file)
        if len(chosen) == 1 and not piped and (large := _in_place(chosen[0].path, reading)):
            return msgspec.structs.replace(large, notices=(*large.notices, *left_out.notices))

        joined = _join(chosen, reading, left_out, on_progress)
        if stamp:
            cache.remember(stamp, joined, joined)
        return msgspec.structs.replace(joined.corpus, piped=piped)


def shard_names(
    corpus: Corpus, paths: Sequence[Path], leave_out: Sequence[Path], reading: Reading
) -> Sequence[str] | None:
    """Names the file behind each shard. Returns None if the files are no longer as they were."""
    if corpus.in_place:
        return sources.short_names([text_to_path(corpus.in_place)])
    if corpus.piped:
        return None
    with contextlib.suppress(InputError, OSError):
        files = [file for group in corpus_files.expand(paths, leave_out) for file in group]
        cached = cache.recall(_stamp(paths, files, reading), _IndexedCorpus)
        if cached and cached.digest == corpus.digest:
            # An entry from an earlier release has no names. It left out only the empty files.
            filled = (file for file in files if Source(file, file).head())
            return cached.shard_names or sources.short_names(list(filled))
    return None


def load(corpus: Corpus, folder: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns the corpus's bytes, mapped, and the offset at which each shard starts."""
    mapped = np.asarray(np.memmap(cache.locate(corpus, folder), np.uint8, "r"))
    if corpus.in_place:
        return mapped, np.zeros(1, np.int64)
    return mapped[: corpus.size], np.frombuffer(mapped[corpus.size :].tobytes(), "<i8")


def _stamp(paths: Sequence[Path], files: Sequence[Path], reading: Reading) -> str:
    """Returns the cache key. That of raw bytes is the one that earlier releases used."""
    if reading.format == "bytes":
        return cache.stamp(files)
    return cache.stamp(files, (*reading, *(str(path.absolute()) for path in paths)))


def _join(
    files: Sequence[CorpusFile], reading: Reading, left_out: LeftOut, on_progress: OnProgress
) -> _IndexedCorpus:
    total = sum(file.path.stat().st_size for file in files)
    with cache.draft("the corpus") as draft:
        writer = CorpusWriter(draft, reading, left_out, total, on_progress)
        for file in files:
            writer.add(file)
        size, notices = draft.size, [*left_out.notices, *writer.notices]
        if size == 0:
            what = str(files[0].path) if len(files) == 1 else f"each of the {len(files)} files"
            cause = f"has no text: {'; '.join(notices)}" if notices else "is empty"
            raise InputError(f"{what} {cause}")
        draft.write(np.array(writer.starts, "<i8").tobytes())
        digest = draft.keep()

    paths, fields = zip(*writer.shards, strict=True)
    if writer.documents or len(files) > 1:
        parts = [pluralize(len(paths) - sum(map(bool, fields)), "file")] if not all(fields) else []
        if writer.documents:
            documents = pluralize(writer.documents, "document")
            origin = pluralize(sum(map(bool, fields)), "file")
            parts.insert(0, f"{documents} from {writer.describe_fields()} of {origin}")
        notices.insert(0, f"joined {', and '.join(parts)} into {format_bytes(size)} of text")
    # Lines and bytes are counted in the documents, and not in the file that holds them.
    names = [
        f"the text of {name}" if field else name
        for name, field in zip(sources.short_names(paths), fields, strict=True)
    ]
    return _IndexedCorpus(
        digest,
        size,
        notices=tuple(notices),
        shards=len(names),
        documents=writer.documents,
        first_field=fields[0],
        first_document_size=writer.first_document_size,
        shard_names=tuple(names),
    )


def _in_place(path: Path, reading: Reading) -> Corpus | None:
    """Returns a corpus that maps the user's own file, if that is large and needs no conversion."""
    source = Source(path, path)
    if path.stat().st_size < cache.IN_PLACE_BYTES or source.is_compressed:
        return None
    sources.refuse_archives(path, source.head())
    if reading.format == "auto" and corpus_files.holds_records(source, reading.field):
        return None
    stored = cache.in_place(path)
    notices = (*stored.notices, *plain_notices(source, reading))
    return Corpus(stored.digest, stored.size, stored.in_place, notices=notices)
