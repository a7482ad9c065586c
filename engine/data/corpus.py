"""A corpus: files joined into one immutable run of bytes, which is mapped and never loaded.

A prepared corpus is one file in the cache, named by its checksum: the bytes, then where each
shard starts, as int64. Run folders hold hard links to it, so a run stands on its own, and a
cached file that no run links to can go.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from gputui.engine import files
from gputui.engine.data import sources
from gputui.engine.errors import InputError, explain
from gputui.engine.text import amount, marked_encoding, printable

IN_PLACE_BYTES = 2**30
"""A lone plain file of this size is mapped where it is, rather than copied."""

_SPARE_DISK = 64 * 2**20
_UNUSED_SECONDS = 24 * 3600

OnProgress = Callable[[int, int], None]
"""Called with the bytes read so far, and the bytes to read."""


class Corpus(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    size: int
    shards: int = 1
    in_place: str | None = None
    """The user's own file, where that is what gets mapped."""
    piped: bool = False
    """It came from a pipe, so it cannot be read again."""
    notices: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        return f"{self.digest}.bytes"


def cache() -> Path:
    return files.home() / "cache"


def prepare(
    paths: Sequence[Path], leave_out: Sequence[Path] = (), on_progress: OnProgress | None = None
) -> Corpus:
    """Join files, folders and compressed shards into a corpus, or find the one made before."""
    try:
        shards = sources.expand(paths, sources.expand(leave_out))
        regular = all(shard.is_file() for shard in shards)
        if regular and len(shards) == 1 and (large := _in_place(shards[0])):
            return large
        cache().mkdir(mode=0o700, parents=True, exist_ok=True)
        index = cache() / f"{_stamp(shards)}.json"
        if regular and (known := _recall(index)):
            return known
        corpus = _join(shards, on_progress)
        if not regular:
            return msgspec.structs.replace(corpus, piped=True)
        files.write_atomically(index, msgspec.json.encode(corpus), durable=False)
        return corpus
    except OSError as error:
        raise InputError(f"cannot prepare the corpus: {explain(error)}") from None


def _stamp(shards: Iterable[Path]) -> str:
    """Changes whenever a file does. ctime catches an edit that puts mtime back."""
    stamp = hashlib.sha256()
    for shard in shards:
        stat = shard.stat()
        facts = (shard.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        stamp.update(ascii(facts).encode())
    return stamp.hexdigest()[:32]


def _recall(index: Path) -> Corpus | None:
    try:
        corpus = msgspec.json.decode(index.read_bytes(), type=Corpus)
    except (OSError, msgspec.DecodeError):
        return None
    return corpus if _whole(cache() / corpus.file_name, corpus) else None


def _whole(path: Path, corpus: Corpus) -> bool:
    return path.is_file() and path.stat().st_size == corpus.size + 8 * corpus.shards


def _join(shards: list[Path], on_progress: OnProgress | None) -> Corpus:
    total, done = sum(shard.stat().st_size for shard in shards), 0
    digest, starts, notices = hashlib.sha256(), [], []
    part = files.aside(cache() / "corpus")
    try:
        with part.open("wb") as joined:
            for shard in shards:
                for number, (chunk, read) in enumerate(sources.chunks(shard)):
                    if number == 0:
                        starts.append(joined.tell())
                        notices += _remarks(shard, chunk)
                    if shutil.disk_usage(cache()).free < len(chunk) + _SPARE_DISK:
                        raise InputError(
                            f"no room for the corpus in {cache()} after {amount(joined.tell())}: "
                            "free some space, or point GPUTUI_HOME at a larger disk"
                        )
                    joined.write(chunk)
                    digest.update(chunk)
                    if on_progress:
                        on_progress(done + read, total)
                done += shard.stat().st_size
            size = joined.tell()
            trailer = np.array(starts, "<i8").tobytes()
            joined.write(trailer)
            digest.update(trailer)
        if size == 0:
            what = shards[0] if len(shards) == 1 else f"each of the {len(shards)} files"
            raise InputError(f"{what} is empty")
        corpus = Corpus(digest.hexdigest()[:32], size, len(starts), notices=tuple(notices[:3]))
        if not _whole(cache() / corpus.file_name, corpus):
            files.sync(part)
            part.chmod(0o400)
            part.replace(cache() / corpus.file_name)
        return corpus
    finally:
        part.unlink(missing_ok=True)


def _remarks(path: Path, head: bytes) -> list[str]:
    encoding = marked_encoding(head)
    if encoding is None:
        return []
    name = encoding.removesuffix("-sig").upper()
    return [
        f"{printable(path.name)} starts with a {name} byte order mark (BOM); "
        "the model learns its bytes as they are"
    ]


def _in_place(path: Path) -> Corpus | None:
    size = path.stat().st_size
    if size < IN_PLACE_BYTES:
        return None
    with path.open("rb") as file:
        head = file.read(512)
    if sources.unpacker(head):
        return None
    sources.refuse_archives(path, head)
    notice = (
        f"{printable(path.name)} ({amount(size)}) is read in place, not copied: "
        "leave it unchanged while the run needs it"
    )
    notices = (notice, *_remarks(path, head))
    return Corpus(_fingerprint(path), size, in_place=files.path_to_text(path), notices=notices)


def _fingerprint(path: Path) -> str:
    """Size, time of change and 64 samples: quick at any size."""
    stat = path.stat()
    digest = hashlib.sha256(f"{stat.st_size} {stat.st_mtime_ns}".encode())
    with path.open("rb", buffering=0) as file:
        for sample in range(64):
            digest.update(os.pread(file.fileno(), 4096, (stat.st_size - 4096) * sample // 63))
    return digest.hexdigest()[:32]


def locate(corpus: Corpus, folder: Path) -> Path:
    """The file to map, linked into `folder` from the cache if it is not there yet."""
    advice = "`gputui reload` reads the data files again"
    if corpus.in_place:
        path = files.text_to_path(corpus.in_place)
        if not path.is_file() or _fingerprint(path) != corpus.digest:
            raise InputError(f"{path} has changed or gone since the run read it; {advice}")
        return path
    path, cached = folder / corpus.file_name, cache() / corpus.file_name
    if not _whole(path, corpus):
        if not _whole(cached, corpus):
            raise InputError(f"the run's copy of its corpus is missing or cut short; {advice}")
        part = files.aside(path)
        try:
            os.link(cached, part)
        except OSError:  # another file system, or one without links
            shutil.copyfile(cached, part)
        part.replace(path)
    return path


def load(corpus: Corpus, folder: Path) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The corpus's bytes, mapped, and the offset at which each shard starts."""
    mapped = np.asarray(np.memmap(locate(corpus, folder), np.uint8, "r"))
    if corpus.in_place:
        return mapped, np.zeros(1, np.int64)
    return mapped[: corpus.size], np.frombuffer(mapped[corpus.size :].tobytes(), "<i8")


def sweep(released: Iterable[str] = ()) -> None:
    """Delete cached files that no run links to: those just `released`, and any left for a day."""
    names = set(released)
    for path in cache().glob("*"):
        with contextlib.suppress(OSError):
            stat = path.stat()
            stale = path.name in names or time.time() - stat.st_ctime > _UNUSED_SECONDS
            if stat.st_nlink == 1 and stale and path.suffix != ".json":
                path.unlink()
    for index in cache().glob("*.json"):
        if _recall(index) is None:
            index.unlink(missing_ok=True)
