import random

import pytest

from gputui.engine.sweeps import scheduler
from gputui.engine.sweeps.records import Trial
from gputui.engine.sweeps.scheduler import Scheduler


def play(qualities, *, maximise=False, resumable=True):
    """Runs one trial at a time, each as good at every rung. Returns them, and the lengths spent."""
    rungs, trials, spent = [*scheduler.rungs(len(qualities)), 1], [], 0.0
    deciding = Scheduler(trials, len(qualities), maximise)
    while True:
        if trial := deciding.next_to_resume():
            trial.passed += 1
        elif len(trials) < len(qualities):
            value = qualities[len(trials)]
            trial = Trial(
                number=len(trials), name="", settings={}, value=value, resumable=resumable
            )
            trials.append(trial)
        elif trial := deciding.unfinished_best():
            trial.in_full = True
        else:
            return trials, spent
        trial.state, trial.has_run = "running", True
        while trial.state == "running":
            reached = len(trial.rung_values)
            spent += rungs[reached] - (rungs[reached - 1] if reached else 0)
            if rungs[reached] == 1:
                trial.state = "done"
                break
            trial.rung_values.append(trial.value)
            if trial.at_rung and deciding.may_go_on(trial):
                trial.passed += 1
            trial.state = "stopped" if trial.at_rung else "running"


@pytest.mark.parametrize("maximise", [False, True])
@pytest.mark.parametrize("resumable", [True, False])
@pytest.mark.parametrize("count", [1, 2, 5, 9, 27])
def test_the_best_trial_runs_in_full_whenever_it_comes(count, maximise, resumable):
    for seed in range(5):
        qualities = random.Random(seed).sample(range(count), count)
        trials, _ = play(qualities, maximise=maximise, resumable=resumable)
        best = (max if maximise else min)(trials, key=lambda trial: trial.value)
        assert best.state == "done"


def test_27_trials_take_under_a_third_of_their_steps():
    for seed in range(20):
        assert play(random.Random(seed).sample(range(27), 27))[1] < 9


def test_late_trials_that_are_merely_good_do_not_all_go_on():
    trials, _ = play([*range(20, 38), 0, 1, 2, 3, 4, 5, 6, 7, 8])
    assert sum(trial.passed > 0 for trial in trials) == 9


def test_a_trial_whose_value_is_not_finite_is_never_promoted():
    trials, _ = play([None, 2.0, None])
    assert [trial.state for trial in trials] == ["stopped", "done", "stopped"]


def test_the_next_best_takes_the_place_of_a_trial_that_fails():
    trials, _ = play([1.0, 2.0, 3.0])
    trials[0].state = "failed"
    assert Scheduler(trials, 3, False).next_to_resume() is trials[1]
