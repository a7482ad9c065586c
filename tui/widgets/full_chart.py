"""The widgets of a full-screen chart: its header, its plot and its readout."""

import numpy as np
from textual import events
from textual.content import Content
from textual.message import Message

from gputui.tui import formats
from gputui.tui.charts import readout
from gputui.tui.charts.state import ChartState
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.line_view import LineView, centred, spread


class ChartPart(LineView):
    """A widget that draws from the chart's shared state."""

    DEFAULT_CSS = "ChartPart { padding: 0 1; }"

    def __init__(self, state: ChartState) -> None:
        super().__init__()
        self._state = state


class ChartHeader(ChartPart):
    """Names the runs, and lists the metrics to choose from."""

    heading = ""
    """What to call several runs."""

    def draw(self, width: int, height: int) -> list[Content]:
        first, *others = runs = self._state.runs
        name = self.heading or first.run.name
        badge = indicators.state(first.view.status) if first.view and not others else Content()
        if error := next((run.read_error for run in runs if run.read_error), ""):
            badge = safe_text(f"{indicators.REJECTED} {error}", "$bad").truncate(
                width // 2, ellipsis=True
            )
        return [spread(BRAND + safe_text(name, "bold"), badge, width), self._metric_tabs(width)]

    def _metric_tabs(self, width: int) -> Content:
        metrics, chosen = self._state.metrics, self._state.metric
        if chosen is None:
            return Content()
        styles = ("$muted", "bold underline $accent")
        names = [safe_text(metric.name, styles[metric is chosen]) for metric in metrics]
        start, end = 0, metrics.index(chosen) + 1
        while start < end - 1 and sum(n.cell_length + 2 for n in names[start : end + 1]) > width:
            start += 1
        ellipsis = [Content.styled("…", "$muted")] if start else []
        return Content("  ").join(ellipsis + names[start:])


class Plot(ChartPart):
    """Draws the chart itself, with its cursor."""

    DEFAULT_CSS = """
    Plot {
        padding: 0 0 0 1;
        border: round $border;
        border-title-color: $text;
        border-title-style: bold;
        border-subtitle-color: $muted;
    }
    """

    class Clicked(Message):
        """Posted when the user clicks on the plot at `x`."""

        def __init__(self, x: float) -> None:
            super().__init__()
            self.x = x

    def __init__(self, state: ChartState) -> None:
        super().__init__(state)
        self.styles.height = "1fr"
        self.load_progress: float | None = None
        """The fraction of the per-tower history that is loaded, or None once all of it is."""

    def draw(self, width: int, height: int) -> list[Content]:
        state = self._state
        drawing, metric = state.draw(width, height), state.metric
        if metric is None:
            return []
        self.set_title(f"{metric.name} ({metric.unit})" if metric.unit else metric.name)
        self.set_caption(Content(" · ".join(self._settings())))
        if drawing is None:
            return centred([Content.styled(self._empty_text(), "$muted")], width, height)
        if (cursor := state.viewport.cursor) is not None:
            (column,) = state.viewport.x_range.columns(np.array([cursor]), drawing.columns)
            return drawing.with_cursor(min(max(column, 0), drawing.columns - 1))
        return drawing.lines

    def on_click(self, event: events.Click) -> None:
        drawing, x_range = self._state.drawing, self._state.viewport.x_range
        if drawing and (offset := event.get_content_offset(self)) and offset.x >= drawing.margin:
            share = min((offset.x - drawing.margin + 0.5) / drawing.columns, 1)
            self.post_message(self.Clicked(float(x_range.at(np.array([share]))[0])))

    def _empty_text(self) -> str:
        state = self._state
        if state.by_tower and self.load_progress is not None:
            return "reading each tower's figures"
        if not any(run.history.steps for run in state.runs):
            return "no steps yet"
        return "no values above 0 here" if state.log_y else "no values here"

    def _settings(self) -> list[str]:
        state, notes = self._state, []
        full_range, x_range = state.viewport.full_range, state.viewport.x_range
        if state.by_tower:
            read = (
                "" if self.load_progress is None else f", {formats.share(self.load_progress)} read"
            )
            notes.append(f"by tower{read}")
        if state.smoothing:
            notes.append(f"smoothed over {state.smoothing:.0%}")
        if logs := " and ".join(
            axis for axis, log in (("x", x_range.log), ("y", state.log_y)) if log
        ):
            notes.append(f"log {logs}")
        if state.viewport.zoomed:
            start, end = full_range.share(np.array([x_range.low, x_range.high]))
            notes.append(f"zoom {formats.count(1 / (end - start))}×")
        return notes


class Readout(ChartPart):
    """Shows the values at the cursor."""

    DEFAULT_CSS = "Readout { max-height: 35%; }"

    def draw(self, width: int, height: int) -> list[Content]:
        return readout.lines(self._state, width)
