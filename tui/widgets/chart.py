"""The small charts on a run's screen: a curve against steps, with a mark for each round."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.tui import formats, keys
from gputui.tui.charts.metrics import last_step
from gputui.tui.plot import figure
from gputui.tui.plot.axes import step_limit
from gputui.tui.plot.braille import Floats
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Figure, Scale
from gputui.tui.plot.x_range import XRange
from gputui.tui.run_traits import traits_of
from gputui.tui.widgets.indicators import GUARD, REJECTED, VALID, round_mark
from gputui.tui.widgets.panel import Panel

_VALIDATION_LOSS = re.compile(r"(val|valid|validation|eval|test)_loss")
"""Of the figures that a run logs, this one is charted until the user chooses another."""


class LossChart(Panel, can_focus=False):
    """Charts the training loss, with the validation loss of each round."""

    BORDER_TITLE = "loss"
    EMPTY_TEXT = "no steps yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        history = view.history
        if unit := self.traits.loss_unit:
            self.set_title(f"{self.BORDER_TITLE} ({unit})")
        # These are views of the history's arrays, which cannot grow while a view is kept.
        columns = (history.steps, history.losses, history.worst_losses)
        steps, means, peaks = map(np.asarray, columns)
        self.set_caption(_legend(view, "train", "valid", width))
        marks = _marks(history.rounds, lambda decision: decision.valid_loss)
        by_guard = (decision for decision in history.decisions if decision.by_guard)
        marks += [figure.Mark(decision.step, None, GUARD, "bold $bad") for decision in by_guard]
        curve = Curve(steps, means, peaks, "$train")
        return _chart(view, curve, Scale(fit_plateau=True), marks, width, height)


class MetricChart(Panel, can_focus=False):
    """Charts one of the metrics other than the loss. It is hidden while the run has none."""

    EMPTY_TEXT = "no score yet"

    def __init__(self) -> None:
        super().__init__()
        self._choice = ""

    @property
    def metric(self) -> str:
        """The metric on the chart: the user's choice, or else the first."""
        return self._choice if self._choice in self._names else self._names[0]

    @property
    def next_metric(self) -> str:
        names = self._names
        return names[(names.index(self.metric) + 1) % len(names)]

    @property
    def _names(self) -> list[str]:
        return (_metrics(self._view) if self._view else []) or [""]

    def choose(self, name: str) -> None:
        self._choice = name
        self.redraw()

    def show(self, view: View) -> None:
        self.set_class(not _metrics(view), "-idle")
        super().show(view)

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        names, name = self._names, self.metric
        key = keys.labels(keys.METRIC)[0]
        position = f" ({key}: {names.index(name) + 1}/{len(names)})" if len(names) > 1 else ""
        self.set_title(formats.metric_title(name) + position)
        scored = [
            decision for decision in view.history.decisions if decision.scores.get(name) is not None
        ]
        scores = np.array([decision.scores[name] for decision in scored], dtype=np.float64)
        steps: Sequence[int] = [decision.step for decision in scored]
        values, style = scores, "$good 60%"
        if series := view.history.metrics.get(name):
            steps, values, style = series.steps, np.frombuffer(series.values), "$train"
        finite = np.concatenate([values[np.isfinite(values)], scores])
        if not len(finite):
            self.set_caption(Content())
            return []
        scale = Scale(must_include=(0, 1) if name in formats.HIGHER_IS_BETTER else ())
        if name in formats.HIGHER_IS_BETTER and scored:
            self.set_caption(Content(f"highest {formats.metric_value(name, scores.max())}"))
        else:
            self.set_caption(Content(f"latest {formats.metric_value(name, finite[-1])}"))
        curve = Curve(np.asarray(steps), values, values, style)
        marks = _marks(scored, lambda decision: decision.scores[name])
        return _chart(view, curve, scale, marks, width, height)


def _metrics(view: View) -> list[str]:
    history = view.history
    scored = next(
        (decision.scores for decision in reversed(history.decisions) if decision.scores), {}
    )
    headline = traits_of(view.status).headline_metric
    expected = [headline] if headline else []
    logged = sorted(history.metrics, key=lambda name: not _VALIDATION_LOSS.fullmatch(name))
    return list(dict.fromkeys([*expected, *scored, *logged]))


def latest_metrics(view: View) -> dict[str, float | None]:
    """Return the latest value of each metric that a `MetricChart` can show."""
    history, latest = view.history, {}
    for name in _metrics(view):
        scores = (one.scores[name] for one in reversed(history.decisions) if name in one.scores)
        series = history.metrics.get(name)
        latest[name] = series.values[-1] if series and series.values else next(scores, None)
    return latest


class InertiaChart(Panel, can_focus=False):
    """Charts the inertia of a k-means run."""

    BORDER_TITLE = "inertia"
    EMPTY_TEXT = "no steps yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        history = view.history
        inertias = np.frombuffer(history.losses) * _point_count(view)
        exponent = _exponent(inertias)
        self.set_title(f"{self.BORDER_TITLE} (× 1e{exponent})" if exponent else self.BORDER_TITLE)
        unit = 10.0**exponent
        values = inertias / unit
        finite = values[np.isfinite(values)]
        # Keep plain Lloyd's result on the scale, since the rounds are measured against it.
        lloyd_inertias = [
            decision.inertia
            for decision in history.decisions
            if decision.inertia and not decision.breath
        ]
        curve = Curve(np.asarray(history.steps), values, values, "$train")
        scale = Scale(
            fit_plateau=True,
            start=float(finite.max()) if len(finite) else None,
            must_include=(lloyd_inertias[-1] / unit,) if lloyd_inertias else (),
        )
        self.set_caption(_legend(view, "Lloyd", "accepted", width))
        marks = _marks(
            history.decisions, lambda decision: decision.inertia and decision.inertia / unit
        )
        return _chart(view, curve, scale, marks, width, height)


def _point_count(view: View) -> float:
    """Return the factor from a mean loss to an inertia.

    Steps give it before the first heartbeat.
    """
    counts = (s.inertia / s.loss for s in reversed(view.history.recent) if s.inertia and s.loss)
    return view.status.n_points or next(counts, 1)


def _exponent(inertias: Floats) -> int:
    """Return the power of 1,000 that keeps the labels short where the curve levels off."""
    smallest = inertias.min(where=inertias > 0, initial=math.inf)
    if smallest == math.inf or 0.1 <= smallest < 10_000:
        return 0
    return 3 * math.floor(math.log10(smallest) / 3)


def _chart(
    view: View, curve: Curve, scale: Scale, marks: list[figure.Mark], width: int, height: int
) -> list[Content]:
    history, status = view.history, view.status
    last = last_step(history)
    limit = step_limit(last, status.total_steps if status.live else last)
    if drawing := figure.draw(Figure([curve], XRange(0, limit), scale, marks), width, height):
        return drawing.lines
    # A blank line, so that a lack of room does not read as "no steps".
    return [Content()] if last else []


def _marks(
    decisions: list[Decision], value: Callable[[Decision], float | None]
) -> list[figure.Mark]:
    # Rejections go last, so that they show where marks share a cell.
    ordered = sorted(decisions, key=lambda d: not d.accepted)
    return [figure.Mark(d.step, value(d), *round_mark(d.accepted)) for d in ordered]


def _legend(view: View, curve: str, accepted: str, width: int) -> Content:
    history = view.history
    entries = [("─", "$train", curve)] if history.recent else []
    if rounds := history.rounds:
        entries.append((VALID, "$good", accepted))
    if not all(decision.accepted for decision in rounds):
        entries.append((REJECTED, "$bad", "rejected"))
    if len(rounds) < len(history.decisions):
        entries.append((GUARD, "$bad", "guard"))
    while entries and sum(len(word) + 4 for *_, word in entries) > width:
        entries.pop()
    return Content("  ").join(
        Content.assemble((symbol, style), f" {word}") for symbol, style, word in entries
    )
