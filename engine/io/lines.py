"""A text file as lines of UTF-8, the same however it was saved."""

import numpy as np
from numpy.typing import NDArray

from gputui.engine.errors import InputError
from gputui.engine.text import format_bytes, marked_encoding

MAX_BYTES = 2**30
MAX_LINE = 100_000


def split_lines(content: NDArray[np.uint8]) -> list[bytes]:
    """The lines of a text that is neither empty nor past the limits."""
    if len(content) > MAX_BYTES:
        raise InputError(
            f"the text is over {format_bytes(MAX_BYTES)}, the limit for a file of lines"
        )
    lines = every_line(content.tobytes())
    if not lines:
        raise InputError("the text is empty")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(
                f"line {number:,} has {len(line):,} bytes, and the limit is {MAX_LINE:,}"
            )
    return lines


def every_line(text: bytes, called: str = "the text") -> list[bytes]:
    """Every line, empty ones too. Only a newline ends one, unless the file has none but CRs.

    With no byte order mark, the bytes are kept as they are.
    """
    if encoding := marked_encoding(text):
        try:
            text = text.decode(encoding, "surrogateescape").encode("utf-8", "surrogateescape")
        except UnicodeError:
            raise InputError(
                f"{called} starts as {encoding.upper()}, but does not go on so"
            ) from None
    lines = text.split(b"\n" if b"\n" in text else b"\r")
    if not lines[-1]:
        lines.pop()
    return [line.removesuffix(b"\r") for line in lines]
