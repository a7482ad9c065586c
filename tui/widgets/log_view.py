"""The widget that scrolls through a run's logs, and draws only the lines that are in view."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice

from rich.cells import chop_cells
from textual import events
from textual.content import Content, Span

from gputui.engine.text import pluralize
from gputui.tui.log_buffer import LogBuffer
from gputui.tui.progress_bars import shrink_bar
from gputui.tui.text import safe_text
from gputui.tui.widgets.line_view import LineView

_Place = tuple[int, int]
"""A line's number, and which of the rows that it is wrapped into."""

_WHEEL_ROWS = 3


def wrap_line(line: str, width: int) -> list[Content]:
    """Return a line of a log as rows of this width."""
    return _chop(safe_text(shrink_bar(line, width), multiline=True), width)


def _chop(line: Content, width: int) -> list[Content]:
    """Break a line at the edge, as a terminal does, which keeps its columns and its spaces."""
    lengths = [len(row) for row in chop_cells(line.plain, max(width, 2))]
    return line.divide(list(accumulate(lengths[:-1]))) if len(lengths) > 1 else [line]


class LogView(LineView, can_focus=True):
    """Shows a window on a `LogBuffer`, which follows the end until the user scrolls away.

    It keeps its own place instead of Textual's scroll offset, for which every line would have to
    be wrapped.
    """

    BORDER_TITLE = "output"

    def __init__(self, buffer: LogBuffer) -> None:
        super().__init__()
        self.add_class("box")
        self.empty_text = ""
        self._buffer = buffer
        self._top: _Place | None = None
        """The first row in view, or None while following the end."""
        self._wrapping = True
        self._left = 0
        self._current_match: int | None = None

    @property
    def _width(self) -> int:
        return max(self.size.width - self.scrollbar_size_vertical, 2)

    def draw(self, width: int, height: int) -> list[Content]:
        shown = list(islice(self._rows_from(self._window_top()), height))
        self.set_caption(self._caption([number for (number, _), _ in shown]))
        return [row for _, row in shown] or [Content.styled(self.empty_text, "$muted")]

    def search(self, query: str) -> None:
        """Go to the last match that is in view or above it, or else to the first below."""
        self._buffer.search(query)
        self._current_match = None
        if matches := self._buffer.matches:
            self._show_match(max(bisect_right(matches, self._lines_in_view()[-1]) - 1, 0))
        self.redraw()

    def go_to_match(self, direction: int) -> None:
        """Go on from the current match if it is in view, and else from the window. It wraps."""
        matches, in_view = self._buffer.matches, self._lines_in_view()
        if not matches:
            return
        origin = in_view[0] - 1 if direction > 0 else in_view[-1] + 1
        if self._current_match is not None and self._current_match in in_view:
            origin = self._current_match
        index = bisect_right(matches, origin) if direction > 0 else bisect_left(matches, origin) - 1
        self._show_match(index % len(matches))
        self.redraw()

    def toggle_wrap(self) -> None:
        self._wrapping, self._left = not self._wrapping, 0
        self.redraw()

    def shift(self, direction: int) -> None:
        """Scroll sideways by half a window, which turns wrapping off."""
        if direction > 0:
            self._wrapping = False
        width = self._width
        longest = max((len(self._text(number)) for number in self._lines_in_view()), default=0)
        self._left = max(min(self._left + direction * (width // 2), longest - width), 0)
        self.redraw()

    def action_move(self, lines: int) -> None:
        top = self._moved(self._window_top(), lines)
        self._top = None if top >= self._last_top() and (lines > 0 or not self._top) else top
        self.redraw()

    def action_jump(self, direction: int) -> None:
        self._top, self._left = (self._buffer.first, 0) if direction < 0 else None, 0
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(_WHEEL_ROWS)

    def _show_match(self, index: int) -> None:
        """Put a matching line's first match in the middle of the window."""
        number = self._current_match = self._buffer.matches[index]
        text, pattern, width = self._text(number).plain, self._buffer.pattern, self._width
        start, end = found.span() if pattern and (found := pattern.search(text)) else (0, 0)
        row = 0
        if self._wrapping:
            row = len(chop_cells(text[: start + 1], width)) - 1
        else:
            self._left = 0 if end < width else max(start - width // 2, 0)
        self._top = min(self._moved((number, row), -(self.size.height // 2)), self._last_top())

    def _text(self, number: int) -> Content:
        line = self._buffer.line(number)
        if self._wrapping:
            line = shrink_bar(line, self._width)
        return safe_text(line, multiline=True)

    def _rows(self, number: int) -> list[Content]:
        text = self._text(number)
        if pattern := self._buffer.pattern:
            style = "bold reverse $accent" if number == self._current_match else "reverse $warning"
            text = text.add_spans([Span(*m.span(), style) for m in pattern.finditer(text.plain)])
        if self._wrapping:
            return _chop(text, self._width)
        return [text[self._left :] if self._left < len(text) else Content()]

    def _rows_from(self, place: _Place) -> Iterator[tuple[_Place, Content]]:
        for number in range(place[0], self._buffer.end):
            for index, row in enumerate(self._rows(number)):
                if (number, index) >= place:
                    yield (number, index), row

    def _moved(self, place: _Place, rows: int) -> _Place:
        """Return the place this many rows further down, or up, as far as there are lines."""
        if rows >= 0:
            return max((one for one, _ in islice(self._rows_from(place), rows + 1)), default=place)
        number, row = place[0], place[1] + rows
        while row < 0 and number > self._buffer.first:
            number -= 1
            row += len(self._rows(number))
        return number, max(row, 0)

    def _last_top(self) -> _Place:
        return self._moved((self._buffer.end, 0), -self.size.height)

    def _window_top(self) -> _Place:
        last = self._last_top()
        return last if self._top is None else min(max(self._top, (self._buffer.first, 0)), last)

    def _lines_in_view(self) -> list[int]:
        rows = islice(self._rows_from(self._window_top()), max(self.size.height, 1))
        return [number for (number, _), _ in rows]

    def _caption(self, in_view: list[int]) -> Content:
        buffer, parts = self._buffer, []
        if buffer.query:
            matches, query = buffer.matches, safe_text(buffer.query).truncate(20, ellipsis=True)
            index = bisect_left(matches, self._current_match or 0)
            is_current = matches[index : index + 1] == [self._current_match]
            count = f"{index + 1:,} of " * is_current + pluralize(len(matches), "line")
            parts.append(f"“{query.plain}” {count if matches else 'not found'}")
        if self._left:
            parts.append(f"from column {self._left + 1:,}")
        if in_view:
            span = f"{in_view[0] + 1:,}–{in_view[-1] + 1:,} of {buffer.end:,}"
            parts.append(
                f"following, {pluralize(buffer.end, 'line')}" if self._top is None else span
            )
        return Content(" · ".join(parts))
