"""Joins text files into one immutable corpus of bytes, which is memory-mapped and never loaded.

A prepared corpus is one file in the cache: the bytes, then where each shard starts, as int64.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError, wrap_os_errors
from gputui.engine.io import cache, compression, sources
from gputui.engine.io.cache import OnProgress, StoredFile
from gputui.engine.pipes import is_piped
from gputui.engine.text import BOM_ENCODINGS, detect_encoding, format_bytes, printable


class Corpus(StoredFile, frozen=True):
    """The location and size of a prepared corpus. Each file that went into it is a shard."""

    shards: int = 1

    @property
    def file_size(self) -> int:
        return self.size + 8 * self.shards


def prepare(
    paths: Sequence[Path], leave_out: Sequence[Path] = (), on_progress: OnProgress | None = None
) -> Corpus:
    """Joins files, folders and compressed shards into a corpus, or finds it in the cache.

    The files in `leave_out`, such as the validation text, are skipped where a folder holds them.
    """
    with wrap_os_errors("cannot prepare the corpus"):
        shards = sources.expand(paths, sources.expand(leave_out))
        if any(map(is_piped, shards)):
            return msgspec.structs.replace(_join(shards, on_progress), piped=True)
        if len(shards) == 1 and (large := _in_place(shards[0])):
            return large
        stamp = cache.stamp(shards)
        if cached := cache.recall(stamp, Corpus):
            return cached
        corpus = _join(shards, on_progress)
        cache.remember(stamp, corpus, corpus)
        return corpus


def load(corpus: Corpus, folder: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns the corpus's bytes, mapped, and the offset at which each shard starts."""
    mapped = np.asarray(np.memmap(cache.locate(corpus, folder), np.uint8, "r"))
    if corpus.in_place:
        return mapped, np.zeros(1, np.int64)
    return mapped[: corpus.size], np.frombuffer(mapped[corpus.size :].tobytes(), "<i8")


def _join(shards: list[Path], on_progress: OnProgress | None) -> Corpus:
    total, done = sum(shard.stat().st_size for shard in shards), 0
    starts, notices = [], []
    with cache.draft("the corpus") as joined:
        for shard in shards:
            for number, (chunk, read) in enumerate(sources.chunks(shard)):
                if number == 0:
                    starts.append(joined.size)
                    notices += _bom_notices(shard, chunk)
                joined.write(chunk)
                if on_progress:
                    on_progress(done + read, total)
            done += shard.stat().st_size
        size = joined.size
        if size == 0:
            what = shards[0] if len(shards) == 1 else f"each of the {len(shards)} files"
            raise InputError(f"{what} is empty")
        joined.write(np.array(starts, "<i8").tobytes())
        if len(shards) > 1:
            notices.insert(0, f"joined {len(shards):,} files into {format_bytes(size)} of text")
        return Corpus(joined.keep(), size, notices=tuple(notices[:3]), shards=len(starts))


def _bom_notices(path: Path, head: bytes) -> list[str]:
    encoding = detect_encoding(head[:4])  # the length of the longest BOM
    if encoding not in BOM_ENCODINGS:
        return []
    name = encoding.removesuffix("-sig").upper()
    return [
        f"{printable(path.name)} starts with a {name} byte order mark (BOM); "
        "the model learns its bytes as they are"
    ]


def _in_place(path: Path) -> Corpus | None:
    """Returns a corpus that maps the user's own file, or None if that is small or compressed."""
    if path.stat().st_size < cache.IN_PLACE_BYTES:
        return None
    with path.open("rb") as file:
        head = file.read(512)
    if compression.is_compressed(head):
        return None
    sources.refuse_archives(path, head)
    stored = cache.in_place(path)
    notices = (*stored.notices, *_bom_notices(path, head))
    return Corpus(stored.digest, stored.size, stored.in_place, notices=notices)
