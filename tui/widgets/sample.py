"""The latest text that the model wrote."""

from textual.content import Content

from gputui.engine.client import View
from gputui.tui.text import safe_text
from gputui.tui.widgets.panel import Panel


class LatestSample(Panel):
    BORDER_TITLE = "sample"
    EMPTY = "no sample yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        sample = view.history.sample
        self.caption(Content(f"step {sample.step:,}" if sample else ""))
        if sample is None:
            return []
        lines = safe_text(sample.text, multiline=True).wrap(width)
        # Blank lines could be all that a low panel shows.
        return lines if len(lines) <= height else [line for line in lines if line.plain.strip()]
