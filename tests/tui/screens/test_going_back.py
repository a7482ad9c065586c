"""What the dashboard says of rounds and learning rates, as a real run is sent back and on."""

import pytest

from gputui.engine.events import Decision
from support.runs import events
from support.trainers import EPOCH
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

QUICK = {"optimizer.lr": 1e-4, "toy.delay": 0, "gate.patience": 0, "checkpoint.keep": 99}


async def train_on(run, settings):
    await run.resume(settings)
    assert (await run.wait()).state == "done"


@pytest.fixture
async def rejected(toy):
    """A run with two accepted rounds, and a third that was rejected at a rate of 3."""
    run = await toy.start(QUICK | {"train.epochs": 2, "checkpoint.every": 100})
    await run.wait()
    await train_on(run, {"optimizer.lr": 3.0, "train.epochs": 3})
    return run


async def test_each_round_has_one_number_and_later_rows_name_the_best(rejected, dashboard):
    await rejected.accept()
    await rejected.rollback("epoch:1")
    await train_on(rejected, {"optimizer.lr": 3.0, "train.epochs": 4})
    await rejected.rollback("step:100")
    await train_on(rejected, {"train.epochs": 5})
    assert [decision.reason for decision in events(rejected, Decision)[-4:]] == [
        "rolled back on request: the weights of round 1 are best",
        "no gain: rolled back to round 1, rate halved",
        "rolled back on request: the weights of step 100 are best",
        "no gain: rolled back to step 100, rate halved",
    ]
    async with dashboard(rejected, (160, 48)) as viewer:
        await viewer.sees("round 3 accepted anyway", "Ledger")
        rows = (line.strip("│ ") for line in viewer.text("Ledger").splitlines())
        marks = [row[:3].strip() for row in rows if row.startswith(("✓", "✗"))]
        assert marks == ["✓ 0", "✓ 1", "✓ 2", "✗ 3", "✓", "✓", "✗ 4", "✓", "✗ 5"]


@pytest.mark.soak
async def test_the_dialog_says_which_rate_goes_on_and_offers_the_rounds(rejected, dashboard):
    async with dashboard(rejected) as viewer:
        await viewer.sees("✗ 3", "Ledger")
        await viewer.press("up", "up", "up", "enter")
        await viewer.sees("the learning rate stays 1.5. Press l to go on at this", "#frame")
        await viewer.sees("b roll back l with its lr f fork")
        await viewer.press("l")
        await viewer.sees("the learning rate is now 1e-4", "Toast")
    await train_on(rejected, {"train.epochs": 4})
    assert (events(rejected, Decision)[-2].round, events(rejected, Decision)[-2].lr) == (1, 1e-4)


@pytest.mark.soak
async def test_an_edited_limit_brings_an_offer_to_refit_the_decay(toy, dashboard, monkeypatch):
    decay = {"schedule.name": "cosine", "schedule.length": EPOCH, "train.steps": EPOCH}
    run = await toy.start(QUICK | decay)
    await run.wait()
    monkeypatch.setenv("VISUAL", f"sed -i 's/^steps = {EPOCH}/steps = 600/'")

    async def is_fitted():
        return (await run.config()).schedule.fit

    async with dashboard(run) as viewer:
        await viewer.sees("✓ 1", "Ledger")
        await viewer.press("d")
        await viewer.sees("nothing to refit", "Toast")
        await viewer.press("e")
        await viewer.sees("Edits to config.toml")
        await viewer.press("r")
        await viewer.sees("refit the decay to step 600", "#frame")
        await viewer.press("n")
        assert not await is_fitted()
        await viewer.press("d")
        await viewer.sees("Refit the decay?")
        await viewer.press("y")
        await until(is_fitted)
