"""Reads the curve of a sweep's objective from its trials' journals."""

import asyncio
import contextlib
from collections.abc import Sequence

import numpy as np

from gputui.engine import tasks
from gputui.engine.comparison.curves import Points
from gputui.engine.runs import names
from gputui.engine.runs.folder import RunFolder
from gputui.engine.sweeps.objective import ObjectiveReader
from gputui.engine.sweeps.records import SweepStatus, Trial


class TrialCurveReader:
    """Reads only what trials have added since the last call."""

    def __init__(self) -> None:
        self._readers: dict[tuple[str, str], ObjectiveReader] = {}

    async def read(self, status: SweepStatus, trials: Sequence[Trial]) -> dict[str, Points]:
        """Return the curves of these trials by name, but for any whose run has just gone."""
        return await asyncio.to_thread(self._read_all, status, trials)

    def _read_all(self, status: SweepStatus, trials: Sequence[Trial]) -> dict[str, Points]:
        task, curves = tasks.get(status.task), {}
        for trial in trials:
            if (key := (trial.name, status.objective)) not in self._readers:
                journal = RunFolder(names.runs() / trial.name).journal
                self._readers[key] = ObjectiveReader(journal, task, status.objective)
            with contextlib.suppress(FileNotFoundError):
                reports = self._readers[key].read()
                curves[trial.name] = (
                    np.array([report.step for report in reports], np.int64),
                    np.array([report.value for report in reports], np.float64),
                )
        return curves
