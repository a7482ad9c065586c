"""ASCII in place of braille, borders and symbols, cell for cell."""

import locale
import os
import sys
import unicodedata

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_STAND_INS = {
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
_LIKENESS = {glyph: plain for plain, glyphs in _STAND_INS.items() for glyph in glyphs}

_BRAILLE = 0x2800
_BRAILLE_ROWS = (0x09, 0x12, 0x24, 0xC0)


def locale_is_utf8() -> bool:
    """No locale at all, as in most containers, says nothing against the terminal."""
    named = {name: os.environ.get(name) for name in ("LC_ALL", "LC_CTYPE", "LANG")}
    # Where the locale is C, or is not installed, Python sets LC_CTYPE for itself.
    coerced = sys.flags.utf8_mode and named["LC_CTYPE"] == "C.UTF-8"
    name = named["LC_ALL"] or (not coerced and named["LC_CTYPE"]) or named["LANG"]
    if not name or "utf" in name.lower():
        return True
    return not coerced and name not in ("C", "POSIX") and locale.getencoding() == "UTF-8"


def needed() -> bool:
    """The Linux console's font has no braille."""
    return os.environ.get("TERM") == "linux" or not locale_is_utf8()


class AsciiFilter(LineFilter):
    """Users' letters stay as they are, unless the terminal takes nothing but ASCII (`strict`)."""

    def __init__(self, *, strict: bool) -> None:
        super().__init__()
        self._table = _Table(strict)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text.translate(self._table), style, control)
            for text, style, control in segments
        ]


class _Table(dict[int, str]):
    def __init__(self, strict: bool) -> None:
        self._strict = strict

    def __missing__(self, code: int) -> str:
        self[code] = self._likeness(chr(code))
        return self[code]

    def _likeness(self, glyph: str) -> str:
        if glyph.isascii() or glyph in _LIKENESS:
            return _LIKENESS.get(glyph, glyph)
        if 0 <= (dots := ord(glyph) - _BRAILLE) <= 0xFF:
            return _of_braille(dots)
        if "\u2500" <= glyph <= "\u257f":  # the corners and joints of boxes
            return "+"
        category = unicodedata.category(glyph)
        if not (self._strict or category in ("So", "Sm")):
            return glyph
        base, cells = unicodedata.normalize("NFKD", glyph)[0], cell_len(glyph)
        return (base if base.isascii() else "*" if category == "So" else "?") * cells


def _of_braille(dots: int) -> str:
    """A mark at about the height of the dots, so that a slope still shows within a row."""
    rows = [row for row, mask in enumerate(_BRAILLE_ROWS) if dots & mask]
    if not rows:
        return " "
    if rows[-1] - rows[0] >= 2:
        return "|" if len(rows) == 4 else ":"
    return "''---.."[rows[0] + rows[-1]] if dots != 0xC0 else "_"
