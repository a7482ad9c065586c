"""Draws the dimmed screen behind a dialog."""

from functools import lru_cache

from rich.segment import Segment
from rich.style import Style as RichStyle
from textual.color import Color
from textual.renderables.background_screen import BackgroundScreen
from textual.renderables.blank import Blank
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions


class Backdrop(Blank):
    """Draws what Textual's own backdrop does, but caches each dimmed style."""

    def __init__(self, behind: BackgroundScreen) -> None:
        super().__init__()
        self._behind = behind

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        base, tint = style.rich_style, self._behind.color
        return [
            Strip(
                [Segment(text, _dimmed(text_style, tint, base)) for text, text_style, _ in strip],
                strip.cell_length,
            ).adjust_cell_length(width, base)
            for strip in self._behind.screen._compositor.render_strips()[:height]
        ]


@lru_cache(maxsize=1024)
def _dimmed(style: RichStyle | None, tint: Color, base: RichStyle) -> RichStyle:
    (segment,) = BackgroundScreen.process_segments([Segment("", style)], tint)
    return base + segment.style
