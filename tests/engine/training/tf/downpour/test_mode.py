import math
import threading

import numpy as np
import pytest
import tensorflow as tf

from gputui.engine.errors import GputuiError
from gputui.engine.events import Notice, Step
from gputui.engine.jobs import Snapshot
from support.marks import slow
from support.specs import difference, identical, part

DOWNPOUR = {"train.mode": "downpour"}
SGD = {"optimizer.name": "sgd", "optimizer.lr": 0.5, "optimizer.clip_norm": 0.2, "train.steps": 5}


@pytest.fixture
def make_job(make_job):
    """Tracing takes most of these tests' time, and is in proportion to the window."""
    short = {"train.seq_length": 2, "train.batch_size": 32}
    return lambda settings, **options: make_job(short | settings, **options)


def intercepting(act):
    """Calls `act(learner)` before each item, in the learner's own thread."""

    def prepare(job):
        backend = job._mode._backend
        run = backend.run

        def intercepted(learner, function, inputs):
            act(learner)
            return run(learner, function, inputs)

        backend.run = intercepted

    return prepare


def run_on(driver, steps=None):
    """Unlike `advance`, this does not drain after each step."""
    while not driver.job.finished and driver.job.progress.step != steps:
        driver.consume(driver.job.advance())
    return driver


def last_towers(driver):
    driver.consume(driver.job.drain())
    return driver.of(Step)[-1].towers


@pytest.mark.parametrize(
    "variant",
    [
        {"model.dropout": 0.3, "optimizer.name": "adamw", "optimizer.lr": 0.01},
        *slow({"model.name": "transformer", "train.accumulate": 2, "train.compile": True}),
    ],
)
def test_one_learner_equals_one_mirrored_tower(make_job, variant):
    mirrored = make_job(SGD | variant)
    start = part(mirrored.arrays, "weights/")
    learner = run_on(make_job(SGD | variant | DOWNPOUR))
    assert difference(start, part(learner.arrays, "weights/")) > 1e-2
    assert difference(mirrored.finish().arrays, learner.arrays) < 1e-6


def test_rows_carry_their_state_whichever_learner_takes_them(make_job):
    still = {"optimizer.lr": 0.0, "train.steps": 12, "gate.policy": "off"}
    mirrored, learners = make_job(still).finish(), run_on(make_job(still | DOWNPOUR, towers=3))
    assert learners.decisions[-1].train_loss == pytest.approx(mirrored.decisions[-1].train_loss)
    assert difference(part(mirrored.arrays, "carried/"), part(learners.arrays, "carried/")) < 1e-6
    assert learners.arrays["optimizer/iteration"] == 3 * 12


def test_four_learners_learn_and_are_drained_for_every_round_and_checkpoint(make_job):
    settings = {"train.epochs": 1, "valid.every": 30, "checkpoint.every": 7, "optimizer.lr": 0.02}
    job = run_on(make_job(DOWNPOUR | settings | {"downpour.max_staleness": 2}, towers=4))
    assert job.decisions[-1].best_loss < job.decisions[0].valid_loss / 2
    assert len(job.saves) > 12
    for _, saved in job.saves:
        assert saved.arrays["optimizer/iteration"] == 4 * saved.state["step"]
    towers = last_towers(job)
    assert sum(tower.updates for tower in towers) == 4 * job.job.progress.step
    assert min(tower.updates for tower in towers) > 0
    assert max(step.worst_staleness for step in job.of(Step)) == 2


def test_a_drain_finishes_what_was_begun_and_a_resume_goes_on_from_there(make_job):
    settings = DOWNPOUR | {"train.steps": 40}
    first = make_job(settings, towers=2)
    run_on(first, steps=3)
    assert first.job._mode.has_in_flight and first.job.finished is None
    first.consume(first.job.drain())
    step = first.job.progress.step
    assert step > 3 and first.arrays["optimizer/iteration"] == 2 * step
    second = run_on(make_job(settings, towers=3, after=first))
    assert second.arrays["optimizer/iteration"] == 2 * step + 3 * (40 - step)
    assert second.snapshot().state["tokens"] == 40 * 64


def test_a_learner_that_fails_or_hangs_is_reported_and_its_work_redone(make_job):
    released, calls = threading.Event(), [0] * 3

    def trouble(learner):
        calls[learner] += 1
        if learner == 1 and calls[1] == 3:
            raise RuntimeError("fell off the bus")
        if learner == 2 and calls[2] == 3:
            released.wait()

    job = make_job(DOWNPOUR | {"train.steps": 20}, towers=3, prepare=intercepting(trouble))
    learners = job.job._mode._learners
    submit = learners.submit

    def impatient(learner, function, inputs, timeout):
        """Only the item that hangs is short of time, however slow this machine is."""
        submit(learner, function, inputs, 0.01 if learner == 2 and calls[2] == 2 else timeout)

    learners.submit = impatient
    run_on(job, steps=15)
    released.set()  # its result comes too late to count
    run_on(job)
    assert job.arrays["optimizer/iteration"] == 3 * 20
    assert [(t.trouble, t.updates) for t in last_towers(job)][1:] == [
        ("failed", 2),
        ("timed out", 2),
    ]
    failed, hung = sorted(notice.text for notice in job.of(Notice))
    assert failed.startswith("learner 1 (CPU 1) failed (RuntimeError: fell off the bus): its work")
    assert hung.startswith("learner 2 (CPU 2) gave no update in 120 s: its work goes to the other")


def test_the_last_learners_error_fails_the_run(make_job):
    def trouble(learner):
        raise MemoryError

    job = make_job(DOWNPOUR, towers=2, prepare=intercepting(trouble))
    with pytest.raises(GputuiError, match="out of memory"):
        job.advance(1)


def test_a_non_finite_loss_names_its_learner_and_rolls_back(make_job):
    job = make_job(DOWNPOUR | {"train.steps": 30}, towers=2).advance(1)
    snapshot = job.snapshot()
    poisoned = snapshot.arrays | {"carried/0": np.full_like(snapshot.arrays["carried/0"], math.nan)}
    job.job.restore(Snapshot(poisoned, snapshot.state), job.best)
    job.consume(job.job.advance())
    assert "non-finite loss on learner" in job.decisions[-1].reason
    assert identical(part(job.arrays, "weights/"), part(job.best.arrays, "weights/"))
    assert run_on(job).decisions[-1].accepted


def test_staleness_damps_the_learning_rate(make_job):
    both, learning_rates = threading.Barrier(2), []
    settings = DOWNPOUR | {"train.steps": 1, "optimizer.lr": 0.1, "downpour.damping": 1.0}
    job = make_job(settings, towers=2, prepare=intercepting(lambda _: both.wait()))
    job.job._mode._master.apply = lambda _, learning_rate, **rest: learning_rates.append(
        learning_rate
    )
    run_on(job)
    assert learning_rates == [0.1, 0.05]


def test_learners_read_weights_that_momentum_has_moved_on(make_job):
    mode = make_job(DOWNPOUR | SGD, towers=3).job._mode
    master, trained = mode._master, mode._objective.model.trainable_weights
    before = trained[0].numpy()
    master.begin()
    master.apply(
        tf.ones(sum(weight.numpy().size for weight in trained)),
        gradient_factor=1.0,
        learning_rate=0.1,
        step=0,
        in_flight=2,
    )
    np.testing.assert_allclose(trained[0].numpy(), before - 0.1, atol=1e-6)
    predicted = before - 0.1 * (1 + 0.9 + 0.81)
    np.testing.assert_allclose(master.learner_weights[0].numpy(), predicted, atol=1e-6)


def test_the_average_of_the_weights_is_what_is_judged_and_saved(make_job):
    settings = DOWNPOUR | SGD | {"train.steps": 6, "gate.policy": "off", "checkpoint.every": 1}
    plain = make_job(settings)
    path = [part(plain.advance(1).arrays, "weights/") for _ in range(6)]
    mean = {name: np.mean([weights[name] for weights in path[2:]], axis=0) for name in path[0]}

    averaging = settings | {"downpour.average_from": 3}
    averaged = run_on(make_job(averaging, after=make_job(averaging).advance(4)))
    assert difference(part(averaged.arrays, "weights/"), mean) < 1e-6
    learning = {n.replace("unaveraged/", "weights/"): a for n, a in averaged.arrays.items()}
    assert difference(part(learning, "weights/"), path[-1]) < 1e-6
    assert averaged.decisions[-1].valid_loss > plain.decisions[-1].valid_loss + 1e-3

    # With averaging off, it goes on from the weights that have the best loss on record.
    unaveraged = make_job(settings, after=averaged)
    assert identical(part(unaveraged.arrays, "weights/"), part(averaged.arrays, "weights/"))
    unaveraged.change({"valid.batches": 1000})  # all of them still, but the best is scored again
    (rescored,) = unaveraged.decisions
    assert rescored.best_loss == pytest.approx(averaged.decisions[-1].best_loss)


def test_a_change_of_mode_keeps_the_gates_patience(make_job):
    settings = SGD | {"optimizer.lr": 0.0, "valid.every": 1, "gate.patience": 9}
    mirrored = make_job(settings).advance(2)
    moved = make_job(settings | DOWNPOUR, after=mirrored)
    assert moved.decisions == []
    assert moved.snapshot().state["gate"] == mirrored.snapshot().state["gate"]
