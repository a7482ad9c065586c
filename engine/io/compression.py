"""Compressed files, and the limit on how far one may swell."""

import bz2
import gzip
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from gputui.engine.errors import InputError
from gputui.engine.text import format_bytes

MAX_RATIO = 500
"""Text packs to a third or a tenth of its size, and gzip's best is a thousandth."""
ANY_RATIO_BYTES = 256 * 2**20
"""A file may unpack to this much however small it is."""

_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


def is_compressed(head: bytes) -> bool:
    """Told by a file's first bytes, and not by its name."""
    return _opener(head) is not None


def check_expansion(path: Path, packed: int, unpacked: int, advice: str) -> None:
    if unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{path} unpacks to over {format_bytes(ANY_RATIO_BYTES)} and over {MAX_RATIO} "
            "times its "
            f"size, which is the limit: if it really is your data, {advice}"
        )


def chunks(file: IO[bytes], head: bytes, size: int, called: Path) -> Iterator[bytes]:
    """The content of a file that starts with `head`, unpacked, `size` bytes at a time."""
    metered, unpacked, held = _Metered(file), 0, []
    with _opener(head)(metered) as stream:
        while chunk := stream.read(size):
            unpacked += len(chunk)
            check_expansion(called, metered.taken, unpacked, "unpack it first")
            # What may yet be refused is held back, so that nobody parses or stores it in vain.
            held.append(chunk)
            while held and unpacked <= MAX_RATIO * metered.taken:
                yield held.pop(0)
    yield from held


def _opener(head: bytes) -> Any:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


class _Metered:
    """Counts what is read, even of a pipe. Reading far ahead would blur the count."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.taken = file, 0

    def read(self, size: int) -> bytes:
        piece = self._file.read(min(size, 4096))
        self.taken += len(piece)
        return piece
