"""Users' and models' text, on its way in from files and out to a terminal."""

import codecs
import re

# Controls, line separators, direction overrides, and the surrogates that stand for stray bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def printable(text: str | bytes, *, keep: str = "") -> str:
    r"""Spell out whatever a terminal would obey or choke on, as `\x1b` or `\xff`.

    `keep` lists the control characters to let through, such as the newline.
    """
    if isinstance(text, bytes):
        text = text.decode("utf-8", "backslashreplace")

    def spell(match: re.Match[str]) -> str:
        code = ord(match[0])
        if match[0] in keep:
            return match[0]
        if 0xDC80 <= code <= 0xDCFF:
            code -= 0xDC00
        return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"

    return _UNSAFE.sub(spell, text)


def excerpt(text: str, length: int = 40) -> str:
    """Text from a file, short and safe enough for a message or a manifest."""
    return printable(text if len(text) <= length else text[: length - 1] + "…")


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark announces, if `head` starts with one."""
    return next((name for mark, name in _MARKS if head.startswith(mark)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """In UTF-16, text that is mostly ASCII has a zero for every second byte."""
    even, odd = head[0:512:2], head[1:512:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2 and others.count(0) < len(others) / 16:
            return encoding
    return None


def decode(raw: bytes) -> str:
    """Decode a small text file as an editor may have saved it, with newlines for line ends."""
    try:
        text = raw.decode(marked_encoding(raw) or unmarked_utf16(raw) or "utf-8")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def format_bytes(count: float) -> str:
    """A number of bytes, as `512 B` or `1.5 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
