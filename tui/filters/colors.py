"""A theme in the terminal's own 16 colours, or in none.

Rounding each colour to the nearest of 16 would make borders and selections vanish into the
background. So colours go by hue, on the terminal's own background, and the rest becomes text style.
"""

from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from gputui.tui.theme import SERIES

_DEFAULT = RichColor.default()
_BRIGHT = 8
# Where each of the terminal's colours ends, in degrees of hue. Orange counts as yellow.
_HUES = ((20, 1), (70, 3), (160, 2), (205, 6), (250, 4), (330, 5), (361, 1))

_LEAST_CHROMA = 60
_FAINT = 0.65
"""Ink is faint if it is less than this much of the way from the background to the text."""
_FIELD, _HIGHLIGHT = 0.02, 0.25
"""A background this much of that way is a field or a selected row; this much, a cursor."""


class FewColorsFilter(LineFilter):
    def __init__(self, theme: Theme, *, colored: bool) -> None:
        super().__init__()
        self._colored = colored
        self._dark = theme.dark
        self._paper = Color.parse(theme.variables["background"]).brightness
        self._span = abs(Color.parse(theme.variables["text"]).brightness - self._paper) or 1.0
        self._styles: dict[Style, Style] = {}
        self._series: dict[Color, int | None] = {}
        for name in SERIES:  # two lines of one hue get its two shades
            color = Color.parse(theme.variables[name])
            number = self._by_hue(color)
            if number is not None and number in self._series.values():
                number ^= _BRIGHT
            self._series.setdefault(color, number)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text, style and self._reduced(style), control)
            for text, style, control in segments
        ]

    def _reduced(self, style: Style) -> Style:
        if style not in self._styles:
            self._styles[style] = style + self._ink(style.color) + self._ground(style.bgcolor)
        return self._styles[style]

    def _ink(self, color: RichColor | None) -> Style:
        if not (color and color.triplet):  # what is behind a dialog comes by a second time
            return Style.null()
        ink = Color(*color.triplet)
        number = self._series[ink] if ink in self._series else self._by_hue(ink)
        faint = number is None and self._strength(ink) < _FAINT
        if number is None or not self._colored:  # some palettes' grey is their background
            return Style(color=_DEFAULT, dim=faint or None)
        return Style(color=RichColor.from_ansi(number))

    def _ground(self, color: RichColor | None) -> Style:
        if not (color and color.triplet):
            return Style.null()
        strength = self._strength(Color(*color.triplet))
        if strength >= _HIGHLIGHT:
            return Style(color=_DEFAULT, bgcolor=_DEFAULT, reverse=True, dim=False)
        return Style(bgcolor=_DEFAULT, underline=strength >= _FIELD or None)

    def _strength(self, color: Color) -> float:
        return abs(color.brightness - self._paper) / self._span

    def _by_hue(self, color: Color) -> int | None:
        """None for a grey."""
        if max(color.rgb) - min(color.rgb) < _LEAST_CHROMA:
            return None
        number = next(number for end, number in _HUES if color.hsl.h * 360 < end)
        return number + _BRIGHT * self._dark
