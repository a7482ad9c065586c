"""From the paths that a user names to streams of bytes."""

import lzma
import os
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from gputui.engine.errors import InputError, describe_os_error
from gputui.engine.io import compression
from gputui.engine.pipes import open_input
from gputui.engine.text import printable

MAX_FILES = 1_000_000

_CHUNK = 4 * 2**20
_MAIN_FILES = ("input.txt", "input.txt.gz", "input.txt.bz2", "input.txt.xz")
_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"(?s).{257}ustar(\x00| {2}\x00)": "a tar archive",
}


def expand(paths: Sequence[Path], leave_out: Collection[Path] = ()) -> list[Path]:
    """The files that these paths mean, in order.

    A folder means its input.txt, or else every file below it that is not hidden or in
    `leave_out`, with numbers in names sorted by value.
    """
    skipped = {path.resolve() for path in leave_out}
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not path.is_dir():
            files.append(path)
            continue
        found = {file.name.lower(): file for file in sorted(path.glob("[iI][nN][pP][uU][tT].*"))}
        main = [found[name] for name in _MAIN_FILES if name in found and found[name].is_file()]
        shards = main[:1] or [file for file in _below(path) if file.resolve() not in skipped]
        if not shards:
            raise InputError(f"{path} is empty: it has no input.txt, and no other files to read")
        files += sorted(shards, key=_natural)
    return files


def _below(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    count, visited = 0, set()
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(root)) in visited:  # a link has led back here
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        count += len(names)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files; join them into shards")
        for file in (Path(root, name) for name in names if not name.startswith(".")):
            if file.is_file():
                yield file
            elif not file.exists():
                raise InputError(f"{file} is a link to something that is not there")


def _natural(path: Path) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def short_names(files: Sequence[Path]) -> list[str]:
    """Each from the nearest folder that they share."""
    if not files:
        return []
    shared = os.path.commonpath([file.absolute().parent for file in files])
    return [printable(str(file.absolute().relative_to(shared))) for file in files]


def refuse_archives(path: Path, head: bytes) -> None:
    for magic, what in _ARCHIVES.items():
        if re.match(magic, head):
            raise InputError(
                f"{path} is {what}: unpack it first (gzip, bz2 and xz work as they are)"
            )


def chunks(path: Path, called: Path | None = None) -> Iterator[tuple[bytes, int]]:
    """A file's content, decompressed, each piece with the bytes read from the file so far.

    Messages use the name `called`, where `path` is only a copy.
    """
    called = called or path
    try:
        with open_input(path) as file:
            pieces: Iterator[bytes] = iter(partial(file.read, _CHUNK), b"")
            if compression.is_compressed(head := file.peek(16)):
                pieces = compression.chunks(file, head, _CHUNK, called)
            for number, chunk in enumerate(pieces):
                if number == 0:
                    refuse_archives(called, chunk)
                yield chunk, file.tell() if file.seekable() else 0
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {describe_os_error(error)}") from None
        raise InputError(f"{called} is damaged or cut short: {error}") from None
