"""`report`: writes a comparison of runs to a file."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gputui.engine.client.compared_runs import ComparedRunsReader
from gputui.engine.client.compared_trials import with_swept_settings
from gputui.engine.client.run import Run
from gputui.engine.client.selection import runs_of, select
from gputui.engine.client.sweep import Sweep
from gputui.engine.client.trial_curves import TrialCurveReader
from gputui.engine.comparison import table_files
from gputui.engine.comparison.description import ComparedRun, Comparison
from gputui.engine.errors import InputError
from gputui.engine.runs.export_files import check_file, input_files
from gputui.engine.runs.export_formats import REPORT_FORMATS, choose_format
from gputui.engine.sweeps.records import SweepStatus

MAX_RUNS = 5000
"""A report holds the history of each run in memory."""


async def report(runs: str | Path | Iterable[str | Path], target: str | Path) -> Comparison:
    """Write a table of the runs as .csv or .md, or a chart of their curves as .svg or .png.

    `runs` are names, folders or patterns, as for `select`. A sweep stands for its trials.
    """
    path = Path(target)
    suffix, _, is_default = choose_format(path, REPORT_FORMATS)
    if is_default and path.parent != Path("/dev"):  # /dev/stdout gets CSV
        raise InputError(f"cannot write {path}: end its name in .csv, .md, .svg or .png")
    await asyncio.to_thread(check_file, path, (), ())
    chosen = await select(runs)
    listed = await runs_of(chosen)
    if not listed:
        raise InputError("nothing to report: there are no runs or trials yet")
    if len(listed) > MAX_RUNS:
        raise InputError(f"a report takes up to {MAX_RUNS:,} runs, and these are {len(listed):,}")
    comparison = await _compare(listed, [one for one in chosen if isinstance(one, Sweep)])
    inputs = {file for run in comparison.runs for file in input_files(run.settings)}
    await asyncio.to_thread(check_file, path, (), list(inputs))
    await asyncio.to_thread(_write, comparison, path, suffix)
    return comparison


async def _compare(runs: Sequence[Run], sweeps: Sequence[Sweep]) -> Comparison:
    reader = ComparedRunsReader()
    await reader.read(runs)
    for run in runs:
        if error := reader.errors.get(run.folder):
            raise InputError(f"cannot read {run.name}: {error}")
    compared = [reader.runs[run.folder] for run in runs]
    if len(sweeps) == 1 and all(run.status.sweep == sweeps[0].name for run in compared):
        return await _compare_trials(await sweeps[0].status(), compared)
    return Comparison(compared)


async def _compare_trials(sweep: SweepStatus, runs: Sequence[ComparedRun]) -> Comparison:
    """Compare by the sweep's objective, with the swept keys in place of a command that has them."""
    curves = {} if sweep.objective == "loss" else await TrialCurveReader().read(sweep, sweep.trials)
    trials = [
        replace(run, curve=curves.get(run.status.name)) for run in with_swept_settings(sweep, runs)
    ]
    return Comparison(trials, sweep.objective if curves else "", sweep.maximise)


def _write(comparison: Comparison, target: Path, suffix: str) -> None:
    if suffix == ".csv":
        table_files.write_csv(comparison, target)
    elif suffix == ".md":
        table_files.write_markdown(comparison, target)
    else:
        from gputui.engine.comparison.chart_files import write_chart  # this loads matplotlib

        write_chart(comparison, target, suffix.removeprefix("."))
