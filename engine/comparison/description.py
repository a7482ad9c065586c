"""`Comparison`: the names, results, differing settings and curves of some runs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from gputui.engine import tasks
from gputui.engine.comparison import curves
from gputui.engine.comparison.differences import NOT_SET, setting_texts, short_names
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.metric_names import higher_is_better
from gputui.engine.runs.history import History
from gputui.engine.runs.status import Status

LEADERS = 8
"""A chart is scaled to this many of the best runs, which are the ones that it has colours for."""


@dataclass(frozen=True)
class ComparedRun:
    """What a comparison needs to know of one run."""

    status: Status
    history: History
    settings: keys.Values = field(default_factory=dict)
    curve: curves.Points | None = None
    """The compared metric's values, if they are not to be looked up in the history."""


@dataclass(frozen=True)
class Row:
    """One result or setting, with a value and its text for each run. None means it has none."""

    title: str
    values: Sequence[Any]
    texts: Sequence[str]
    metric: str = ""
    """The metric whose values these are, if the row is a result."""
    best: float | None = None
    """The best of the results, if it is known which way is better."""


class Comparison:
    """Compares some runs as they are now. Every list has an entry for each run, in their order.

    `metric` is what is charted and ranked by, which by default is the validation loss.
    """

    def __init__(
        self, runs: Sequence[ComparedRun], metric: str = "", maximise: bool | None = None
    ) -> None:
        self.runs = runs
        self.names, self.shared_name = short_names([run.status.name for run in runs])
        self.metric = metric or curves.choose_metric([run.history for run in runs])
        self.maximise = bool(higher_is_better(self.metric) if maximise is None else maximise)

    @cached_property
    def curves(self) -> list[curves.Points]:
        return [run.curve or curves.curve(run.history, self.metric) for run in self.runs]

    @cached_property
    def end_range(self) -> tuple[float, float] | None:
        """The values that a chart should span, to show where the leading curves end."""
        leading = [self.curves[index] for index in self.ranking[:LEADERS]]
        return curves.end_range(leading, maximise=self.maximise)

    @cached_property
    def ranking(self) -> list[int]:
        """The runs' indices, best first. Those with no value go last."""
        sign = -1 if self.maximise else 1
        best = [_extreme(points, self.maximise) for points in self.curves]
        return sorted(range(len(best)), key=lambda i: (best[i] is None, sign * (best[i] or 0)))

    @cached_property
    def loss_units(self) -> list[str]:
        return [_loss_unit(run.status) for run in self.runs]

    @cached_property
    def settings(self) -> list[Row]:
        return list(self._differing_settings())

    @cached_property
    def results(self) -> list[Row]:
        return list(self._results())

    @cached_property
    def progress(self) -> list[Row]:
        return list(self._progress())

    @property
    def rows(self) -> list[Row]:
        """The whole table, with what matters most first."""
        return [*self.results, *self.settings, *self.progress]

    def _results(self) -> Iterator[Row]:
        """Yield the best round's loss and scores, and the best of each logged validation result."""
        statuses = [run.status for run in self.runs]
        if has_best_loss := any(status.best_loss is not None for status in statuses):
            losses = self._result("best loss", "loss", [status.best_loss for status in statuses])
            if len(set(self.loss_units)) == 1:
                yield losses
            else:  # such losses do not compare
                yield replace(losses, best=None)
                yield Row("loss unit", self.loss_units, self.loss_units)
        scores = {name: None for status in statuses for name in status.best_scores}
        for name in scores:
            yield self._result(name, name, [status.best_scores.get(name) for status in statuses])
        logged = curves.logged_validations([run.history for run in self.runs])
        for name in dict.fromkeys([self.metric, *logged]):
            if has_best_loss and logged[:1] == [name] and curves.is_loss(name):
                continue  # `best loss` is already of this one
            if name == curves.TRAINING_LOSS:
                last = [run.history.losses[-1] if run.history.losses else None for run in self.runs]
                yield self._result("last training loss", "loss", last)
            elif name != curves.VALID_LOSS and (name == self.metric or name not in scores):
                higher = bool(self._higher_is_better(name))
                others = (curves.curve(run.history, name) for run in self.runs)
                best = [
                    _extreme(c, higher) for c in (self.curves if name == self.metric else others)
                ]
                yield self._result(f"best {name}", name, best)

    def _differing_settings(self) -> Iterator[Row]:
        """Yield the settings that differ. One that a run's task lacks is no difference."""
        for name in {name: None for run in self.runs for name in run.settings}:
            first = self.runs[0].settings.get(name)
            if all(run.settings.get(name) == first for run in self.runs):
                continue
            applies = _have_setting(self.runs, name)
            pairs = list(zip((run.settings.get(name) for run in self.runs), applies, strict=True))
            if len({repr(value) for value, used in pairs if used}) > 1:
                values = [value if used else None for value, used in pairs]
                yield Row(name, values, setting_texts(values))

    def _progress(self) -> Iterator[Row]:
        """Yield how far each run has got, and the time that its steps took."""
        states = [run.status.state for run in self.runs]
        yield Row("state", states, states)
        steps = [run.status.step for run in self.runs]
        yield Row("step", steps, [f"{step:,}" for step in steps])
        totals = (run.history.seconds for run in self.runs)
        seconds = [(total[-1] or None) if total else None for total in totals]
        if any(seconds):
            texts = [str(timedelta(seconds=round(one))) if one else NOT_SET for one in seconds]
            yield Row("time in steps", seconds, texts)

    def _higher_is_better(self, metric: str) -> bool | None:
        return self.maximise if metric == self.metric else higher_is_better(metric)

    def _result(self, title: str, metric: str, values: Sequence[float | None]) -> Row:
        finite = [value if value is not None and np.isfinite(value) else None for value in values]
        texts = [NOT_SET if value is None else f"{value:.5g}" for value in finite]
        known, higher = [v for v in finite if v is not None], self._higher_is_better(metric)
        best = None if higher is None else (max if higher else min)(known, default=None)
        return Row(title, finite, texts, metric, best)


def _extreme(points: curves.Points, maximise: bool) -> float | None:
    finite = points[1][np.isfinite(points[1])]
    return float(finite.max() if maximise else finite.min()) if len(finite) else None


def _loss_unit(status: Status) -> str:
    with contextlib.suppress(InputError):  # a later release's task
        return tasks.traits_of(status.task).loss_unit
    return ""


def _have_setting(runs: Sequence[ComparedRun], name: str) -> list[bool]:
    """Say which runs use a setting. Each stores the keys of every task, used or not.

    A name that is no key of any of their tasks, as a sweep's placeholder, is of those that have it.
    """
    # A run has no settings if they could not be read.
    run_tasks = [tasks.get(run.status.task) if run.settings else None for run in runs]
    accepted = [task is not None and keys.accepts(task, name) for task in run_tasks]
    if any(accepted):
        return accepted
    return [
        task is not None and name in run.settings and name not in task.config_type.UNUSED_KEYS
        for run, task in zip(runs, run_tasks, strict=True)
    ]
