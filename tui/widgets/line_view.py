"""The base of the dashboard's widgets: lines of text, of which only the changed are repainted."""

from collections.abc import Hashable, Sequence
from typing import ClassVar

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
_KEPT_STRIPS = 200


class LineView(ScrollView, can_focus=False, inherit_bindings=False):
    """A subclass says what to show in `draw`, and calls `redraw` when that may have changed."""

    BINDINGS: ClassVar[list[BindingType]] = [*keys.MOVES]
    ALLOW_SELECT = False

    PINNED: ClassVar[int] = 0
    """How many lines at the top stay put while the rest scroll."""
    FOLLOWS: ClassVar[bool] = False
    """It keeps its last line in view, unless the user has scrolled away from it."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Content] = ()
        self._following = self.FOLLOWS
        self._behind = False
        self._look: Hashable = None
        self._styles: dict[str, Style] = {}
        self._strips: LRUCache[Hashable, Strip] = LRUCache(_KEPT_STRIPS)

    @on(Mount)
    def _mind_screens(self) -> None:
        self.app.screen_change_signal.subscribe(self, self._catch_up, immediate=True)

    @property
    def _covered(self) -> bool:
        """By another screen. Textual would repaint that one for each change beneath it."""
        top = next((one for one in reversed(self.app.screen_stack) if not one.is_modal), None)
        return self.is_attached and not self.screen.is_modal and self.screen is not top

    def _catch_up(self, _: object) -> None:
        if self._behind:
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        """Every line, for a window of this size. More lines than fit will scroll."""
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size.width - self.scrollbar_size_vertical, self.size.height
        self._behind = self._covered
        if width <= 0 or self._behind:
            return
        before = self._in_view(height)
        self.lines = self.draw(width, height)
        self.virtual_size = Size(width, len(self.lines))
        if self._following:
            self.go_to(self.max_scroll_y)
        rows = enumerate(zip(before, self._in_view(height), strict=True))
        if changed := [Region(0, y, width, 1) for y, (old, new) in rows if not old.is_same(new)]:
            self.refresh(*changed)

    def go_to(self, y: float) -> None:
        """Forced, since Textual would not scroll new lines until it has laid out a scroll bar."""
        self.scroll_to(y=y, animate=False, force=True)

    def reveal(self, index: int, count: int = 1) -> None:
        """Scroll just far enough to show `count` lines from `index`, or else the first of them."""
        self.go_to(min(max(self.scroll_y, index + count - self.size.height), index - self.PINNED))

    def caption(self, text: Content) -> None:
        """Write on the bottom border. Textual would repaint the widget even for the same text."""
        if (self.border_subtitle or "") != text.markup:
            self.border_subtitle = text

    def entitle(self, title: str) -> None:
        """The same, for the top border."""
        if self.border_title != (text := safe_text(title)).markup:
            self.border_title = text

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        base, widths = self.visual_style, (self.virtual_size.width, self.size.width)
        if (look := (self.app.theme, base, widths)) != self._look:
            self._look, self._styles = look, {}
            self._strips.clear()
        line = self._line(self.index_at(y))
        if (strip := self._strips.get(key := (line.plain, *line.spans))) is None:
            line = line.truncate(widths[0], ellipsis=True)
            parts = line.render(base, "", self._style)
            strip = Strip([Segment(text, own.rich_style) for text, own in parts], line.cell_length)
            strip = self._strips[key] = strip.adjust_cell_length(widths[1], base.rich_style)
        return strip

    def _style(self, written: str | Style) -> Style:
        """Parsing a style takes longer than all else in drawing a line."""
        if isinstance(written, Style):
            return written
        if written not in self._styles:
            self._styles[written] = Style.parse(written)
        return self._styles[written]

    def index_at(self, y: int) -> int:
        """Which of the lines is in row `y` of the window."""
        return y if y < self.PINNED else y + self.scroll_offset.y

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = self.FOLLOWS and new_value >= self.max_scroll_y

    def action_move(self, lines: int) -> None:
        self.go_to(self.scroll_y + lines)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - self.PINNED, 1))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * len(self.lines))

    def _in_view(self, height: int) -> list[Content]:
        scrolled = self.scroll_offset.y
        return [self._line(y if y < self.PINNED else y + scrolled) for y in range(height)]

    def _line(self, index: int) -> Content:
        return self.lines[index] if index < len(self.lines) else _BLANK


def spread(left: Content, right: Content, width: int) -> Content:
    """One line with a part at each end. The left gives way."""
    room = max(width - right.cell_length - 2, 0)
    return (left.truncate(room, ellipsis=True, pad=True) + "  " + right) if room else right


def hanging(lead: Content, text: Content, width: int) -> list[Content]:
    """`text` wrapped in the room to the right of `lead`."""
    first, *rest = text.wrap(max(width - lead.cell_length, 8))
    return [lead + first, *(line.pad_left(lead.cell_length) for line in rest)]


def centred(lines: Sequence[Content], width: int, height: int) -> list[Content]:
    """A block of lines in the middle of a window."""
    indent = max(width - max(line.cell_length for line in lines), 0) // 2
    return [_BLANK] * ((height - len(lines)) // 2) + [line.pad_left(indent) for line in lines]
