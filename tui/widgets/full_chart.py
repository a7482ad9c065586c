"""The parts of a full-screen chart."""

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
    DEFAULT_CSS = "ChartPart { padding: 0 1; }"

    def __init__(self, seen: ChartState) -> None:
        super().__init__()
        self._seen = seen


class ChartHeader(ChartPart):
    """The runs, and the metrics to choose from."""

    def draw(self, width: int, height: int) -> list[Content]:
        first, *others = subjects = self._seen.subjects
        name = f"{len(subjects)} runs" if others else first.run.name
        state = indicators.state(first.view.status) if first.view and not others else Content()
        if lost := next((subject.lost for subject in subjects if subject.lost), ""):
            state = safe_text(f"{indicators.REJECTED} {lost}", "$bad").truncate(
                width // 2, ellipsis=True
            )
        return [spread(BRAND + safe_text(name, "bold"), state, width), self._choices(width)]

    def _choices(self, width: int) -> Content:
        metrics, chosen = self._seen.metrics, self._seen.metric
        if chosen is None:
            return Content()
        styles = ("$muted", "bold underline $accent")
        names = [safe_text(metric.name, styles[metric is chosen]) for metric in metrics]
        start, end = 0, metrics.index(chosen) + 1
        while start < end - 1 and sum(n.cell_length + 2 for n in names[start : end + 1]) > width:
            start += 1
        return Content("  ").join([Content.styled("…", "$muted")] * bool(start) + names[start:])


class Plot(ChartPart):
    DEFAULT_CSS = """
    Plot {
        padding: 0 0 0 1;
        border: round $border;
        border-title-color: $text;
        border-title-style: bold;
        border-subtitle-color: $muted;
    }
    """

    class Pointed(Message):
        def __init__(self, place: float) -> None:
            super().__init__()
            self.place = place

    def __init__(self, seen: ChartState) -> None:
        super().__init__(seen)
        self.styles.height = "1fr"
        self.reading: float | None = None
        """The share that has been read of the towers' figures, until that is all."""

    def draw(self, width: int, height: int) -> list[Content]:
        seen = self._seen
        drawing, metric = seen.draw(width, height), seen.metric
        if metric is None:
            return []
        self.entitle(metric.name + f" ({metric.unit})" * bool(metric.unit))
        self.caption(Content(" · ".join(self._settings())))
        if drawing is None:
            return centred([Content.styled(self._excuse(), "$muted")], width, height)
        if (cursor := seen.viewport.cursor) is not None:
            (column,) = seen.viewport.window.columns(np.array([cursor]), drawing.columns)
            return drawing.with_cursor(min(max(column, 0), drawing.columns - 1))
        return drawing.lines

    def on_click(self, event: events.Click) -> None:
        drawing, window = self._seen.drawing, self._seen.viewport.window
        if drawing and (spot := event.get_content_offset(self)) and spot.x >= drawing.margin:
            share = min((spot.x - drawing.margin + 0.5) / drawing.columns, 1)
            self.post_message(self.Pointed(float(window.at(np.array([share]))[0])))

    def _excuse(self) -> str:
        seen = self._seen
        if seen.by_tower and self.reading is not None:
            return "reading each tower's figures"
        if not any(subject.history.steps for subject in seen.subjects):
            return "no steps yet"
        return "no values above 0 here" if seen.log_y else "no values here"

    def _settings(self) -> list[str]:
        seen, told = self._seen, []
        whole, window = seen.viewport.whole, seen.viewport.window
        if seen.by_tower:
            read = "" if self.reading is None else f", {formats.share(self.reading)} read"
            told.append(f"by tower{read}")
        if seen.smoothing:
            told.append(f"smoothed over {seen.smoothing:.0%}")
        if logs := " and ".join(["x"] * window.log + ["y"] * seen.log_y):
            told.append(f"log {logs}")
        if seen.viewport.zoomed:
            start, end = whole.share(np.array([window.low, window.high]))
            told.append(f"zoom {formats.count(1 / (end - start))}×")
        return told


class Readout(ChartPart):
    DEFAULT_CSS = "Readout { max-height: 35%; }"

    def draw(self, width: int, height: int) -> list[Content]:
        return readout.lines(self._seen, width)
