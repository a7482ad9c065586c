"""The rule for spikes, on made-up series."""

import math
import random

import pytest

from gputui.engine.training.spikes import SpikeDetector, StepFigures


def series(changes=None, *, steps=200, noise=0.03, level=2.0):
    """A loss that falls from 4 to `level`. `changes` gives a step's other figures."""
    gauss = random.Random(0).gauss
    for step in range(1, steps + 1):
        loss = level + (4 - level) * math.exp(-step / 15) + gauss(0, noise)
        usual = StepFigures(step, loss, 1e-3, 1 + gauss(0, 0.1), 0.02 + gauss(0, 0.002))
        yield usual._replace(**(changes(step) or {} if changes else {}))


def spikes(steps):
    detector = SpikeDetector({})
    return [spike for figures in steps if (spike := detector.observe(figures))]


def damage(steps):
    return [spike for spike in spikes(steps) if spike.is_damage]


def accident(at, figures, loss_after=6.0):
    return lambda step: figures if step == at else step > at and {"loss": loss_after}


def test_a_noisy_falling_loss_has_no_spike():
    assert spikes(series(steps=3000)) == []


@pytest.mark.parametrize("at", [15, 100])
@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        ({"lr": 0.3, "update_size": None}, "the learning rate rose to 300 times"),
        ({"update_size": 3.0, "loss": 6.0}, "the weights moved"),
        ({"grad_norm": 300.0, "loss": 600.0}, "times as large as earlier ones"),
        ({"update_size": 0.2}, "an update"),
        ({"grad_norm": 20.0}, "as large as any recent one"),
    ],
)
def test_a_high_loss_after_an_abnormal_update_is_damage(at, figures, cause):
    (spike,) = spikes(series(accident(at, figures)))
    assert (spike.step, spike.is_damage) == (at, True) and cause in spike.cause


def test_an_abnormal_update_that_does_no_harm_is_let_be():
    assert spikes(series(lambda step: step == 100 and {"lr": 0.3, "update_size": 6.0})) == []


def test_damage_is_seen_through_noise_that_hides_it_in_any_one_step():
    steps = series(lambda step: step == 100 and {"lr": 0.3}, noise=0.5)
    (spike,) = damage(s._replace(loss=s.loss + 1.5 * (s.step > 100)) for s in steps)
    assert spike.step == 100


def test_new_data_is_one_warning_and_later_damage_is_judged_from_its_level():
    def changes(step):
        if step >= 160:
            return accident(160, {"lr": 0.3, "loss": 3.5})(step)
        return step >= 100 and {"loss": 3.5, "grad_norm": 12.0, "update_size": 0.15}

    jump, later = spikes(series(changes))
    assert (jump.step, jump.is_damage, later.step, later.is_damage) == (100, False, 160, True)
    assert "from 3.5 to 6" in later.symptom


def test_a_restart_to_the_earlier_peak_is_no_damage_even_after_a_resume():
    def changes(step):
        if 50 <= step < 150:
            return {"lr": 1e-6, "update_size": 2e-5}
        return step > 150 and {"loss": 3.0}

    steps, peaks = list(series(changes)), {}
    assert [spike.is_damage for spike in spikes(steps)] == [False]
    before, after = SpikeDetector(peaks), SpikeDetector(peaks)
    found = [(before if s.step < 100 else after).observe(s) for s in steps]
    assert [spike.is_damage for spike in found if spike] == [False]


def test_a_hard_batch_is_never_damage_and_only_a_huge_one_is_worth_a_warning():
    hard = {60: {"loss": 3.0, "grad_norm": 15.0, "update_size": 0.2}, 150: {"loss": 40.0}}
    (spike,) = spikes(series(hard.get))
    assert (spike.step, spike.is_damage) == (150, False)


def test_a_loss_near_zero_may_grow_a_hundredfold():
    changes = accident(250, {"update_size": 0.2}, loss_after=0.01)
    assert spikes(series(changes, steps=300, level=1e-4, noise=1e-6)) == []


def test_a_loss_that_runs_away_is_damage_with_no_other_figure():
    steps = series(lambda step: step > 100 and {"loss": 2 * 1.3 ** (step - 100)}, steps=125)
    (spike,) = damage(StepFigures(s.step, s.loss) for s in steps)
    assert (spike.step, spike.cause) == (101, "and kept climbing")


def test_a_loss_that_never_fell_may_climb():
    climbing = (StepFigures(step, 0.01 * 1.3 ** max(step - 50, 0)) for step in range(1, 90))
    assert damage(climbing) == []


@pytest.mark.parametrize(("later_update", "found"), [(0.002, 1), (0.02, 0)])
def test_a_huge_gradient_is_damage_if_it_stalls_the_optimiser(later_update, found):
    def changes(step):
        return {"grad_norm": 300.0} if step == 100 else step > 105 and {"update_size": later_update}

    assert len(damage(series(changes))) == found


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (lambda step: step == 5 and {"update_size": math.nan}, [(5, True)]),
        (lambda step: step >= 5 and {"loss": math.nan, "update_size": None}, [(5, True)]),
        (lambda step: step == 5 and {"loss": math.inf}, [(5, False)]),
        (lambda step: step % 20 == 0 and {"grad_norm": math.inf, "update_size": 0.0}, []),
        (accident(50, {"lr": 0.3}, loss_after=math.nan), [(50, True)]),
    ],
    ids=["weights", "lasting-loss", "skipped-batch", "overflow", "after-a-cause"],
)
def test_non_finite_values_are_damage_once_they_reach_the_weights(changes, expected):
    assert [(spike.step, spike.is_damage) for spike in spikes(series(changes))] == expected
