"""The panel for the text that a model generates during training."""

from textual.content import Content

from gputui.engine.client import View
from gputui.tui.text import safe_text
from gputui.tui.widgets.panel import Panel


class LatestSample(Panel):
    """Shows the most recent sample."""

    BORDER_TITLE = "sample"
    EMPTY_TEXT = "no sample yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        sample = view.history.sample
        self.set_caption(Content(f"step {sample.step:,}" if sample else ""))
        if sample is None:
            return []
        lines = safe_text(sample.text, multiline=True).wrap(width)
        # Drop blank lines if it is too long, or they might be all that a short panel shows.
        return lines if len(lines) <= height else [line for line in lines if line.plain.strip()]
