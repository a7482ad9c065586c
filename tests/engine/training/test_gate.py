import math

import pytest

from gputui.engine import tasks
from gputui.engine.config import keys
from gputui.engine.errors import InputError
from gputui.engine.tasks.lm.config import LMConfig
from gputui.engine.training.config import GateConfig
from gputui.engine.training.gate import Gate
from gputui.engine.training.gate_metric import Ranking, higher_is_better
from gputui.engine.training.schedules import learning_rate


def judged(config, first, *losses):
    gate = Gate(best_loss=first)
    return gate, [gate.judge(config, loss).accepted for loss in losses]


def test_halving_accepts_a_gain_and_rejects_a_tie():
    gate, accepted = judged(GateConfig(), 2.0, 1.5, 1.5, 1.4)
    assert (accepted, gate.lr_factor, gate.best_loss) == ([True, False, True], 0.5, 1.4)


def test_off_keeps_every_round_and_still_tracks_the_best():
    gate, accepted = judged(GateConfig(policy="off"), 2.0, 1.5, 1.9)
    assert (accepted, gate.lr_factor, gate.best_loss, gate.best_round) == ([True, True], 1, 1.5, 1)


def test_patience_counts_rounds_in_a_row():
    config = GateConfig(patience=2)
    gate, _ = judged(config, 2.0, 2.1, 1.9, 2.0)
    assert gate.stop_reason(config) is None
    gate.judge(config, 2.0)
    assert "no gain in 2 rounds" in gate.stop_reason(config)
    assert gate.stop_reason(GateConfig(patience=2, min_rounds=5)) is None
    assert gate.stop_reason(GateConfig(patience=0)) is None
    assert gate.stop_reason(GateConfig(patience=0, max_rounds=4)) == "reached round 4"


def test_a_short_round_is_judged_but_changes_neither_learning_rate_nor_patience():
    gate = Gate(best_loss=2.0)
    assert not gate.judge(GateConfig(), 2.5, short=True).accepted
    assert (gate.lr_factor, gate.bad_rounds) == (1, 0)


def test_newbob_halves_every_round_once_gains_are_small_and_stops_once_they_are_tiny():
    config, gate, seen = GateConfig(policy="newbob"), Gate(best_loss=2.0), []
    for loss in (1.0, 0.9995, 0.9, 0.8999):  # gains of 50%, 0.05%, 10% and 0.01%
        assert gate.judge(config, loss).accepted
        seen.append((gate.lr_factor, bool(gate.stop_reason(config))))
    assert seen == [(1, False), (0.5, False), (0.25, False), (0.125, True)]


def test_recoveries_are_bounded_until_the_next_gain():
    config, gate = GateConfig(recoveries=2), Gate(best_loss=2.0)
    assert [gate.recover(config) for _ in range(3)] == [True, True, False]
    gate.judge(config, 1.0)
    assert gate.recover(config)


@pytest.mark.parametrize(
    ("name", "at_quarter", "at_end"),
    [("constant", 1, 1), ("linear", 0.75, 0), ("cosine", (1 + math.sqrt(0.5)) / 2, 0)],
)
def test_a_schedule_warms_up_to_the_peak_and_then_follows_its_formula(name, at_quarter, at_end):
    schedule = {"schedule.name": name, "schedule.warmup": 4, "schedule.length": 104}
    config = keys.build(LMConfig, schedule | {"optimizer.lr": 2.0, "schedule.floor": 0.0})
    shares = [learning_rate(config, step, 0, 1.0, 0) / 2 for step in (0, 1, 3, 4, 29, 104, 999)]
    assert shares == pytest.approx([0.25, 0.5, 1, 1, at_quarter, at_end, at_end])


def test_a_schedule_holds_its_peak_before_it_falls():
    schedule = {"schedule.warmup": 2, "schedule.hold": 0.6, "schedule.length": 100}
    config = keys.build(LMConfig, schedule | {"optimizer.lr": 1.0, "schedule.floor": 0.0})
    shares = [learning_rate(config, step, 0, 1.0, 0) for step in (0, 2, 60, 70, 100)]
    assert shares == pytest.approx([0.5, 1, 1, 0.75, 0])


def test_the_learning_rate_is_scaled_by_the_gate_down_to_its_minimum():
    config = keys.build(
        LMConfig, {"schedule.name": "constant", "optimizer.lr": 1.0, "optimizer.min_lr": 0.2}
    )
    assert [learning_rate(config, 0, 0, factor, 0) for factor in (0.5, 0.125)] == [0.5, 0.2]


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"name": "step"}, lambda step, epoch: 0.9**epoch),
        (
            {"name": "step", "unit": "update", "start": 5, "every": 3, "gamma": 0.5, "floor": 0.01},
            lambda step, epoch: max(0.5 ** (max(step - 5, 0) // 3), 0.01),
        ),
        (
            {"name": "exponential", "start": 1, "half_life": 2},
            lambda step, epoch: 0.5 ** (max(epoch - 1, 0) / 2),
        ),
        (
            {"name": "exponential", "unit": "update", "every": 4, "half_life": 8, "base": 0.1},
            lambda step, epoch: 0.1 ** ((step - step % 4) / 8),
        ),
        (
            {"name": "noam", "warmup": 9},
            lambda step, epoch: 3 * min((step + 1) ** -0.5, (step + 1) * 9**-1.5),
        ),
        (
            {"name": "noam", "warmup": 4, "unit": "epoch"},
            lambda step, epoch: 2 * min((epoch + 1) ** -0.5, (epoch + 1) * 4**-1.5),
        ),
    ],
)
def test_a_schedule_by_epoch_or_update_equals_its_formula(settings, formula):
    values = {f"schedule.{name}": value for name, value in ({"floor": 0.0} | settings).items()}
    config = keys.build(LMConfig, values | {"optimizer.lr": 2.0})
    for step in range(60):
        assert learning_rate(config, step, step // 7, 1.0, 0) == pytest.approx(
            2 * formula(step, step // 7)
        )


@pytest.mark.parametrize(("metric", "better", "worse"), [("bleu", 30, 10), ("ter", 10, 30)])
def test_a_metric_is_judged_in_its_own_direction_and_the_loss_settles_ties(metric, better, worse):
    config, gate = GateConfig(metric=metric), Gate(best_loss=2.0, best_scores={metric: 20})
    rounds = [(1.0, worse), (2.5, better), (2.5, better), (2.4, better)]
    ranking = Ranking(higher_is_better(config, {metric: None}))
    accepted = [gate.judge(config, loss, {metric: x}, ranking).accepted for loss, x in rounds]
    assert (accepted, gate.best_loss) == ([False, True, False, True], 2.4)
    assert gate.bad_rounds == 2


@pytest.mark.parametrize(("metric", "untrained", "first"), [("bleu", 0.2, 0.0), ("ter", 99, 130)])
def test_an_untrained_models_lucky_score_does_not_undo_the_first_round(metric, untrained, first):
    gate = Gate(best_loss=6.0, best_scores={metric: untrained})
    ranking = Ranking(metric == "bleu", dict(tasks.traits_of("translation").chance_scores)[metric])
    scores = {metric: first, "odd": math.nan}
    assert gate.judge(GateConfig(metric=metric), 3.0, scores, ranking).accepted
    assert (gate.best_scores, gate.bad_rounds) == ({metric: first}, 0)


def test_a_direction_comes_from_the_user_then_the_metric_and_then_its_name():
    metrics = {"my_error": True, "mae": None, "odd": None}
    asked = ["my_error", "min:my_error", "mae", "max:odd"]
    found = [higher_is_better(GateConfig(metric=text), metrics) for text in asked]
    assert found == [True, False, False, True]
    with pytest.raises(InputError, match="max:odd if higher is better"):
        higher_is_better(GateConfig(metric="odd"), metrics)
    with pytest.raises(InputError, match="use loss or my_error or mae or odd"):
        higher_is_better(GateConfig(metric="max:auc"), metrics)


def test_a_score_that_is_not_a_number_is_the_worst():
    config, gate = GateConfig(metric="max:r2"), Gate(best_loss=2.0)
    scores = [-5.0, math.nan, -4.0]
    accepted = [gate.judge(config, 1.0, {"r2": x}, Ranking(True)).accepted for x in scores]
    assert accepted == [True, False, True]
