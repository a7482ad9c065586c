"""Everything about a run that can be charted."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from gputui.engine.client import History, View
from gputui.engine.events import Decision
from gputui.engine.runs.columns import Series
from gputui.engine.runs.tower_history import Figure
from gputui.tui import formats

Points = tuple["array[int]", "array[Any]", "array[Any]"]
"""Steps, means and peaks."""

_RATE_UNITS = {"kmeans": "points/s", "frames": "frames/s"}


@dataclass(frozen=True)
class Metric:
    name: str
    write: Callable[[float | None], str]
    trained: Callable[[History], Points | None] = lambda _: None
    """Its course in training."""
    judged: Callable[[Decision], float | None] | None = None
    """Its value at the end of a round."""
    tower: Figure | None = None
    unit: str = ""
    falls: bool = False
    """Like a loss, it falls steeply and then settles, and only a rise is news."""
    floor: bool = False
    """Its scale starts at 0, so that jitter does not look like news."""
    line: str = "train"
    """What the legend calls its course."""


def of(views: Iterable[View]) -> list[Metric]:
    """Those that any of the runs has."""
    found: dict[str, Metric] = {}
    for view in views:
        for metric in _own(view):
            found.setdefault(metric.name, metric)
    return list(found.values())


def _own(view: View) -> Iterator[Metric]:
    history, task = view.history, view.status.task
    unit, kmeans = formats.loss_unit(task), task == "kmeans"
    if kmeans:
        yield Metric(
            "inertia",
            formats.significant,
            lambda history: _points(history.inertias),
            lambda decision: decision.inertia,
            falls=True,
            line="Lloyd",
        )
    yield Metric(
        "loss",
        formats.significant if kmeans else formats.loss,
        lambda history: (history.steps, history.losses, history.worst_losses),
        _valid_loss,
        "loss",
        unit,
        falls=True,
        line="Lloyd" if kmeans else "train",
    )
    if history.decisions and not kmeans:
        yield Metric("valid loss", formats.loss, judged=_valid_loss, unit=unit, falls=True)
    scored = {name: 0 for one in history.decisions for name in one.scores}
    for name in {**scored, **history.metrics}:
        taken = name in ("loss", "valid loss", "inertia", "lr", "throughput", "busy", "staleness")
        yield Metric(
            formats.metric(name) + " (logged)" * taken,
            partial(formats.of_metric, name),
            partial(_logged, name),
            partial(_score, None, name),
        )
    named = {
        (s, name): 0 for one in history.decisions for s, own in one.sets.items() for name in own
    }
    for title, name in named:
        yield Metric(
            f"{title} {formats.metric(name)}",
            partial(formats.of_metric, name),
            judged=partial(_score, title, name),
            falls=name == "loss",
        )
    if not kmeans:
        yield Metric("lr", _rate, lambda h: (h.steps, h.lrs, h.lrs), floor=True, line="lr")
    yield Metric(
        "throughput",
        formats.throughput,
        lambda history: (history.steps, history.rates, history.rates),
        tower="rate",
        unit=_RATE_UNITS.get(task, "tokens/s"),
        floor=True,
        line="all towers",
    )
    yield Metric("busy", formats.share, tower="busy", unit="share of the time", floor=True)
    if history.staleness.steps:
        yield Metric(
            "staleness",
            lambda value: formats.UNKNOWN if value is None else formats.count(value),
            lambda history: _points(history.staleness),
            tower="staleness",
            unit="updates",
            floor=True,
            line="worst",
        )


def _points(series: Series | None) -> Points | None:
    return (series.steps, series.values, series.values) if series and series.steps else None


def _logged(name: str, history: History) -> Points | None:
    return _points(history.metrics.get(name))


def _valid_loss(decision: Decision) -> float | None:
    return decision.valid_loss


def _score(named_set: str | None, name: str, decision: Decision) -> float | None:
    return (decision.scores if named_set is None else decision.sets.get(named_set, {})).get(name)


def _rate(value: float | None) -> str:
    return formats.significant(value, 3) if value and value < 0.01 else formats.loss(value)
