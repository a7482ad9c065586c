"""The line of keys at the foot of a screen or a dialog."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.content import Content

from gputui.tui import keys
from gputui.tui.widgets.line_view import LineView


class KeyLine(LineView):
    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._offered = bindings
        self._note = ""

    def show(self, bindings: Sequence[Binding], note: str = "") -> None:
        """`note` follows the last key, where there is room."""
        if (bindings, note) != (self._offered, self._note):
            self._offered, self._note = bindings, note
            self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        hints = [
            Content.assemble((keys.names(key)[0], "bold $accent"), " ", key.description)
            for key in self._offered
            if key.show
        ]
        # The last two lead to the help and the way out, so they go last.
        while (line := Content("  ").join(hints)).cell_length > width and len(hints) > 2:
            del hints[-3]
        noted = line + Content.styled(f" {self._note}", "$muted")
        return [noted if noted.cell_length <= width else line]
