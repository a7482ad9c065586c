"""Reads the objective's values from a trial's journal."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gputui.engine.events import Decision, Event, Logged, Started, Step
from gputui.engine.runs import journal
from gputui.engine.tasks.spec import AnyTask

TRAINING_LOSS = "train_loss"

_MAX_NAMES = 40


class Report(NamedTuple):
    step: int
    value: float | None
    """None if it was not finite."""


class ObjectiveReader:
    """Follows one journal, and keeps every series that the objective's name could mean."""

    def __init__(self, path: Path, task: AnyTask, objective: str) -> None:
        self.path, self.objective = path, objective
        self.names: dict[str, None] = {}
        """The first few names of all that the trial has reported."""
        self._task = task
        self._reader = journal.Reader(path)
        self._series: dict[str, list[Report]] = {}

    def read(self) -> list[Report]:
        """Return all the reports so far, without those that a restart has abandoned."""
        for event in self._reader:
            if isinstance(event, Started):
                for series in self._series.values():
                    series[:] = [
                        report for report in series if event.step and report.step <= event.step
                    ]
            for name, report in self._reports(event):
                if len(self.names) < _MAX_NAMES:
                    self.names[name] = None
                if name in self._series or self._task.find_metric(self.objective, [name]):
                    self._series.setdefault(name, []).append(report)
        found = self._task.find_metric(self.objective, self._series)
        reports = self._series[found] if found else []
        # The untrained model says nothing of a trial's settings, unless it is all that there is.
        return [report for report in reports if report.step] or reports

    def _reports(self, event: Event) -> Iterator[tuple[str, Report]]:
        figures: dict[str, float | None]
        match event:
            case Step():
                figures = {TRAINING_LOSS: event.loss}
                figures |= {f"train_{name}": value for name, value in event.metrics.items()}
            case Logged():
                figures = event.metrics
            # A program's decisions only repeat what it has logged.
            case Decision() if not (event.by_guard or self._task.traits.own_checkpoints):
                figures = {
                    f"{split}_{name}": value
                    for split, scores in (
                        *event.sets.items(),
                        ("val", {"loss": event.valid_loss, **event.scores}),
                    )
                    for name, value in scores.items()
                }
                if event.inertia is not None:
                    figures["inertia"] = event.inertia
            case _:
                return
        yield from ((name, Report(event.step, value)) for name, value in figures.items())
