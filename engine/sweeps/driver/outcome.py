"""Decides when a sweep cannot usefully go on, and says how one has ended."""

import re
from collections.abc import Sequence

from gputui.engine.events import Ending
from gputui.engine.sweeps.records import SweepPlan, SweepState, Trial
from gputui.engine.text import pluralize

_ALIKE = 5
"""This many trials that fail alike end a sweep in which nothing else has happened."""
_ALIKE_WITH_ONE_CHOICE = 12
"""It takes this many if they share a choice from a list, which may be what is at fault."""


def common_failure(plan: SweepPlan, trials: Sequence[Trial]) -> str | None:
    """Return the reason to give up, if every trial so far has failed in the same way."""
    failed = [trial for trial in trials if trial.has_failed]
    if len(failed) < _ALIKE or any(t.reports and not t.has_failed for t in trials):
        return None
    if len({_without_particulars(trial) for trial in failed}) > 1:
        return None
    shares_a_choice = any(
        len(each.choices) > 1 and all(t.settings[key] == failed[0].settings[key] for t in failed)
        for key, each in plan.space.items()
    )
    if shares_a_choice and len(failed) < _ALIKE_WITH_ONE_CHOICE:
        return None
    return f"{len(failed)} trials failed alike, the last as {failed[-1].name}: {failed[-1].reason}"


def _without_particulars(trial: Trial) -> str:
    return re.sub(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", "", trial.reason.replace(trial.name, ""))


def missing_objective(objective: str, trial: Trial, reported: Sequence[str]) -> str:
    """Explain that trials have run to their end with nothing to judge them by."""
    if reported:
        advice = f"it reported {', '.join(reported)}. Name one of them in sweep.metric"
    else:
        advice = "have it print a line such as `val loss 2.35`, or set sweep.pruner=none"
    return f"{trial.name} ended without reporting {objective}: {advice}"


def ending(state: SweepState) -> tuple[Ending, str]:
    """Return the state and the reason of a sweep that has nothing left to do."""
    trials = state.trials
    done = sum(trial.state == "done" for trial in trials)
    failed = [trial for trial in trials if trial.has_failed]
    if failed and not done:
        return "failed", f"no trial reached its end; {failed[-1].name}: {failed[-1].reason}"
    pruned = sum(trial.pruned for trial in trials)
    if pruned and not done:
        return "failed", f"no trial had a finite {state.objective}"
    counts = {
        "ran in full": done,
        "stopped early": pruned,
        "failed": len(failed),
        "stopped or removed by hand": len(trials) - done - pruned - len(failed),
    }
    summary = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return "done", f"of {pluralize(len(trials), 'trial')}, {summary}"
