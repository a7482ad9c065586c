"""Splits a text file into lines of bytes, whatever its line ends and byte order mark."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.text import SNIFF_BYTES, detect_encoding, format_bytes, to_utf8

MAX_BYTES = 2**30
MAX_LINE = 100_000


def split_lines(content: NDArray[np.uint8]) -> list[bytes]:
    """Splits text into lines, and refuses it if it is empty or exceeds the size limits."""
    if len(content) > MAX_BYTES:
        raise InputError(
            f"the text is over {format_bytes(MAX_BYTES)}, the limit for a file of lines"
        )
    lines = to_lines(content.tobytes())
    if not lines:
        raise InputError("the text is empty")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(
                f"line {number:,} has {len(line):,} bytes, and the limit is {MAX_LINE:,}"
            )
    return lines


def to_lines(text: bytes, name: str = "the text") -> list[bytes]:
    """Splits text into lines, and keeps the empty ones. `name` stands for it in messages.

    Only a newline ends a line, unless the text has none, in which case a CR does. UTF-16 and
    UTF-32 are converted to UTF-8, and the bytes of any other encoding are kept as they are.
    """
    try:
        text = b"".join(to_utf8([text], errors="surrogateescape"))
    except UnicodeError:
        encoding = detect_encoding(text[:SNIFF_BYTES]).upper()
        raise InputError(f"{name} starts as {encoding}, but does not go on so") from None
    lines = text.split(b"\n" if b"\n" in text else b"\r")
    if not lines[-1]:
        lines.pop()
    return [line.removesuffix(b"\r") for line in lines]
