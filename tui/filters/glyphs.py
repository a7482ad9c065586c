"""Replaces braille, borders and symbols by ASCII, cell for cell."""

import locale
import os
import sys
import unicodedata

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_GLYPHS_BY_ASCII = {
    "-": "─╌┄╴╶–—−▔▃▄",
    "=": "━═▅▆",
    "|": "│┃║╎┆┊╵╷▏▎▍▌▐▕▊▋▉",
    '"': "‖“”",
    "_": "▁▂",
    "#": "█▇■▓▒▀",
    "~": "…≈",
    ".": "·░",
    "*": "●•◐",
    "o": "○◦",
    "@": "◆◇",
    "+": "✓±",
    "x": "✗×",
    "^": "↑▲△▴",
    "v": "↓▼▽▾",
    "<": "←◀◂‹≤",
    ">": "→▶▸›≥",
    "/": "↗↙╱",
    "\\": "↖↘╲",
    "'": "‘’",
    " ": "°\u00a0",
}
_ASCII_BY_GLYPH = {glyph: plain for plain, glyphs in _GLYPHS_BY_ASCII.items() for glyph in glyphs}

_BRAILLE = 0x2800
_BRAILLE_ROWS = (0x09, 0x12, 0x24, 0xC0)


def locale_is_utf8() -> bool:
    """Whether the terminal takes UTF-8. With no locale set, as in most containers, assume so."""
    variables = {name: os.environ.get(name) for name in ("LC_ALL", "LC_CTYPE", "LANG")}
    # Where the locale is C, or is not installed, Python sets LC_CTYPE for itself.
    coerced = sys.flags.utf8_mode and variables["LC_CTYPE"] == "C.UTF-8"
    name = variables["LC_ALL"] or (not coerced and variables["LC_CTYPE"]) or variables["LANG"]
    if not name or "utf" in name.lower():
        return True
    return not coerced and name not in ("C", "POSIX") and locale.getencoding() == "UTF-8"


def ascii_needed() -> bool:
    """Whether the terminal needs ASCII mode. The Linux console's font has no braille."""
    return os.environ.get("TERM") == "linux" or not locale_is_utf8()


class AsciiFilter(LineFilter):
    """Replaces drawing characters by ASCII. Letters are replaced too only if `strict` is set."""

    def __init__(self, *, strict: bool) -> None:
        super().__init__()
        self._table = _TranslationTable(strict)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text.translate(self._table), style, control)
            for text, style, control in segments
        ]


class _TranslationTable(dict[int, str]):
    """A table for `str.translate` that computes each entry when it is first needed."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict

    def __missing__(self, code: int) -> str:
        self[code] = self._to_ascii(chr(code))
        return self[code]

    def _to_ascii(self, glyph: str) -> str:
        if glyph.isascii() or glyph in _ASCII_BY_GLYPH:
            return _ASCII_BY_GLYPH.get(glyph, glyph)
        if 0 <= (dots := ord(glyph) - _BRAILLE) <= 0xFF:
            return _braille_to_ascii(dots)
        if "\u2500" <= glyph <= "\u257f":  # the corners and joints of boxes
            return "+"
        category = unicodedata.category(glyph)
        if not (self._strict or category in ("So", "Sm")):
            return glyph
        base, cells = unicodedata.normalize("NFKD", glyph)[0], cell_len(glyph)
        return (base if base.isascii() else "*" if category == "So" else "?") * cells


def _braille_to_ascii(dots: int) -> str:
    """Pick a character at about the height of the dots, so that slopes still show within a row."""
    rows = [row for row, mask in enumerate(_BRAILLE_ROWS) if dots & mask]
    if not rows:
        return " "
    if rows[-1] - rows[0] >= 2:
        return "|" if len(rows) == 4 else ":"
    return "''---.."[rows[0] + rows[-1]] if dots != 0xC0 else "_"
