"""A run's curve against its steps, with a mark for each decision."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from textual.content import Content

from gputui.engine.client import View
from gputui.engine.events import Decision
from gputui.tui import formats, keys
from gputui.tui.plot import figure
from gputui.tui.plot.axes import step_limit
from gputui.tui.plot.braille import Floats
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.figure import Figure, Scale
from gputui.tui.plot.x_range import XRange
from gputui.tui.widgets.indicators import REJECTED, VALID, round_mark
from gputui.tui.widgets.panel import Panel


class LossChart(Panel, can_focus=False):
    BORDER_TITLE = "loss"
    EMPTY = "no steps yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        history = view.history
        if unit := formats.loss_unit(view.status.task):
            self.entitle(f"{self.BORDER_TITLE} ({unit})")
        # Views of the history's own memory. They must not outlive this call, or it cannot grow.
        columns = (history.steps, history.losses, history.worst_losses)
        steps, means, peaks = map(np.asarray, columns)
        self.caption(_legend(view, "train", "valid", width))
        marks = _marks(history.decisions, lambda decision: decision.valid_loss)
        curve = Curve(steps, means, peaks, "$train")
        return _chart(view, curve, Scale(settles=True), marks, width, height)


class MetricChart(Panel, can_focus=False):
    """One of the figures beside the loss. It takes no room while there is none to expect."""

    EMPTY = "no score yet"

    def __init__(self) -> None:
        super().__init__()
        self._turn = 0

    def show_next(self) -> None:
        self._turn += 1
        self.redraw()

    def show(self, view: View) -> None:
        self.set_class(not _metrics(view), "-idle")
        super().show(view)

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        names = _metrics(view) or [""]
        name = names[self._turn % len(names)]
        key = keys.names(keys.METRIC)[0]
        place = f" ({key}: {names.index(name) + 1}/{len(names)})" if len(names) > 1 else ""
        self.entitle(formats.metric(name) + place)
        scored = [one for one in view.history.decisions if one.scores.get(name) is not None]
        scores = np.array([one.scores[name] for one in scored], dtype=np.float64)
        steps: Sequence[int] = [one.step for one in scored]
        values, style = scores, "$good 60%"
        if series := view.history.metrics.get(name):
            steps, values, style = series.steps, np.frombuffer(series.values), "$train"
        known = np.concatenate([values[np.isfinite(values)], scores])
        if not len(known):
            self.caption(Content())
            return []
        scale = Scale(landmarks=(0, 1) if name in formats.RISING else ())
        if name in formats.RISING and scored:
            self.caption(Content(f"highest {formats.of_metric(name, scores.max())}"))
        else:
            self.caption(Content(f"latest {formats.of_metric(name, known[-1])}"))
        curve = Curve(np.asarray(steps), values, values, style)
        marks = _marks(scored, lambda one: one.scores[name])
        return _chart(view, curve, scale, marks, width, height)


def _metrics(view: View) -> list[str]:
    history = view.history
    scored = next((one.scores for one in reversed(history.decisions) if one.scores), {})
    expected = ["bleu"] if view.status.task == "translation" else []
    return list(dict.fromkeys([*expected, *scored, *history.metrics]))


class InertiaChart(Panel, can_focus=False):
    BORDER_TITLE = "inertia"
    EMPTY = "no steps yet"

    def depict(self, view: View, width: int, height: int) -> list[Content]:
        history = view.history
        inertias = np.frombuffer(history.losses) * _points(view)
        exponent = _exponent(inertias)
        self.entitle(f"{self.BORDER_TITLE} (× 1e{exponent})" if exponent else self.BORDER_TITLE)
        unit = 10.0**exponent
        values = inertias / unit
        known = values[np.isfinite(values)]
        # Where plain Lloyd ended is what the rounds are measured against.
        plain = [one.inertia for one in history.decisions if one.inertia and not one.breath]
        curve = Curve(np.asarray(history.steps), values, values, "$train")
        scale = Scale(
            settles=True,
            start=float(known.max()) if len(known) else None,
            landmarks=(plain[-1] / unit,) if plain else (),
        )
        self.caption(_legend(view, "Lloyd", "accepted", width))
        marks = _marks(history.decisions, lambda one: one.inertia and one.inertia / unit)
        return _chart(view, curve, scale, marks, width, height)


def _points(view: View) -> float:
    """What turns a mean into an inertia. A step knows it before the first heartbeat does."""
    counts = (s.inertia / s.loss for s in reversed(view.history.recent) if s.inertia and s.loss)
    return view.status.n_points or next(counts, 1)


def _exponent(inertias: Floats) -> int:
    """The power of 1,000 that keeps the labels short where the curve settles."""
    least = inertias.min(where=inertias > 0, initial=math.inf)
    if least == math.inf or 0.1 <= least < 10_000:
        return 0
    return 3 * math.floor(math.log10(least) / 3)


def _chart(
    view: View, curve: Curve, scale: Scale, marks: list[figure.Mark], width: int, height: int
) -> list[Content]:
    history, status = view.history, view.status
    last = max([*history.steps[-1:], *(d.step for d in history.decisions[-1:])], default=0)
    limit = step_limit(last, status.total_steps if status.live else last)
    if drawing := figure.draw(Figure([curve], XRange(0, limit), scale, marks), width, height):
        return drawing.lines
    return [Content()] if history.steps else []  # no room is not "no steps"


def _marks(
    decisions: list[Decision], value: Callable[[Decision], float | None]
) -> list[figure.Mark]:
    # Rejections go last, so that they show where marks share a cell.
    ordered = sorted(decisions, key=lambda d: not d.accepted)
    return [figure.Mark(d.step, value(d), *round_mark(d.accepted)) for d in ordered]


def _legend(view: View, curve: str, accepted: str, width: int) -> Content:
    history = view.history
    entries = [("─", "$train", curve)] if history.recent else []
    if history.decisions:
        entries.append((VALID, "$good", accepted))
    if not all(decision.accepted for decision in history.decisions):
        entries.append((REJECTED, "$bad", "rejected"))
    while entries and sum(len(word) + 4 for *_, word in entries) > width:
        entries.pop()
    return Content("  ").join(
        Content.assemble((symbol, style), f" {word}") for symbol, style, word in entries
    )
