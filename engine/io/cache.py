"""Caches prepared data as immutable files that are named by their checksums.

Run folders hold hard links to these files, so a run is self-contained, and a cached file that no
run links to can be deleted. An index beside them maps a user's files to their prepared data.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Annotated, TypeVar

import msgspec

from gputui.engine import files
from gputui.engine.errors import InputError
from gputui.engine.text import format_bytes, printable

IN_PLACE_BYTES = 2**30
"""A file this large that needs no conversion is mapped where it is, rather than copied."""
CHECKED_BYTES = 2**26
"""A prepared file up to this size is checked against its digest at each use.

Only the size of a larger file is checked, so that its run starts as quickly.
"""

_MIN_FREE_BYTES = 64 * 2**20
_SMALL_DRAFT_BYTES = 2**20
_UNUSED_SECONDS = 24 * 3600

OnProgress = Callable[[int, int], None]
"""A callback that receives the bytes read so far and the total bytes to read."""

NumericDtype = Annotated[str, msgspec.Meta(pattern=r"\A([<>|][biuf]|float)\d+\Z")]
"""A dtype that is safe to map a file as. An object dtype would take its bytes for pointers."""

_Record = TypeVar("_Record")


def stamped_as(name: str) -> Callable[[type[_Record]], type[_Record]]:
    """Pins the name in a class's repr, which `stamp` hashes, so that cached data stays valid."""

    def fix_name(record_type: type[_Record]) -> type[_Record]:
        record_type.__name__ = name
        return record_type

    return fix_name


@stamped_as("Stored")
class StoredFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run's record of one prepared file: its checksum, size and origin."""

    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    """The checksum. It is validated because it names a file, and may come from others' runs."""
    size: int
    in_place: str | None = None
    """The path of the user's own file, if that is mapped instead of a copy."""
    piped: bool = False
    """Whether the data came from a pipe, and so cannot be read again."""
    notices: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        return f"{self.digest}.bytes"

    @property
    def file_size(self) -> int:
        return self.size

    def is_at(self, path: Path) -> bool:
        """Returns whether `path` holds an intact copy of this file."""
        return _has_size(path, self.file_size) and _matches_digest(path, self.digest)


class _IndexEntry(msgspec.Struct):
    record: msgspec.Raw
    path: str
    """The prepared file that the record describes. The entry is void without it."""
    size: int


def folder() -> Path:
    return files.home() / "cache"


def stamp(paths: Iterable[Path], settings: object = None) -> str:
    """Returns a cache key that changes whenever one of the files or `settings` does.

    The key includes ctime, to catch an edit that restores mtime.
    """
    digest = hashlib.sha256(ascii(settings).encode())
    for path in paths:
        stat = path.stat()
        identity = (path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest.update(ascii(identity).encode())
    return digest.hexdigest()[:32]


def remember(stamp: str, record: msgspec.Struct, stored: StoredFile) -> None:
    """Indexes `record` under the key `stamp`, for as long as the file `stored` exists."""
    _ensure_folder()
    raw = msgspec.Raw(msgspec.json.encode(record))
    entry = _IndexEntry(raw, stored.in_place or stored.file_name, stored.file_size)
    files.write_atomically(folder() / f"{stamp}.json", msgspec.json.encode(entry), durable=False)


def recall(stamp: str, record_type: type[_Record]) -> _Record | None:
    """Returns the record indexed under the key `stamp`, if its file is still intact."""
    if entry := _read_entry(stamp):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if Path(entry.path).name == entry.path:  # a file in the cache: mark it as used
                if not _matches_digest(folder() / entry.path, Path(entry.path).stem):
                    return None
                os.utime(folder() / entry.path)
            return msgspec.json.decode(entry.record, type=record_type)
    return None


def renew(stored_files: Iterable[StoredFile]) -> bool:
    """Marks cached files as recently used. Returns False if one is missing or damaged."""
    for stored in stored_files:
        if not stored.in_place:
            if not stored.is_at(folder() / stored.file_name):
                return False
            os.utime(folder() / stored.file_name)
    return True


def _read_entry(stamp: str) -> _IndexEntry | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        entry = msgspec.json.decode((folder() / f"{stamp}.json").read_bytes(), type=_IndexEntry)
        if _has_size(folder() / files.text_to_path(entry.path), entry.size):
            return entry
    return None


class Draft:
    """A temporary file that is hashed as it is written, and that `keep` moves into the cache."""

    def __init__(self, description: str, path: Path, file: IO[bytes]) -> None:
        self._description, self._path, self._file = description, path, file
        self._digest = hashlib.sha256()
        self.size = 0

    def write(self, chunk: bytes | memoryview) -> None:
        if shutil.disk_usage(folder()).free < len(chunk) + _MIN_FREE_BYTES:
            raise InputError(
                f"no room for {self._description} in {folder()} after {format_bytes(self.size)}: "
                f"gputui leaves {format_bytes(_MIN_FREE_BYTES)} free there, for runs to save in. "
                "Free some space, or point GPUTUI_HOME at a larger disk"
            )
        self._file.write(chunk)
        self._digest.update(chunk)
        self.size += len(chunk)

    def flushed(self) -> Path:
        """Flushes what has been written, and returns the path to read it from."""
        self._file.flush()
        return self._path

    def keep(self) -> str:
        """Moves the file into the cache, and returns its digest."""
        stored = StoredFile(self._digest.hexdigest()[:32], self.size)
        if not stored.is_at(folder() / stored.file_name):
            files.sync(self.flushed())
            self._path.chmod(0o400)
            self._path.replace(folder() / stored.file_name)
        return stored.digest


@contextlib.contextmanager
def draft(description: str) -> Iterator[Draft]:
    """Opens a draft, which is deleted unless it is kept. Messages call it `description`."""
    path = files.temp_sibling(_ensure_folder() / "draft")
    sweep()
    try:
        with path.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # tells `sweep` that its writer is alive
            yield Draft(description, path, file)
    finally:
        path.unlink(missing_ok=True)


def store(description: str, chunks: Iterable[bytes], notices: Sequence[str] = ()) -> StoredFile:
    """Writes `chunks` into the cache as one file, and returns its record."""
    with draft(description) as output:
        for chunk in chunks:
            output.write(chunk)
        return StoredFile(output.keep(), output.size, notices=tuple(notices))


def in_place(path: Path) -> StoredFile:
    """Returns a `StoredFile` for a user's file that will be mapped where it is."""
    size = path.stat().st_size
    notice = (
        f"{printable(path.name)} ({format_bytes(size)}) is read in place, not copied: "
        "leave it unchanged while the run needs it"
    )
    return StoredFile(_fingerprint(path), size, files.path_to_text(path), notices=(notice,))


def locate(stored: StoredFile, into: Path) -> Path:
    """Returns the path to map. A cached file is first linked into the folder `into`."""
    advice = "`gputui reload` reads the data files again"
    if stored.in_place:
        path = files.text_to_path(stored.in_place)
        if not path.is_file() or _fingerprint(path) != stored.digest:
            raise InputError(f"{path} has changed or gone since the run read it; {advice}")
        return path
    path, cached = into / stored.file_name, folder() / stored.file_name
    if not stored.is_at(path):
        if not stored.is_at(cached):
            raise InputError(f"the run's copy of its data is missing or damaged; {advice}")
        into.mkdir(exist_ok=True)
        _link(cached, path)
    return path


def restore(stored: StoredFile, source: Path) -> None:
    """Links a file that the cache has lost back into it, from the folder `source`."""
    path, cached = source / stored.file_name, folder() / stored.file_name
    if stored.is_at(path) and not stored.is_at(cached):
        link_in(stored, path)


def link_in(stored: StoredFile, path: Path) -> None:
    """Makes `path`, which nothing may ever rewrite, the cache's copy of `stored`."""
    _link(path, _ensure_folder() / stored.file_name)


def _link(source: Path, target: Path) -> None:
    temp = files.temp_sibling(target)
    try:
        os.link(source, temp)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, temp)
    temp.replace(target)


def sweep(released: Iterable[str] = ()) -> None:
    """Deletes cached files that no run links to, if they are `released` or unused for a day.

    A large draft is deleted as soon as its writer has died, as when a terminal closes.
    """
    names = set(released)
    for path in folder().glob("*"):
        with contextlib.suppress(OSError):
            stat = path.stat()
            stale = path.name in names or time.time() - stat.st_ctime > _UNUSED_SECONDS
            if path.suffix == ".part" and stat.st_size > _SMALL_DRAFT_BYTES:
                stale = not files.is_locked(path)
            if stat.st_nlink == 1 and stale and path.suffix != ".json":
                path.unlink()
    for index in folder().glob("*.json"):
        if _read_entry(index.stem) is None:
            index.unlink(missing_ok=True)


def _ensure_folder() -> Path:
    return files.make_private_folder(folder())


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _matches_digest(path: Path, digest: str) -> bool:
    if path.stat().st_size > CHECKED_BYTES:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32] == digest


def _fingerprint(path: Path) -> str:
    """Hashes a file's size, mtime and 64 samples of its content, which is quick at any size."""
    stat = path.stat()
    digest = hashlib.sha256(f"{stat.st_size} {stat.st_mtime_ns}".encode())
    last = max(stat.st_size - 4096, 0)
    with path.open("rb", buffering=0) as file:
        for sample in range(64):
            digest.update(os.pread(file.fileno(), 4096, last * sample // 63))
    return digest.hexdigest()[:32]
