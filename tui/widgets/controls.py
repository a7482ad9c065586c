"""The line that says in which ways a run can be steered, and why not in the others."""

from textual.content import Content

from gputui.engine.client import View
from gputui.tui import controls
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import ACCEPTED, REJECTED
from gputui.tui.widgets.line_view import LineView


class ControlsLine(LineView):
    """Lists the controls that work now, and then the others by their reason."""

    DEFAULT_CSS = "ControlsLine { padding: 0 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._by_obstacle: dict[str, list[str]] = {}

    def show(self, view: View) -> None:
        if (by_obstacle := controls.by_obstacle(view.status)) != self._by_obstacle:
            self._by_obstacle = by_obstacle
            self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        lines: list[Content] = []
        for obstacle, names in self._by_obstacle.items():
            if obstacle:
                entry = safe_text(f"{REJECTED} {', '.join(names)}: {obstacle}", "$muted")
            else:
                entry = Content("  ").join(
                    safe_text(f"{ACCEPTED} ", "$good") + safe_text(name) for name in names
                )
            if lines and lines[-1].cell_length + 2 + entry.cell_length <= width:
                lines[-1] += Content("  ") + entry
            else:
                lines += entry.wrap(width)
        return lines
