"""`train.minutes`, with the real loop and a clock that only the toy's work moves."""

import numpy as np
import pytest

from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.errors import InputError
from gputui.engine.events import Notice, Step
from gputui.engine.meter import Meter
from gputui.engine.training import sizing
from gputui.engine.training.config import TrainingConfig
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.loop import TrainingJob
from support.jobs import JobDriver
from support.specs import identical
from support.toy_task import TASK, ToyBatches, ToyMode

BUDGET = {
    "train.minutes": 2.0,
    "valid.epochs": 0,
    "schedule.name": "linear",
    "schedule.floor": 0.0,
    "optimizer.lr": 1e-3,
    "gate.policy": "off",
    "gate.patience": 0,
}


class TimedMode(ToyMode):
    """Keeps the clock. Its first step and its first validation also pay for compiling."""

    def __init__(self, start=10.0, step=0.5, validation=1.0, compiling=3.0):
        super().__init__(features=3, towers=1, all_arrays=False)
        self.now, self._costs = start, {"step": step, "validation": validation}
        self._compiling = dict.fromkeys(self._costs, compiling)

    def _spend(self, kind):
        self.now += self._costs[kind] + self._compiling.pop(kind, 0)

    def train(self, request):
        self._spend("step")
        return super().train(request)

    def score(self, batches):
        self._spend("validation")
        return super().score(batches)


@pytest.fixture
def start(toy, tmp_path):
    np.save(tmp_path / "table.npy", np.random.default_rng(0).normal(size=(800, 4)))

    def start(values=BUDGET, after=None, **costs):
        spec = TASK.prepare(keys.check(values | {"data.table": tmp_path / "table.npy"}), [], None)
        mode = TimedMode(**costs)
        parts = ToyBatches(spec, tmp_path), mode, Meter(cpus(1)), Hooks(spec, model=mode)
        driver = JobDriver(TrainingJob(spec, *parts, clock=lambda: mode.now), spec, after)
        driver.mode = mode
        return driver

    return start


def until_planned(run):
    while run.job.progress.total_steps is None:
        run.advance(1)
    return run


def notices(run):
    return [notice.text for notice in run.of(Notice) if "train.minutes" in notice.text]


@pytest.mark.parametrize(
    ("values", "costs"),
    [
        ({}, {}),
        ({}, {"start": 60.0, "step": 0.2}),
        ({}, {"validation": 20.0}),
        ({"valid.every": 10}, {"validation": 3.0}),
        ({"valid.epochs": 1}, {}),
        ({"valid.every": 40}, {"compiling": 8.0}),
        ({"valid.rounds": 6}, {}),
    ],
)
def test_a_run_ends_near_its_budget_whatever_takes_the_time(start, values, costs):
    run = start(BUDGET | values, **costs).finish()
    assert 112 <= run.mode.now <= 121
    steps = run.job.progress.step
    assert run.job.finished == f"reached step {steps}, the end of train.minutes=2"
    (notice,) = notices(run)
    assert notice.startswith(f"train.minutes=2 comes to {steps} steps")


def test_the_rate_holds_until_the_plan_and_then_falls_evenly_to_the_end(start):
    run = until_planned(start())
    planned_at = run.job.progress.step
    rates = [step.lr for step in run.finish().of(Step)]
    assert set(rates[:planned_at]) == {1e-3}
    assert rates[planned_at:] == pytest.approx(
        np.linspace(1e-3, 0, len(rates) - planned_at, endpoint=False)
    )


def test_rounds_are_even_and_fewer_where_validation_is_dear(start):
    cheap, dear = ([d.step for d in start(validation=s).finish().decisions] for s in (0.1, 5.0))
    assert (len(cheap), len(dear)) == (7, 4)
    assert len(set(np.diff(cheap[1:]))) == 1


def test_a_warm_up_that_would_fill_the_run_is_cut_and_said_to_be(start):
    run = start(BUDGET | {"schedule.warmup": 1000}).finish()
    assert max(step.lr for step in run.of(Step)) == pytest.approx(1e-3)
    assert f"the warm-up is cut to {run.job.progress.step // 5} steps" in notices(run)[0]


def test_the_plan_is_saved_before_the_next_step_and_a_slower_worker_keeps_to_it(start):
    first = until_planned(start())
    request, saved = first.saves[-1]
    assert request.wait and saved.state["budget"]["steps"] == first.job.progress.total_steps
    resumed = start(after=first, step=7.0).finish()
    assert identical(resumed.arrays, first.finish().arrays)
    assert not notices(resumed)


def test_a_worker_that_takes_over_before_the_plan_counts_the_time_of_the_first(start):
    first = start().advance(5)
    assert (first.job.progress.total_steps, first.job.progress.budget_used) == (None, 19.5)
    assert 112 <= 19.5 + start(after=first).finish().mode.now <= 121


def test_a_pause_is_not_counted(start):
    paused = start().advance(5)
    paused.consume(paused.job.pause())
    paused.mode.now += 1000
    paused.consume(paused.job.idle())
    paused.job.resume()
    assert identical(paused.finish().arrays, start().finish().arrays)


@pytest.mark.parametrize("limit", [{}, {"train.minutes": None, "train.steps": 40}])
def test_a_budget_set_on_a_finished_run_is_its_time_in_all(start, limit):
    values = {key: value for key, value in (BUDGET | limit).items() if value is not None}
    run = start(values).finish().change({"train.minutes": 3})
    assert run.spec.config.train.steps is None
    assert 172 <= run.finish().mode.now <= 181
    assert run.of(Step)[-1].lr < 1e-5


def test_a_budget_that_is_used_already_ends_the_run_with_its_steps_judged(start):
    run = start().advance(3).change({"train.minutes": 0.1})
    assert run.job.finished and run.decisions[-1].step == 3
    assert "are used already" in notices(run)[0]


def test_a_budget_that_start_up_uses_still_gives_a_trained_checkpoint(start):
    run = start(start=500.0).finish()
    assert run.decisions[-1].step == 2 and "are used already" in notices(run)[0]


def test_another_limit_replaces_the_budget(start):
    run = until_planned(start()).change({"train.steps": 50}).finish()
    assert (run.job.finished, run.job.progress.budget) == ("reached step 50", None)


@pytest.mark.parametrize(("given", "follows"), [({}, True), ({"valid.every": 7}, False)])
def test_sizing_adds_no_other_limit_and_leaves_the_rounds_to_the_plan(given, follows):
    values = {"train.minutes": 5.0} | given
    sizing.set_limit_and_rounds(
        values, 100, epochs=3, max_steps=10**6, round_steps=50, scored_batches=1, warmup=10
    )
    config = keys.build(TrainingConfig, values)
    assert (config.train.steps, config.train.epochs) == (None, None)
    assert config.valid.follows_budget == follows


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train.minutes": 1, "train.steps": 5}, "set train.steps or train.minutes, not both"),
        ({"train.minutes": 0}, "train.minutes must be a number from 0.01"),
        ({"train.minutes": 1, "schedule.length": 9}, "schedule.length would have no effect"),
        ({"valid.epochs": 0}, "unless train.minutes is set"),
    ],
)
def test_settings_that_contradict_a_budget_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        keys.build(TrainingConfig, keys.merge(keys.check(values))).check_given(values)
