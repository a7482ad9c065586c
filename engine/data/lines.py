"""A text file as lines of UTF-8, the same however it was saved."""

from pathlib import Path

from gputui.engine.data import sources
from gputui.engine.errors import InputError
from gputui.engine.text import amount, marked_encoding

MAX_BYTES = 2**30
MAX_LINE = 100_000


def read_lines(path: Path) -> list[bytes]:
    """Every line, empty ones too. Only a newline ends one, unless the file has none but CRs.

    With no byte order mark, the bytes are kept as they are.
    """
    content = bytearray()
    for chunk, _ in sources.chunks(path):
        content += chunk
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {amount(MAX_BYTES)}, the limit for a file of lines")
    text = bytes(content)
    if encoding := marked_encoding(text):
        try:
            text = text.decode(encoding, "surrogateescape").encode("utf-8", "surrogateescape")
        except UnicodeError:
            raise InputError(f"{path} starts as {encoding.upper()}, but does not go on so") from None
    if not text:
        raise InputError(f"{path} is empty")
    end = b"\n" if b"\n" in text else b"\r"
    lines = [line.removesuffix(b"\r") for line in text.removesuffix(end).split(end)]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{path}, line {number}: {len(line):,} bytes, and the limit is {MAX_LINE:,}")
    return lines
