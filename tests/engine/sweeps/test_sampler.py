import math
import statistics

import pytest

from gputui.engine.config.sweep import SweepConfig
from gputui.engine.devices.choice import Request
from gputui.engine.sweeps import space
from gputui.engine.sweeps.driver.sampler import next_settings
from gputui.engine.sweeps.records import SweepPlan, Trial


def sample(count, score, *, maximise=False, **over):
    plan = SweepPlan(
        **{"created": 0, "task": "", "folder": "", "objective": "", "seed": 0},
        values={},
        space={name: space.parse(name, text, None) for name, text in over.items()},
        placeholders=[],
        devices=Request(),
        config=SweepConfig(),
        maximise=maximise,
        rungs=[1 / 3],
    )
    trials = []
    for _ in range(count):
        settings = next_settings(plan, trials, count)
        value = score(settings)
        trials.append(
            Trial(name="", settings=settings, state="stopped", value=value, rung_values=[value])
        )
    return [trial.settings for trial in trials]


@pytest.mark.parametrize("sign", [1, -1])
def test_later_trials_gather_where_the_pruned_ones_did_best(sign):
    def distance(settings):
        return abs(math.log10(settings["lr"]) + 3)

    drawn = sample(22, lambda s: sign * distance(s), maximise=sign < 0, lr="1e-8..1:log")
    distances = [distance(settings) for settings in drawn]
    assert statistics.median(distances[12:]) < 0.6 * statistics.median(distances[:10])


def test_no_combination_is_tried_twice():
    drawn = sample(14, lambda settings: settings["n"], n="1..5", word="a,b,c")
    assert len({(settings["n"], settings["word"]) for settings in drawn}) == 14
