"""Chooses the next trial's settings: in order from a grid, or else by Optuna's TPE sampler."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gputui.engine.sweeps import space
from gputui.engine.sweeps.records import REMOVED, SweepPlan, Trial
from gputui.engine.sweeps.space import Settings, Space

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution

_DRAWS = 100
"""How many random draws may repeat earlier trials, before a finite space is searched in order."""


def next_settings(plan: SweepPlan, trials: Sequence[Trial], planned: int) -> Settings:
    """Return settings that no trial has had."""
    tried, possible = [trial.settings for trial in trials], space.combinations(plan.space)
    if planned < possible:
        settings = _draw(plan, trials)
        if settings not in tried or possible == float("inf"):
            return settings
    return next(settings for settings in space.grid(plan.space) if settings not in tried)


def _draw(plan: SweepPlan, trials: Sequence[Trial]) -> Settings:
    """Ask a new study that has been told of every trial.

    Optuna cannot reopen a pruned trial, as a promotion would need. So the sweep's own state is the
    only record, and a killed driver leaves no study to be repaired.
    """
    import optuna  # this takes a second, which a grid need not spend

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = (plan.seed * 100_003 + len(trials)) % 2**32
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
    study = optuna.create_study(
        direction="maximize" if plan.maximise else "minimize", sampler=sampler
    )
    distributions = {key: _distribution(each) for key, each in plan.space.items()}
    for trial in trials:
        _tell(study, trial, plan, distributions)
    tried = [trial.settings for trial in trials]
    for attempt in range(_DRAWS):
        drawn = study.ask(distributions).params
        settings = {key: _value(each, drawn[key]) for key, each in plan.space.items()}
        if settings not in tried:
            break
        if not attempt:
            study.sampler = optuna.samplers.RandomSampler(seed)
    return settings


def _tell(
    study: "Study", trial: Trial, plan: SweepPlan, distributions: dict[str, "BaseDistribution"]
) -> None:
    """Add a trial. TPE ranks pruned ones by rung and then by value, and those with none last."""
    from optuna.trial import TrialState

    if trial.value is None and (trial.by_hand or trial.state == REMOVED):
        return
    study.enqueue_trial(
        {
            key: each.choices.index(trial.settings[key]) if each.choices else trial.settings[key]
            for key, each in plan.space.items()
        }
    )
    asked = study.ask(distributions)
    if trial.state == "done" and trial.value is not None:
        study.tell(asked, trial.value)
    elif trial.rung_values or not trial.live:  # any other stays running, and TPE keeps clear of it
        for rung, value in enumerate(trial.rung_values):
            if value is not None and trial.state != "failed":
                asked.report(value, rung)
        study.tell(asked, state=TrialState.PRUNED)


def _distribution(each: Space) -> "BaseDistribution":
    from optuna import distributions

    if each.choices:  # by position, since a choice may be a list of files
        return distributions.CategoricalDistribution(range(len(each.choices)))
    low, high = each.ends
    if isinstance(low, int):
        return distributions.IntDistribution(low, int(high), log=each.log)
    return distributions.FloatDistribution(low, high, log=each.log)


def _value(each: Space, drawn: float) -> object:
    if each.choices:
        return each.choices[int(drawn)]
    return int(drawn) if isinstance(each.low, int) else each.shorten(drawn)
