"""Maps a theme to the terminal's own 16 colours, or to no colour.

Rounding each colour to the nearest of 16 would make borders and selections vanish into the
background. So colours are mapped by hue, on the terminal's own background, and differences in
brightness become text styles.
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
# Pairs of the hue, in degrees, at which a colour ends and its ANSI number. Orange counts as yellow.
_HUES = ((20, 1), (70, 3), (160, 2), (205, 6), (250, 4), (330, 5), (361, 1))

_MIN_CHROMA = 60
_FAINT = 0.65
"""Text is dimmed if its contrast is below this fraction of normal text's."""
_FIELD, _HIGHLIGHT = 0.02, 0.25
"""The contrast from which a background marks a field or selected row, and from which a cursor."""


class FewColorsFilter(LineFilter):
    """Replaces a theme's colours by ANSI colours, or by none unless `colored` is set."""

    def __init__(self, theme: Theme, *, colored: bool) -> None:
        super().__init__()
        self._colored = colored
        self._dark = theme.dark
        self._background_brightness = Color.parse(theme.variables["background"]).brightness
        self._brightness_range = (
            abs(Color.parse(theme.variables["text"]).brightness - self._background_brightness)
            or 1.0
        )
        self._styles: dict[Style, Style] = {}
        self._series: dict[Color, int | None] = {}
        for name in SERIES:  # two lines with the same hue get its two shades
            color = Color.parse(theme.variables[name])
            number = self._ansi_number(color)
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
            self._styles[style] = (
                style + self._foreground(style.color) + self._background(style.bgcolor)
            )
        return self._styles[style]

    def _foreground(self, color: RichColor | None) -> Style:
        if not (color and color.triplet):  # the screen behind a dialog is filtered twice
            return Style.null()
        rgb = Color(*color.triplet)
        number = self._series[rgb] if rgb in self._series else self._ansi_number(rgb)
        faint = number is None and self._contrast(rgb) < _FAINT
        if number is None or not self._colored:  # some terminals' grey equals their background
            return Style(color=_DEFAULT, dim=faint or None)
        return Style(color=RichColor.from_ansi(number))

    def _background(self, color: RichColor | None) -> Style:
        if not (color and color.triplet):
            return Style.null()
        contrast = self._contrast(Color(*color.triplet))
        if contrast >= _HIGHLIGHT:
            return Style(color=_DEFAULT, bgcolor=_DEFAULT, reverse=True, dim=False)
        return Style(bgcolor=_DEFAULT, underline=contrast >= _FIELD or None)

    def _contrast(self, color: Color) -> float:
        return abs(color.brightness - self._background_brightness) / self._brightness_range

    def _ansi_number(self, color: Color) -> int | None:
        """Return the ANSI colour of this hue, or None for a grey."""
        if max(color.rgb) - min(color.rgb) < _MIN_CHROMA:
            return None
        number = next(number for end, number in _HUES if color.hsl.h * 360 < end)
        return number + _BRIGHT if self._dark else number
