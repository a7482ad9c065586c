"""The line of keys at the bottom of a screen or a dialog."""

from collections.abc import Sequence

from textual.binding import Binding
from textual.content import Content

from gputui.tui import keys
from gputui.tui.widgets.line_view import LineView


class KeyLine(LineView):
    """Lists keys with their descriptions, dropping some if the line is too narrow."""

    def __init__(self, bindings: Sequence[Binding], kept: int = 2) -> None:
        """Keys are dropped from the right, but the last `kept` stay for as long as they can."""
        super().__init__()
        self._kept = kept
        self._listed_keys = bindings
        self._note = ""

    def show(self, bindings: Sequence[Binding], note: str = "") -> None:
        """Replace the keys. `note` is shown after the last one, if there is room."""
        if (bindings, note) != (self._listed_keys, self._note):
            self._listed_keys, self._note = bindings, note
            self.redraw()

    def draw(self, width: int, height: int) -> list[Content]:
        hints = [
            Content.assemble((keys.labels(key)[0], "bold $accent"), " ", key.description)
            for key in self._listed_keys
            if key.show
        ]
        # The last two keys are help and quit, so they are never dropped.
        while (line := Content("  ").join(hints)).cell_length > width and len(hints) > 2:
            del hints[max(len(hints) - self._kept - 1, 0)]
        noted = line + Content.styled(f" {self._note}", "$muted")
        return [noted if noted.cell_length <= width else line]
