"""The screen behind a dialog, dimmed."""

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
    """As Textual draws it, but each style is dimmed once, and not once for every use."""

    def __init__(self, behind: BackgroundScreen) -> None:
        super().__init__()
        self._behind = behind

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        base, tint = style.rich_style, self._behind.color
        return [
            Strip(
                [Segment(text, _dimmed(own, tint, base)) for text, own, _ in strip],
                strip.cell_length,
            ).adjust_cell_length(width, base)
            for strip in self._behind.screen._compositor.render_strips()[:height]
        ]


@lru_cache(maxsize=1024)
def _dimmed(style: RichStyle | None, tint: Color, base: RichStyle) -> RichStyle:
    (segment,) = BackgroundScreen.process_segments([Segment("", style)], tint)
    return base + segment.style
