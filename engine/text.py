"""Decodes users' text files, and formats text so that it is safe to show in a terminal."""

import codecs
import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

WIDE_ENCODINGS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
"""The encodings in which a newline takes more than one byte."""
BOM_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
"""The encodings that a byte order mark (BOM) announces."""
SNIFF_BYTES = 512
"""How much of a file's start is enough to find a BOM or a wide encoding."""

_ENCODINGS = {"utf-8", "cp1252", *WIDE_ENCODINGS, *BOM_ENCODINGS}

# Control characters, line separators, direction overrides, and surrogates for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def detect_encoding(raw: bytes) -> str:
    """Returns the codec's name for text in UTF-8, UTF-16, UTF-32 or Windows-1252.

    Other code pages are not considered, because short Western text is easily mistaken for them.
    """
    if raw.isascii() and b"\0" not in raw:  # saves loading chardet, which takes 0.1 s
        return "utf-8"
    import chardet

    guess = chardet.detect(
        raw, max_bytes=len(raw), include_encodings=_ENCODINGS, compat_names=False
    )
    return guess["encoding"] or "cp1252"  # None means binary data


def decode(raw: bytes) -> str:
    """Decodes text however an editor saved it, and turns CRLF and CR into newlines."""
    return raw.decode(detect_encoding(raw), "replace").replace("\r\n", "\n").replace("\r", "\n")


def decode_large(raw: bytes) -> str:
    """Like `decode`, but takes valid UTF-8 as that, since guessing is slow on megabytes."""
    if b"\0" not in raw:
        with contextlib.suppress(UnicodeDecodeError):
            return raw.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    return decode(raw)


def to_utf8(chunks: Iterable[bytes], errors: str) -> Iterator[bytes]:
    """Drops a stream's BOM and converts a wide encoding to UTF-8. Other bytes pass unchanged.

    `errors` is the codec error handler for a damaged stream.
    """
    rest = iter(chunks)
    first = next(rest, b"")
    if (encoding := detect_encoding(first[:SNIFF_BYTES])) in WIDE_ENCODINGS:
        for text in codecs.iterdecode(chain([first], rest), encoding, errors):
            yield text.encode("utf-8", errors)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from rest


def printable(text: str | bytes, *, keep: str = "") -> str:
    r"""Escapes control characters and undecodable bytes, as `\x1b` or `\xff`.

    `keep` lists the control characters to let through, such as the newline.
    """
    if isinstance(text, bytes):
        text = text.decode("utf-8", "backslashreplace")

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        if match[0] in keep:
            return match[0]
        if 0xDC80 <= code <= 0xDCFF:
            code -= 0xDC00
        return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"

    return _UNSAFE.sub(escape, text)


def excerpt(text: str, length: int = 40) -> str:
    """Shortens and escapes text from a file, for use in a message or a manifest."""
    return printable(text if len(text) <= length else text[: length - 1] + "…")


def format_bytes(count: float) -> str:
    """Formats a number of bytes, as `512 B` or `1.5 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def format_duration(seconds: float) -> str:
    """Formats a time in its two largest units, as `45s`, `1m 12s`, `3h 05m` or `2d 04h`."""
    rounded = max(round(seconds), 0)
    for (large, size), (small, part) in pairwise(TIME_UNITS):
        if rounded >= size:
            return f"{rounded // size}{large} {rounded % size // part:02d}{small}"
    return f"{rounded}s"


def format_rate(value: float, digits: int = 6) -> str:
    """Formats a learning rate as people write it, as `1.5`, `0.003` or `3e-4`."""
    rounded = float(f"{value:.{digits}g}")
    if not rounded or 1e-3 <= abs(rounded) < 1e6 or not math.isfinite(rounded):
        return f"{rounded:.15g}"
    mantissa, _, exponent = f"{rounded:.{digits}e}".partition("e")
    return f"{float(mantissa):.15g}e{int(exponent)}"


def listing(items: Sequence[str], limit: int = 8) -> str:
    """Joins items with commas, and only counts those beyond `limit`."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def pluralize(count: int, noun: str) -> str:
    """Formats a count with its noun, as `1 line` or `1,200 lines`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
