"""The words under a chart: the cursor's place, each line's value there, and what marks mean."""

import math

import numpy as np
from textual.content import Content

from gputui.tui import formats
from gputui.tui.charts import points
from gputui.tui.charts.charted_run import FLAGS, ChartedRun
from gputui.tui.charts.metrics import Metric
from gputui.tui.charts.state import ChartState
from gputui.tui.plot import braille
from gputui.tui.plot.curves import Curve
from gputui.tui.plot.x_range import Unit
from gputui.tui.text import safe_text
from gputui.tui.widgets.indicators import labelled, round_mark

_GAP = Content("   ")
_LONGEST_NAME = 24
_VALUE_WIDTH = 8
_ONE_LINE = 120


def lines(seen: ChartState, width: int) -> list[Content]:
    """As many wherever the cursor is, so that the chart keeps its size."""
    metric, place = seen.metric, seen.place()
    if metric is None or place is None or not seen.named_curves():
        return [Content()] * 2
    curves, cell = seen.named_curves(), seen.viewport.cell(place, seen.columns)
    position, news = _position(seen, place), _news(seen, cell)
    if len(seen.subjects) > 1 or seen.by_tower:
        return [position + _GAP + news, *_grid(seen, metric, curves, width)]
    alone = _alone(seen, metric, curves, cell)
    return [position + _GAP + alone, news] if width >= _ONE_LINE else [position, alone, news]


def _values(seen: ChartState, metric: Metric, curves: dict[str, Curve]) -> dict[str, Content]:
    """Of each line at the cursor, or at its own end. The smoothed one follows in brackets."""
    cursor, drawing, found = seen.viewport.cursor, seen.drawing, {}
    low, high = seen.viewport.cell(cursor or 0, seen.columns)
    for number, (name, curve) in enumerate(curves.items()):
        index = _index(curve, cursor, high - low)
        found[name] = Content(metric.write(None if index is None else _known(curve.means[index])))
        if index is not None and drawing and number < len(drawing.smoothed):
            at = np.array([points.place(curve, index)])
            dot = seen.viewport.window.columns(at, drawing.columns * braille.ACROSS)[0]
            if 0 <= dot < len(smoothed := drawing.smoothed[number]):
                found[name] += Content.styled(f" ({metric.write(_known(smoothed[dot]))})", "$muted")
    return found


def _index(curve: Curve, cursor: float | None, reach: float) -> int | None:
    if cursor is None:
        return len(curve.steps) - 1 if len(curve.steps) else None
    return points.nearest(curve, cursor, reach)


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _grid(seen: ChartState, metric: Metric, curves: dict[str, Curve], width: int) -> list[Content]:
    names = {name: safe_text(name).truncate(_LONGEST_NAME, ellipsis=True) for name in curves}
    longest = max(name.cell_length for name in names.values())
    room = _VALUE_WIDTH + (metric.name == "inertia") * 3
    entries = [
        Content.assemble(
            (f"{curves[name].badge} ", f"bold {curves[name].style}"),
            names[name].truncate(longest, pad=True).stylize(curves[name].style),
            " ",
            value.truncate(room * (2 if seen.smoothing else 1), pad=True),
        )
        for name, value in _values(seen, metric, curves).items()
    ]
    across = max((width + 1) // (entries[0].cell_length + 1), 1)
    return [Content(" ").join(entries[at : at + across]) for at in range(0, len(entries), across)]


def _alone(
    seen: ChartState, metric: Metric, curves: dict[str, Curve], cell: tuple[float, float]
) -> Content:
    entries, cursor = [], seen.viewport.cursor
    for (name, curve), value in zip(
        curves.items(), _values(seen, metric, curves).values(), strict=True
    ):
        entries.append(Content.assemble(("─ ", curve.style), (f"{name} ", "$muted"), value))
        index = _index(curve, cursor, cell[1] - cell[0])
        if index is not None and curve.peaks[index] > curve.means[index]:
            entries.append(labelled({"worst step": metric.write(float(curve.peaks[index]))}))
    subject = seen.subjects[0]
    rounds = subject.rounds(metric)
    places = subject.ruler(seen.unit).place(np.array([step for step, *_ in rounds]))
    if passed := int(np.searchsorted(places, math.inf if cursor is None else cell[1], "right")):
        _, judged, decision = rounds[passed - 1]
        label = (f" round {decision.round} ", "$muted")
        entries.append(Content.assemble(round_mark(decision.accepted), label, metric.write(judged)))
    return _GAP.join(entries)


def _position(seen: ChartState, place: float) -> Content:
    """One run's place in every unit. Several runs share only the axis's."""
    told: dict[Unit, float] = {seen.unit: place}
    if len(seen.subjects) == 1:
        told = _in_every_unit(seen.subjects[0], seen.unit, place)
    facts = {
        "step": f"{told['step']:,.0f}" if "step" in told else "",
        "tokens": formats.throughput(told["tokens"]) if "tokens" in told else "",
        "time": formats.duration(told["time"]) if "time" in told else "",
    }
    lead = "latest  " if seen.viewport.cursor is None else "cursor  "
    return Content.styled(lead, "$muted" if seen.viewport.cursor is None else "$accent") + labelled(
        facts
    )


def _in_every_unit(subject: ChartedRun, unit: Unit, place: float) -> dict[Unit, float]:
    step = subject.ruler(unit).step(np.array([place]))
    units: tuple[Unit, ...] = ("step", "tokens", "time")
    return {one: float(subject.ruler(one).place(step)[0]) for one in units if subject.counts(one)}


def _news(seen: ChartState, cell: tuple[float, float]) -> Content:
    """What the flags under the cursor stand for, or else a key to those on the chart."""
    if seen.viewport.cursor is not None:
        here = [(flag, text) for flag, text in seen.flags if cell[0] <= flag.place <= cell[1]]
        if here:
            said = (
                safe_text(f"{flag.symbol} ", flag.style) + safe_text(text)
                for flag, text in here[:4]
            )
            return Content("  ").join(said)
    shown, alone = {flag.symbol for flag, _ in seen.flags}, len(seen.subjects) == 1
    return Content("  ").join(
        Content.assemble((symbol, style if alone else ""), (f" {word}", "$muted"))
        for symbol, style, word in FLAGS.values()
        if symbol in shown
    )
