"""Adapts a comparison to the trials of one sweep, for both the dashboard and a report."""

from collections.abc import Sequence
from dataclasses import replace

from gputui.engine import tasks
from gputui.engine.comparison import curves
from gputui.engine.comparison.description import ComparedRun, Comparison
from gputui.engine.sweeps.objective import TRAINING_LOSS
from gputui.engine.sweeps.records import SweepStatus


def with_swept_settings(sweep: SweepStatus, runs: Sequence[ComparedRun]) -> list[ComparedRun]:
    """Put each trial's swept keys first, and in place of a command that has them."""
    by_trial = {trial.name: trial.settings for trial in sweep.trials}
    in_command, trials = tasks.get(sweep.task).command_keys, []
    for run in runs:
        swept = by_trial.get(run.status.name, {})
        # A command's placeholder may be named like a config key, as `seed` is.
        replaced = {*in_command, *swept} if in_command else set()
        others = {key: value for key, value in run.settings.items() if key not in replaced}
        trials.append(replace(run, settings=swept | others))
    return trials


def compare_by_objective(sweep: SweepStatus, runs: Sequence[ComparedRun]) -> Comparison:
    """Compare by the objective if the runs' histories have its curve, and otherwise as usual."""
    trials = with_swept_settings(sweep, runs)
    metric = _objective_in_history(sweep, runs)
    return Comparison(trials, metric, sweep.maximise if metric else None)


def _objective_in_history(sweep: SweepStatus, runs: Sequence[ComparedRun]) -> str:
    if sweep.objective == "loss":
        return ""  # this is a comparison's own first choice
    if sweep.objective == TRAINING_LOSS:
        return curves.TRAINING_LOSS
    task = tasks.get(sweep.task)
    names = {name: name for run in runs for name in run.history.metrics}
    if not task.traits.own_checkpoints:  # a program's rounds only repeat what it has logged
        rounds = (one for run in runs for one in run.history.decisions)
        names |= {f"val_{name}": name for one in rounds for name in one.scores}
    found = task.find_metric(sweep.objective, names)
    return names[found] if found else ""
