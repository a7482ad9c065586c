"""The small charts on a run's screen: a curve against steps, with a mark for each round."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from textual.content import Content

from gputui.engine.client import History, View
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
from gputui.tui.widgets.indicators import GUARD, PARENT_STYLE, REJECTED, VALID, round_mark
from gputui.tui.widgets.panel import Panel

_VALIDATION_LOSS = re.compile(r"(val|valid|validation|eval|test)_loss")
"""Of the figures that a run logs, this one is charted until the user chooses another."""
_SET_LOSS = " loss"

_Layer = tuple[Curve, list[figure.Mark]]
"""What a chart shows of one history."""


class LossChart(Panel, can_focus=False):
    """Charts the training loss, with the validation loss of each round."""

    BORDER_TITLE = "loss"
    EMPTY_TEXT = "no steps yet"

    def draw_view(self, view: View, width: int, height: int) -> list[Content]:
        if unit := self.traits.loss_unit:
            self.set_title(f"{self.BORDER_TITLE} ({unit})")
        self.set_caption(_legend(view, "train", "valid", width))
        return _chart(view, self._layer, Scale(fit_plateau=True), width, height)

    @staticmethod
    def _layer(history: History) -> _Layer:
        # These are views of the history's arrays, which cannot grow while a view is kept.
        columns = (history.steps, history.losses, history.worst_losses)
        steps, means, peaks = map(np.asarray, columns)
        marks = _marks(history.rounds, lambda decision: decision.valid_loss)
        by_guard = (decision for decision in history.decisions if decision.by_guard)
        marks += [figure.Mark(decision.step, None, GUARD, "bold $bad") for decision in by_guard]
        return Curve(steps, means, peaks, "$train"), marks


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
        scores = [_score(one, name) for one in _scored(view.history, name)]
        values = _metric_layer(name, view.history)[0].means
        finite = np.concatenate([values[np.isfinite(values)], np.array(scores, np.float64)])
        scale = Scale(must_include=(0, 1) if name in formats.HIGHER_IS_BETTER else ())
        if not len(finite):
            self.set_caption(Content())
            if not view.parent:
                return []
        elif name in formats.HIGHER_IS_BETTER and scores:
            highest = finite[-len(scores) :].max()
            self.set_caption(Content(f"highest {formats.metric_value(name, highest)}"))
        elif name in _set_losses(view.history):
            self.set_caption(_change_since_start(scores[0], scores[-1], width))
        else:
            self.set_caption(Content(f"latest {formats.metric_value(name, finite[-1])}"))
        return _chart(view, partial(_metric_layer, name), scale, width, height)


def _change_since_start(first: float | None, latest: float | None, width: int) -> Content:
    """Put a named set's loss beside its first, which shows what training has made it forget."""
    ends = f"{formats.loss(first)} → {formats.loss(latest)}"
    with_change = f"{ends} ({formats.change(latest, first)})"
    return Content(with_change if len(with_change) + 2 <= width else ends)


def _set_losses(history: History) -> list[str]:
    """Name the loss on each named set of the last round that scored any."""
    sets = next((decision.sets for decision in reversed(history.decisions) if decision.sets), {})
    return [name + _SET_LOSS for name in sets]


def _score(decision: Decision, name: str) -> float | None:
    if name.endswith(_SET_LOSS) and name not in decision.scores:
        return decision.sets.get(name.removesuffix(_SET_LOSS), {}).get("loss")
    return decision.scores.get(name)


def _scored(history: History, name: str) -> list[Decision]:
    return [decision for decision in history.decisions if _score(decision, name) is not None]


def _metric_layer(name: str, history: History) -> _Layer:
    scored = _scored(history, name)
    steps: Sequence[int] = [decision.step for decision in scored]
    values, style = np.array([_score(one, name) for one in scored], dtype=np.float64), "$good 60%"
    if series := history.metrics.get(name):
        steps, values, style = series.steps, np.frombuffer(series.values), "$train"
    marks = _marks(scored, lambda decision: _score(decision, name))
    return Curve(np.asarray(steps), values, values, style), marks


def _metrics(view: View) -> list[str]:
    history = view.history
    scored = next(
        (decision.scores for decision in reversed(history.decisions) if decision.scores), {}
    )
    headline = traits_of(view.status).headline_metric
    expected = [headline] if headline else []
    logged = sorted(history.metrics, key=lambda name: not _VALIDATION_LOSS.fullmatch(name))
    names = dict.fromkeys([*expected, *scored, *logged, *_set_losses(history)])
    # Bits a byte have the shape of the loss, so any other chart says more.
    return sorted(names, key=lambda name: name == formats.BITS_PER_BYTE)


def latest_metrics(view: View) -> dict[str, float | None]:
    """Return the latest value of each metric that a `MetricChart` can show."""
    history, latest = view.history, {}
    for name in _metrics(view):
        scores = (_score(one, name) for one in reversed(_scored(history, name)))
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
        exponent = scale_exponent(inertias)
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
        scale = Scale(
            fit_plateau=True,
            start=float(finite.max()) if len(finite) else None,
            must_include=(lloyd_inertias[-1] / unit,) if lloyd_inertias else (),
        )
        self.set_caption(_legend(view, "Lloyd", "accepted", width))

        def layer(history: History) -> _Layer:
            values = np.frombuffer(history.losses) * _point_count(view) / unit
            marks = _marks(history.decisions, lambda one: one.inertia and one.inertia / unit)
            return Curve(np.asarray(history.steps), values, values, "$train"), marks

        return _chart(view, layer, scale, width, height)


def _point_count(view: View) -> float:
    """Return the factor from a mean loss to an inertia.

    Steps give it before the first heartbeat.
    """
    counts = (s.inertia / s.loss for s in reversed(view.history.recent) if s.inertia and s.loss)
    return view.status.n_points or next(counts, 1)


def scale_exponent(inertias: Floats) -> int:
    """Return the power of 1,000 that keeps the labels short where the curve levels off."""
    smallest = inertias.min(where=inertias > 0, initial=math.inf)
    if smallest == math.inf or 0.1 <= smallest < 10_000:
        return 0
    return 3 * math.floor(math.log10(smallest) / 3)


def _chart(
    view: View, layer: Callable[[History], _Layer], scale: Scale, width: int, height: int
) -> list[Content]:
    """Draw the `layer` of the run's history, after that of its parent if it is a fork."""
    status, last = view.status, last_step(view.history)
    curve, marks = layer(view.history)
    curves = [curve]
    if view.parent:
        curve, earlier = layer(view.parent)
        curves.insert(0, replace(curve, style=PARENT_STYLE))
        marks = [replace(mark, style=PARENT_STYLE) for mark in earlier] + marks
        last = max(last, last_step(view.parent))
    limit = step_limit(last, status.total_steps if status.live else last)
    if drawing := figure.draw(Figure(curves, XRange(0, limit), scale, marks), width, height):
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
    if view.parent:
        entries.insert(0, ("─", PARENT_STYLE, "parent"))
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
