"""Prepared data, kept as immutable files that are named by their checksums.

Run folders hold hard links to these files, so a run stands on its own, and a cached file that
no run links to can go. An index beside them leads from a user's files to what was made of them.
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
"""A file of this size that needs no change is mapped where it is, rather than copied."""
CHECKED_BYTES = 2**26
"""A prepared file up to this size is checked against its digest at each use. A larger one is
known by its size alone, so that it starts as quickly."""

_SPARE_DISK = 64 * 2**20
_SMALL_BYTES = 2**20
_UNUSED_SECONDS = 24 * 3600

OnProgress = Callable[[int, int], None]
"""Called with the bytes read so far, and the bytes to read."""

NumericDtype = Annotated[str, msgspec.Meta(pattern=r"\A([<>|][biuf]|float)\d+\Z")]
"""A dtype that a file may be mapped as. A record could name one that takes bytes for pointers."""

_Record = TypeVar("_Record")


class StoredFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run records of a prepared file."""

    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    """It becomes a file's name, and may come from someone else's run."""
    size: int
    in_place: str | None = None
    """The user's own file, where that is what gets mapped."""
    piped: bool = False
    """It came from a pipe, so it cannot be read again."""
    notices: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        return f"{self.digest}.bytes"

    @property
    def file_size(self) -> int:
        return self.size

    def is_at(self, path: Path) -> bool:
        return _has_size(path, self.file_size) and _is_sound(path, self.digest)


class _Entry(msgspec.Struct):
    record: msgspec.Raw
    path: str
    """The file without which the record is worthless."""
    size: int


def folder() -> Path:
    return files.home() / "cache"


def stamped_as(name: str) -> Callable[[type[_Record]], type[_Record]]:
    """Pins the name in a class's repr, which `stamp` hashes, so that cached data stays valid."""

    def fix_name(record_type: type[_Record]) -> type[_Record]:
        record_type.__name__ = name
        return record_type

    return fix_name


def stamp(paths: Iterable[Path], settings: object = None) -> str:
    """Changes whenever a file or a setting does. ctime catches an edit that puts mtime back."""
    digest = hashlib.sha256(ascii(settings).encode())
    for path in paths:
        stat = path.stat()
        facts = (path.absolute(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest.update(ascii(facts).encode())
    return digest.hexdigest()[:32]


def remember(stamp: str, record: msgspec.Struct, stored: StoredFile) -> None:
    """Keep `record` under `stamp` for as long as the file `stored` lasts."""
    _made()
    raw = msgspec.Raw(msgspec.json.encode(record))
    entry = _Entry(raw, stored.in_place or stored.file_name, stored.file_size)
    files.write_atomically(folder() / f"{stamp}.json", msgspec.json.encode(entry), durable=False)


def recall(stamp: str, kind: type[_Record]) -> _Record | None:
    if entry := _entry(stamp):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if Path(entry.path).name == entry.path:  # in the cache, where it now counts as used
                if not _is_sound(folder() / entry.path, Path(entry.path).stem):
                    return None
                os.utime(folder() / entry.path)
            return msgspec.json.decode(entry.record, type=kind)
    return None


def renew(parts: Iterable[StoredFile]) -> bool:
    """Whether the cache has all of a recalled record's files, which now count as used."""
    for part in parts:
        if not part.in_place:
            if not part.is_at(folder() / part.file_name):
                return False
            os.utime(folder() / part.file_name)
    return True


def _entry(stamp: str) -> _Entry | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        entry = msgspec.json.decode((folder() / f"{stamp}.json").read_bytes(), type=_Entry)
        if _has_size(folder() / files.text_to_path(entry.path), entry.size):
            return entry
    return None


class Draft:
    """A file on its way into the cache."""

    def __init__(self, what: str, path: Path, file: IO[bytes]) -> None:
        self._what, self._path, self._file = what, path, file
        self._digest = hashlib.sha256()
        self.size = 0

    def write(self, chunk: bytes | memoryview) -> None:
        if shutil.disk_usage(folder()).free < len(chunk) + _SPARE_DISK:
            raise InputError(
                f"no room for {self._what} in {folder()} after {format_bytes(self.size)}: "
                "free some space, or point GPUTUI_HOME at a larger disk"
            )
        self._file.write(chunk)
        self._digest.update(chunk)
        self.size += len(chunk)

    def flushed(self) -> Path:
        """Where what has been written can be read back."""
        self._file.flush()
        return self._path

    def keep(self) -> str:
        """Put the file in the cache, and return its digest."""
        stored = StoredFile(self._digest.hexdigest()[:32], self.size)
        if not stored.is_at(folder() / stored.file_name):
            files.sync(self.flushed())
            self._path.chmod(0o400)
            self._path.replace(folder() / stored.file_name)
        return stored.digest


@contextlib.contextmanager
def draft(what: str) -> Iterator[Draft]:
    """A file that leaves no trace unless it is kept. `what` names its content in messages."""
    path = files.temp_sibling(_made() / "draft")
    sweep()
    try:
        with path.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # tells `sweep` that its writer is alive
            yield Draft(what, path, file)
    finally:
        path.unlink(missing_ok=True)


def store(what: str, chunks: Iterable[bytes], notices: Sequence[str] = ()) -> StoredFile:
    with draft(what) as made:
        for chunk in chunks:
            made.write(chunk)
        return StoredFile(made.keep(), made.size, notices=tuple(notices))


def in_place(path: Path) -> StoredFile:
    """The record of a user's file that is to be mapped where it is."""
    size = path.stat().st_size
    notice = (
        f"{printable(path.name)} ({format_bytes(size)}) is read in place, not copied: "
        "leave it unchanged while the run needs it"
    )
    return StoredFile(_fingerprint(path), size, files.path_to_text(path), notices=(notice,))


def locate(stored: StoredFile, into: Path) -> Path:
    """The file to map, linked `into` a folder from the cache if it is not there yet."""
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
    """The reverse of `locate`, for a file that the cache has lost and a `source` folder has."""
    path, cached = source / stored.file_name, folder() / stored.file_name
    if stored.is_at(path) and not stored.is_at(cached):
        _made()
        _link(path, cached)


def _link(source: Path, target: Path) -> None:
    part = files.temp_sibling(target)
    try:
        os.link(source, part)
    except OSError:  # another file system, or one without links
        shutil.copyfile(source, part)
    part.replace(target)


def sweep(released: Iterable[str] = ()) -> None:
    """Delete cached files that no run links to: those just `released`, and any left for a day.

    A draft goes as soon as its writer has died, as when a terminal closes.
    """
    names = set(released)
    for path in folder().glob("*"):
        with contextlib.suppress(OSError):
            stat = path.stat()
            stale = path.name in names or time.time() - stat.st_ctime > _UNUSED_SECONDS
            if path.suffix == ".part" and stat.st_size > _SMALL_BYTES:
                stale = not files.is_locked(path)
            if stat.st_nlink == 1 and stale and path.suffix != ".json":
                path.unlink()
    for index in folder().glob("*.json"):
        if _entry(index.stem) is None:
            index.unlink(missing_ok=True)


def _made() -> Path:
    return files.make_private_folder(folder())


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _is_sound(path: Path, digest: str) -> bool:
    if path.stat().st_size > CHECKED_BYTES:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32] == digest


def _fingerprint(path: Path) -> str:
    """Size, time of change and 64 samples: quick at any size."""
    stat = path.stat()
    digest = hashlib.sha256(f"{stat.st_size} {stat.st_mtime_ns}".encode())
    last = max(stat.st_size - 4096, 0)
    with path.open("rb", buffering=0) as file:
        for sample in range(64):
            digest.update(os.pread(file.fileno(), 4096, last * sample // 63))
    return digest.hexdigest()[:32]
