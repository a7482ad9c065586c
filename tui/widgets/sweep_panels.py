"""The header and the charts of a sweep's screen."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from textual.content import Content

from gputui.engine.comparison.curves import end_range, outlier_limit
from gputui.engine.comparison.differences import format_setting
from gputui.tui import keys
from gputui.tui.charts.sweep_view import BEST, SELECTED, SweepView
from gputui.tui.keys.sweep import NEXT_SETTING
from gputui.tui.plot import figure, setting_plot
from gputui.tui.plot.axes import step_limit
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Figure, Mark, Scale
from gputui.tui.plot.setting_plot import SettingAxis
from gputui.tui.plot.x_range import XRange
from gputui.tui.text import safe_text
from gputui.tui.widgets import indicators
from gputui.tui.widgets.header import BRAND
from gputui.tui.widgets.line_view import LineView, centred, hanging_indent, spread

_MAX_NOTE_LINES = 3
_MIN_PLOT_WIDTH = 34


class SweepPanel(LineView):
    """A widget that draws from a sweep's view, and the name of the selected trial."""

    def __init__(self, *, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._view: SweepView | None = None
        self._selected = ""

    def show(self, view: SweepView, selected: str) -> None:
        if view is not self._view or selected != self._selected:
            self._view, self._selected = view, selected
            self.redraw()

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if not self._view:
            return []
        lines = self.draw_view(self._view, width, height)
        return lines or centred([Content.styled("no result yet", "$muted")], width, height)

    def draw_view(self, view: SweepView, width: int, height: int) -> Sequence[Content]:
        """Return every line, or no lines while there is nothing to show."""
        raise NotImplementedError


class SweepHeader(SweepPanel):
    """Shows the sweep's state and its best trial, and warns if that is at the edge of a range."""

    pending = ""
    """The command that is waiting for a reply."""
    read_error = ""

    def draw(self, width: int, height: int) -> Sequence[Content]:
        if self.read_error:
            gone = Content.styled(f"{indicators.REJECTED} gone", "bold $bad")
            return [spread(BRAND, gone, width), safe_text(self.read_error, "$bad")]
        return super().draw(width, height)

    def draw_view(self, view: SweepView, width: int, height: int) -> Sequence[Content]:
        status, counts = view.status, Counter(trial.state for trial in view.status.trials)
        tally = " · ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
        if (to_come := status.planned - len(status.trials)) > 0:
            tally += f"{' · ' * bool(tally)}{to_come:,} to come"
        title = Content.assemble(BRAND, safe_text(status.name, "bold"), (f"  {tally}", "$muted"))
        state = indicators.state_label(status.state).stylize("bold")
        pending = Content.styled(f"{self.pending}…  " if self.pending else "", "$warning")
        notes = [(edge, "$warning") for edge in status.edges]
        if status.reason and status.state not in ("done", "running"):
            notes.insert(0, (status.reason, "$muted" if status.state == "stopped" else "$bad"))
        note_lines = [
            line
            for text, style in notes
            for line in hanging_indent(Content.styled("! ", style), safe_text(text, style), width)
        ]
        if len(note_lines) > _MAX_NOTE_LINES:  # a line for each, so that none hides the others
            note_lines = [safe_text(f"! {text}", style) for text, style in notes[:_MAX_NOTE_LINES]]
        return [spread(title, pending + state, width), _best_line(view), *note_lines]


def _best_line(view: SweepView) -> Content:
    goal = f"{'highest' if view.status.maximise else 'lowest'} {view.objective_title}"
    if not view.status.best:
        return safe_text(f"looking for the {goal}", "$muted")
    best = view.ranked[0]
    settings = (f"{key}={format_setting(v, brief=True)}" for key, v in best.settings.items())
    return Content.assemble(
        safe_text(f"{goal} ", "$muted"),
        (f"{view.format(best.value)}  ", "bold $good"),
        safe_text("  ".join([best.name, *settings])),
    )


class TrialCurves(SweepPanel):
    """Charts the objective of the trials as they train. Those that were stopped are dimmed."""

    def draw_view(self, view: SweepView, width: int, height: int) -> Sequence[Content]:
        self.set_title(view.objective_title)
        trials = [trial for trial in view.charted(self._selected) if trial.name in view.curves]
        looks = sorted((view.look(trial, self._selected), trial.name) for trial in trials)
        curves, marks = [], []
        for (layer, symbol, style), name in looks:
            steps, values = view.curves[name]
            if len(steps):
                line_style = style if layer else indicators.DIMMED_STYLE
                curves.append(Curve(steps, values, values, line_style, view.status.maximise))
                end = Mark(float(steps[-1]), float(values[-1]), symbol, style)
                marks.append(end)
        if not curves:
            return []
        self._explain(len(trials), sum(bool(trial.step) for trial in view.ranked), width)
        last = max(int(curve.steps[-1]) for curve in curves)
        span = end_range([(one.steps, one.means) for one in curves], maximise=view.status.maximise)
        x_range = XRange(0, step_limit(last, None) if view.status.live else max(last, 1))
        chart = Figure(curves, x_range, Scale(span=span, min_span=1e-5), marks)
        return drawing.lines if (drawing := figure.draw(chart, width, height)) else []

    def _explain(self, shown: int, total: int, width: int) -> None:
        parts = [f"{shown} of {total:,}" * (shown < total), "stopped are dim"]
        parts += [f"{BEST} best", f"{SELECTED} selected"]
        while len(caption := "  ".join(filter(None, parts))) > width - 3 and parts:
            parts.pop()
        self.set_caption(Content(caption))


class SettingPlots(SweepPanel):
    """Charts each trial's objective against a setting, for as many settings as there is room."""

    _first = 0
    has_more = False
    """Whether some settings have no room."""

    def show_next(self) -> None:
        self._first += 1
        self.redraw()

    def draw_view(self, view: SweepView, width: int, height: int) -> Sequence[Content]:
        names = list(view.status.space)
        count = min(max(width // _MIN_PLOT_WIDTH, 1), len(names))
        self.has_more, first = count < len(names), self._first % len(names)
        shown = (names[first:] + names[:first])[:count] if self.has_more else names
        by = f"by {shown[0] if count == 1 else 'setting'}"
        title = f"{view.objective_title} {by}"
        self.set_title(title if len(title) < width - 2 else by)
        position = f"{keys.labels(NEXT_SETTING)[0]}: {first + 1}/{len(names)}  " * self.has_more
        self.set_caption(safe_text(f"{position}● done  ○ stopped"))
        sign = -1 if view.status.maximise else 1
        losses = np.array([sign * t.value for t in view.ranked if t.value is not None])
        if not len(losses):
            return []
        kept = sign * losses[losses <= outlier_limit(losses, float(losses.min()))]
        span, each = (float(kept.min()), float(kept.max())), (width + 2) // count - 2
        if count == 1:
            return self._plot(view, shown[0], span, each, height)
        plots = [
            [*self._plot(view, name, span, each, height - 1), *centred([safe_text(name)], each, 1)]
            for name in shown
        ]
        return [
            Content("  ").join(line.truncate(each, pad=True) for line in lines)
            for lines in zip(*plots, strict=False)
        ]

    def _plot(
        self, view: SweepView, name: str, span: tuple[float, float], width: int, height: int
    ) -> list[Content]:
        axis = SettingAxis(view.status.space[name])
        marks = [
            (
                layer,
                Mark(
                    axis.share(trial.settings[name]),
                    trial.value,
                    symbol,
                    style,
                ),
            )
            for trial in view.ranked
            if trial.value is not None
            for layer, symbol, style in [view.look(trial, self._selected)]
        ]
        marks.sort(key=lambda pair: pair[0])
        return setting_plot.draw([mark for _, mark in marks], axis, span, width, height)
