"""Builds the text under a chart: the cursor's position, each line's value, and a legend."""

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
_MAX_NAME = 24
_VALUE_WIDTH = 8
_MIN_WIDTH_FOR_ONE_LINE = 120


def lines(state: ChartState, width: int) -> list[Content]:
    """Return the readout. Its height never depends on the cursor, so the chart keeps its size."""
    metric, x = state.metric, state.cursor_or_latest()
    if metric is None or x is None or not state.named_curves():
        return [Content()] * (1 if len(state.runs) > 1 else 2)
    curves, cell = state.named_curves(), state.viewport.cell(x, state.columns)
    position, flag_text = _position(state, x), _flag_text(state, cell)
    if len(state.runs) > 1:  # the comparison's table has the values
        return [position + _GAP + flag_text]
    if state.by_tower:
        return [position + _GAP + flag_text, *_grid(state, metric, curves, width)]
    single = _single_run_values(state, metric, curves, cell)
    return (
        [position + _GAP + single, flag_text]
        if width >= _MIN_WIDTH_FOR_ONE_LINE
        else [position, single, flag_text]
    )


def line_values(state: ChartState, metric: Metric, curves: dict[str, Curve]) -> dict[str, Content]:
    """Format each line's value at the cursor, or else at its end, with the smoothed in brackets."""
    cursor, drawing, values = state.viewport.cursor, state.drawing, {}
    low, high = state.viewport.cell(cursor or 0, state.columns)
    for number, (name, curve) in enumerate(curves.items()):
        index = _index(curve, cursor, high - low)
        values[name] = Content(
            metric.format(None if index is None else _finite_or_none(curve.means[index]))
        )
        if index is not None and drawing and number < len(drawing.smoothed):
            at = np.array([points.x_of(curve, index)])
            dot = state.viewport.x_range.columns(at, drawing.columns * braille.ACROSS)[0]
            if 0 <= dot < len(smoothed := drawing.smoothed[number]):
                values[name] += Content.styled(
                    f" ({metric.format(_finite_or_none(smoothed[dot]))})", "$muted"
                )
    return values


def _index(curve: Curve, cursor: float | None, tolerance: float) -> int | None:
    if cursor is None:
        return len(curve.steps) - 1 if len(curve.steps) else None
    return points.nearest(curve, cursor, tolerance)


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _grid(state: ChartState, metric: Metric, curves: dict[str, Curve], width: int) -> list[Content]:
    names = {name: safe_text(name).truncate(_MAX_NAME, ellipsis=True) for name in curves}
    longest = max(name.cell_length for name in names.values())
    value_width = _VALUE_WIDTH + (3 if metric.name == "inertia" else 0)
    entries = [
        Content.assemble(
            (f"{curves[name].badge} ", f"bold {curves[name].style}"),
            names[name].truncate(longest, pad=True).stylize(curves[name].style),
            " ",
            value.truncate(value_width * (2 if state.smoothing else 1), pad=True),
        )
        for name, value in line_values(state, metric, curves).items()
    ]
    per_line = max((width + 1) // (entries[0].cell_length + 1), 1)
    return [
        Content(" ").join(entries[at : at + per_line]) for at in range(0, len(entries), per_line)
    ]


def _single_run_values(
    state: ChartState, metric: Metric, curves: dict[str, Curve], cell: tuple[float, float]
) -> Content:
    entries: list[Content] = []
    cursor = state.viewport.cursor
    for (name, curve), value in zip(
        curves.items(), line_values(state, metric, curves).values(), strict=True
    ):
        legend = Content.assemble(("─ ", curve.style), (f"{name} ", "$muted"))
        index = _index(curve, cursor, cell[1] - cell[0])
        if entries and (cursor is None or index is None):  # a parent's curve, which ends earlier
            entries.append(legend.rstrip())
            continue
        entries.append(legend + value)
        if index is not None and curve.peaks[index] > curve.means[index]:
            entries.append(labelled({"worst step": metric.format(float(curve.peaks[index]))}))
    run = state.runs[0]
    rounds = run.rounds(metric)
    xs = run.converter(state.unit).to_x(np.array([step for step, *_ in rounds]))
    if passed := int(np.searchsorted(xs, math.inf if cursor is None else cell[1], "right")):
        _, score, decision = rounds[passed - 1]
        label = (f" round {decision.round} ", "$muted")
        entries.append(Content.assemble(round_mark(decision.accepted), label, metric.format(score)))
    return _GAP.join(entries)


def _position(state: ChartState, x: float) -> Content:
    """Format the position in every unit for one run, and in the axis's unit for several."""
    by_unit: dict[Unit, float] = {state.unit: x}
    if len(state.runs) == 1:
        by_unit = _in_every_unit(state.runs[0], state.unit, x)
    fields = {
        "step": f"{by_unit['step']:,.0f}" if "step" in by_unit else "",
        "tokens": formats.throughput(by_unit["tokens"]) if "tokens" in by_unit else "",
        "time": formats.duration(by_unit["time"]) if "time" in by_unit else "",
    }
    if state.viewport.cursor is None:
        return Content.styled("latest  ", "$muted") + labelled(fields)
    return Content.styled("cursor  ", "$accent") + labelled(fields)


def _in_every_unit(run: ChartedRun, unit: Unit, x: float) -> dict[Unit, float]:
    step = run.converter(unit).to_steps(np.array([x]))
    units: tuple[Unit, ...] = ("step", "tokens", "time")
    return {one: float(run.converter(one).to_x(step)[0]) for one in units if run.has_unit(one)}


def _flag_text(state: ChartState, cell: tuple[float, float]) -> Content:
    """Describe the flags under the cursor, or else give a legend of the flags on the chart."""
    if state.viewport.cursor is not None:
        at_cursor = [(flag, text) for flag, text in state.flags if cell[0] <= flag.x <= cell[1]]
        if at_cursor:
            descriptions = (
                safe_text(f"{flag.symbol} ", flag.style) + safe_text(text)
                for flag, text in at_cursor[:4]
            )
            return Content("  ").join(descriptions)
    shown, single = {flag.symbol for flag, _ in state.flags}, len(state.runs) == 1
    return Content("  ").join(
        Content.assemble((symbol, style if single else ""), (f" {word}", "$muted"))
        for symbol, style, word in FLAGS.values()
        if symbol in shown
    )
