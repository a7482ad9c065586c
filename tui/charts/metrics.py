"""Lists the metrics of a run that can be charted, and says where their values come from."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.client import History, View
from gputui.engine.events import Decision
from gputui.engine.runs.columns import Series
from gputui.engine.runs.tower_history import TowerMetric
from gputui.engine.text import format_rate
from gputui.tui import formats
from gputui.tui.run_traits import traits_of

Points = tuple["array[int]", "array[Any] | NDArray[Any]", "array[Any] | NDArray[Any]"]
"""A curve's steps, means and peaks."""

_BUILT_IN_NAMES = ("loss", "valid loss", "inertia", "lr", "throughput", "busy", "staleness")


@dataclass(frozen=True)
class Metric:
    """One quantity that can be charted: where its values are, and how to scale and format them."""

    name: str
    format: Callable[[float | None], str]
    train_points: Callable[[History], Points | None] = lambda _: None
    """Gets the metric's values during training."""
    round_value: Callable[[Decision], float | None] | None = None
    """Gets the metric's value at the end of a round."""
    tower_field: TowerMetric | None = None
    """The per-tower field that holds this metric, if there is one."""
    unit: str = ""
    decreasing: bool = False
    """The metric falls steeply and then levels off, like a loss, so only a rise is notable."""
    from_zero: bool = False
    """The y axis starts at 0, so that jitter is not magnified."""
    line_name: str = "train"
    """The legend's name for the training curve."""


def available(views: Iterable[View]) -> list[Metric]:
    """Return the metrics that at least one of the runs has."""
    by_name: dict[str, Metric] = {}
    for view in views:
        for metric in _run_metrics(view):
            if (first := by_name.setdefault(metric.name, metric)).unit != metric.unit:
                by_name[metric.name] = replace(first, unit="")
    return list(by_name.values())


def for_run(metric: Metric, view: View | None) -> Metric:
    """Return the metric as this run has it. A byte model's bits a byte come from its loss."""
    is_bits = metric.name == formats.metric_title(formats.BITS_PER_BYTE)
    if is_bits and view and traits_of(view.status).loss_is_per_byte:
        return replace(metric, train_points=_loss_in_bits, round_value=_valid_loss_in_bits)
    return metric


def last_step(history: History) -> int:
    """Return the last step that has a value. A program may log figures and report no steps."""
    logged = (series.steps[-1] for series in history.metrics.values() if series.steps)
    decided = (decision.step for decision in history.decisions[-1:])
    return max([*history.steps[-1:], *decided, *logged], default=0)


def _run_metrics(view: View) -> Iterator[Metric]:
    history, traits = view.history, traits_of(view.status)
    format_loss, clustering = partial(formats.task_loss, traits), "clusters" in traits.features
    if clustering:
        yield Metric(
            "inertia",
            formats.significant,
            lambda history: _points(history.inertias),
            lambda decision: decision.inertia,
            decreasing=True,
            line_name="Lloyd",
        )
    yield Metric(
        "loss",
        format_loss,
        train_points=lambda history: (history.steps, history.losses, history.worst_losses),
        round_value=_valid_loss,
        tower_field="loss",
        unit=traits.loss_unit,
        decreasing=True,
        line_name="Lloyd" if clustering else "train",
    )
    if history.rounds and not clustering:
        yield Metric(
            "valid loss",
            format_loss,
            round_value=_valid_loss,
            unit=traits.loss_unit,
            decreasing=True,
        )
    scored = {name: 0 for one in history.decisions for name in one.scores}
    for name in {**scored, **history.metrics}:
        yield _reported(name)
    named = {
        (s, name): 0
        for one in history.decisions
        for s, scores in one.sets.items()
        for name in scores
    }
    for title, name in named:
        yield Metric(
            f"{title} {formats.metric_title(name)}",
            partial(formats.metric_value, name),
            round_value=partial(_score, title, name),
            decreasing=name == "loss",
        )
    if traits.has_learning_rate:
        yield Metric(
            "lr",
            _format_learning_rate,
            lambda h: (h.steps, h.lrs, h.lrs),
            from_zero=True,
            line_name="lr",
        )
    yield Metric(
        "throughput",
        formats.throughput,
        lambda history: (history.steps, history.rates, history.rates),
        tower_field="rate",
        unit=traits.throughput_unit,
        from_zero=True,
        line_name="all towers",
    )
    yield Metric(
        "busy", formats.share, tower_field="busy", unit="share of the time", from_zero=True
    )
    if history.staleness.steps:
        yield Metric(
            "staleness",
            lambda value: formats.UNKNOWN if value is None else formats.count(value),
            lambda history: _points(history.staleness),
            tower_field="staleness",
            unit="updates",
            from_zero=True,
            line_name="worst",
        )
    if traits.loss_is_per_byte:
        yield _reported(formats.BITS_PER_BYTE)


def _reported(name: str) -> Metric:
    """Return the metric that step events or decisions report under this name."""
    title = formats.metric_title(name)
    return Metric(
        f"{title} (logged)" if name in _BUILT_IN_NAMES else title,
        partial(formats.metric_value, name),
        partial(_logged, name),
        partial(_score, None, name),
        decreasing=name == formats.BITS_PER_BYTE,
    )


def _points(series: Series | None) -> Points | None:
    return (series.steps, series.values, series.values) if series and series.steps else None


def _logged(name: str, history: History) -> Points | None:
    return _points(history.metrics.get(name))


def _valid_loss(decision: Decision) -> float | None:
    return decision.valid_loss


def _loss_in_bits(history: History) -> Points:
    bits = np.asarray(history.losses) / math.log(2)
    return history.steps, bits, bits


def _valid_loss_in_bits(decision: Decision) -> float | None:
    return decision.valid_loss and decision.valid_loss / math.log(2)


def _score(named_set: str | None, name: str, decision: Decision) -> float | None:
    return (decision.scores if named_set is None else decision.sets.get(named_set, {})).get(name)


def _format_learning_rate(value: float | None) -> str:
    return formats.UNKNOWN if value is None or not math.isfinite(value) else format_rate(value, 3)
