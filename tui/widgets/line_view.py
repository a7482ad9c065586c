"""The base class of the dashboard's widgets, and functions that lay out lines of text."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, ClassVar

from rich.segment import Segment
from textual import on
from textual.binding import BindingType
from textual.cache import LRUCache
from textual.content import Content
from textual.events import Mount
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.style import Style

from gputui.tui import keys
from gputui.tui.text import safe_text

_BLANK = Content()
_STRIP_CACHE_SIZE = 200


class LineView(ScrollView, can_focus=False, inherit_bindings=False):
    """A scrollable widget of lines of text, which repaints only the lines that have changed.

    A subclass returns its lines from `draw`, and calls `redraw` when they may have changed.
    """

    BINDINGS: ClassVar[list[BindingType]] = [*keys.MOVES]
    ALLOW_SELECT = False

    PINNED_LINES: ClassVar[int] = 0
    """The number of lines at the top that stay in place while the rest scroll."""
    FOLLOW_END: ClassVar[bool] = False
    """Keep the last line in view, unless the user has scrolled away from it."""

    def __init__(self, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.lines: Sequence[Content] = ()
        self._following = self.FOLLOW_END
        self._stale = False
        self._style_key: Hashable = None
        self._styles: dict[str, Style] = {}
        self._strips: LRUCache[Hashable, Strip] = LRUCache(_STRIP_CACHE_SIZE)

    @on(Mount)
    def _watch_screen_changes(self) -> None:
        self.app.screen_change_signal.subscribe(self, self._redraw_if_stale, immediate=True)

    @property
    def _covered(self) -> bool:
        """Whether another screen hides this one. Textual would repaint it for each change here."""
        top = next((one for one in reversed(self.app.screen_stack) if not one.is_modal), None)
        return self.is_attached and not self.screen.is_modal and self.screen is not top

    def _redraw_if_stale(self, _: object) -> None:
        if self._stale:
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        """Return every line, for a window of this size. Lines that do not fit will scroll."""
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size.width - self.scrollbar_size_vertical, self.size.height
        self._stale = self._covered
        if width <= 0 or self._stale:
            return
        before = self._in_view(height)
        self.lines = self.draw(width, height)
        self.virtual_size = Size(width, len(self.lines))
        if self._following:
            self.scroll_to_line(self.max_scroll_y)
        rows = enumerate(zip(before, self._in_view(height), strict=True))
        if changed := [Region(0, y, width, 1) for y, (old, new) in rows if not old.is_same(new)]:
            self.refresh(*changed)

    def scroll_to_line(self, y: float) -> None:
        """Scroll at once. Unless forced, Textual would wait until it has laid out a scroll bar."""
        self.scroll_to(y=y, animate=False, force=True)

    def reveal(self, index: int, count: int = 1) -> None:
        """Scroll just far enough to show `count` lines from `index`, or else the first of them."""
        self.scroll_to_line(
            min(max(self.scroll_y, index + count - self.size.height), index - self.PINNED_LINES)
        )

    def set_caption(self, text: Content) -> None:
        """Write on the bottom border, if the text is new. Textual would repaint even if not."""
        if (self.border_subtitle or "") != text.markup:
            self.border_subtitle = text

    def set_title(self, title: str) -> None:
        """Write on the top border, if the text is new."""
        if self.border_title != (text := safe_text(title)).markup:
            self.border_title = text

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        base, widths = self.visual_style, (self.virtual_size.width, self.size.width)
        if (style_key := (self.app.theme, base, widths)) != self._style_key:
            self._style_key, self._styles = style_key, {}
            self._strips.clear()
        line = self._line(self.index_at(y))
        if (strip := self._strips.get(key := (line.plain, *line.spans))) is None:
            line = line.truncate(widths[0], ellipsis=True)
            parts = line.render(base, "", self._style)
            strip = Strip(
                [Segment(text, part_style.rich_style) for text, part_style in parts],
                line.cell_length,
            )
            strip = self._strips[key] = strip.adjust_cell_length(widths[1], base.rich_style)
        return strip

    def _style(self, style: str | Style) -> Style:
        """Parse a style, with a cache. Parsing takes longer than all else in drawing a line."""
        if isinstance(style, Style):
            return style
        if style not in self._styles:
            self._styles[style] = Style.parse(style)
        return self._styles[style]

    def index_at(self, y: int) -> int:
        """Return the index of the line that is in row `y` of the window."""
        return y if y < self.PINNED_LINES else y + self.scroll_offset.y

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self.FOLLOW_END and new_value >= self.max_scroll_y

    def action_move(self, lines: int) -> None:
        self.scroll_to_line(self.scroll_y + lines)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - self.PINNED_LINES, 1))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * len(self.lines))

    def _in_view(self, height: int) -> list[Content]:
        scrolled = self.scroll_offset.y
        return [self._line(y if y < self.PINNED_LINES else y + scrolled) for y in range(height)]

    def _line(self, index: int) -> Content:
        return self.lines[index] if index < len(self.lines) else _BLANK


class LazyLines(Sequence[Content]):
    """A sequence of lines that are built only when they come into view."""

    def __init__(self, count: int, line: Callable[[int], Content]) -> None:
        self._indices, self._line = range(count), cache(line)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._line, chosen)) if isinstance(chosen, range) else self._line(chosen)


def spread(left: Content, right: Content, width: int) -> Content:
    """Build a line with one part at each end. The left part is truncated if both do not fit."""
    room = max(width - right.cell_length - 2, 0)
    return (left.truncate(room, ellipsis=True, pad=True) + "  " + right) if room else right


def hanging_indent(prefix: Content, text: Content, width: int) -> list[Content]:
    """Wrap `text` in the space to the right of `prefix`."""
    first, *rest = text.wrap(max(width - prefix.cell_length, 8))
    return [prefix + first, *(line.pad_left(prefix.cell_length) for line in rest)]


def centred(lines: Sequence[Content], width: int, height: int) -> list[Content]:
    """Centre a block of lines in a window."""
    indent = max(width - max(line.cell_length for line in lines), 0) // 2
    return [_BLANK] * ((height - len(lines)) // 2) + [line.pad_left(indent) for line in lines]
