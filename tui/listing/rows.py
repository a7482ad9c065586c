"""The rows of the list: a run, or a sweep with its trials."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gputui.engine.client import Status, SweepStatus
from gputui.engine.runs import tags
from gputui.engine.runs.listed_settings import Setting, Settings


@dataclass(frozen=True, eq=False)
class Row:
    """A run, or a sweep. A sweep's `status` sums up its trials, so that it sorts as a run does."""

    status: Status
    settings: Settings = field(default_factory=dict)
    """A sweep has those of its best trial."""
    sweep: SweepStatus | None = None
    trials: tuple["Row", ...] = ()

    @property
    def best_trial(self) -> "Row | None":
        best = self.sweep and self.sweep.best
        return next((trial for trial in self.trials if trial.status.name == best), None)

    @cached_property
    def setting_pairs(self) -> frozenset[tuple[str, Setting]]:
        return frozenset(self.settings.items())

    @cached_property
    def natural_name(self) -> list[str | int]:
        """The name in parts, so that `run-9` sorts before `run-10`."""
        parts = re.split(r"(\d+)", self.status.name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    def matches(self, words: Iterable[str]) -> bool:
        """Whether it matches every word, in lower case. `tag:TAG` must be the whole of a tag."""
        return all(
            word.removeprefix(tags.PREFIX) in map(str.casefold, self.status.tags)
            if word.startswith(tags.PREFIX)
            else word in self._search_text
            for word in words
        )

    @cached_property
    def _search_text(self) -> str:
        run = self.status
        devices = (device.replace(" ", "") for device in run.devices)
        words = [run.name, run.state, run.task, run.model, run.mode, *devices, *run.tags]
        return " ".join(words).casefold()


class RowBuilder:
    """Makes the rows. A run that has not changed keeps its row, and so all that is cached there."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}

    def build(
        self,
        runs: Sequence[Status],
        sweeps: Sequence[SweepStatus],
        settings: Mapping[str, Settings],
    ) -> list[Row]:
        """Return a row for each sweep, and for each run that is in none."""
        known = self._rows
        self._rows = {run.folder: self._row(run, settings.get(run.folder)) for run in runs}
        rows: list[Row] = []
        trials: dict[str, list[Row]] = {sweep.name: [] for sweep in sweeps}
        for run in self._rows.values():
            trials.get(run.status.sweep, rows).append(run)
        for sweep in sweeps:
            row = known.get(sweep.folder)
            if not (row and row.sweep is sweep and list(row.trials) == trials[sweep.name]):
                row = _sweep_row(sweep, trials[sweep.name])
            self._rows[sweep.folder] = row
            rows.append(row)
        return rows

    def _row(self, run: Status, settings: Settings | None) -> Row:
        row = self._rows.get(run.folder)
        if row and row.status is run and (settings is None or row.settings is settings):
            return row
        return Row(run, settings if settings is not None else {})


def _sweep_row(sweep: SweepStatus, trials: Sequence[Row]) -> Row:
    runs = [trial.status for trial in trials]
    best = next((trial for trial in trials if trial.status.name == sweep.best), None)
    shared_tags = set.intersection(*(set(run.tags) for run in runs)) if runs else set()
    status = Status(
        name=sweep.name,
        folder=sweep.folder,
        created=sweep.created,
        state=sweep.state,
        reason=sweep.reason,
        task=sweep.task,
        model="sweep",
        devices=tuple(sorted({device for run in runs if run.live for device in run.devices})),
        step=sum(trial.has_run and not trial.live for trial in sweep.trials),
        total_steps=max(sweep.planned, len(runs)),
        best_loss=best.status.best_loss if best else None,
        best_scores=best.status.best_scores if best else {},
        tags=tuple(sorted(shared_tags)),
    )
    return Row(status, best.settings if best else {}, sweep, tuple(trials))
