"""An unmodified Lightning script: charted, steered, stopped and resumed."""

import json

import pytest

from gputui.engine.events import Step
from support.runs import events
from support.scripts import needs_frameworks, python, start
from support.training_scripts import (
    assert_curve,
    crash_when,
    finish,
    logged,
    on_a_card,
    result,
    result_alone,
    resumed_until,
    started_until,
    stop_when,
)

pytestmark = [needs_frameworks, pytest.mark.usefixtures("home")]


def script(ranks=1, **options):
    return python("lightning_classifier.py", json.dumps(options), ranks=ranks)


def checkpoints(run):
    return list((run.folder / "script-checkpoints").glob("*/*.ckpt"))


@pytest.mark.soak
@pytest.mark.parametrize(
    ("options", "validation"),
    [
        ({}, 4),
        (
            {
                "package": "pytorch_lightning",
                "max_steps": 15,
                "workers": 1,
                "val_check_interval": 4,
            },
            6,
        ),
    ],
    ids=["by epochs", "by steps"],
)
async def test_stopped_within_an_epoch_between_epochs_and_at_the_end_it_ends_as_if_unbroken(
    options, validation, tmp_path
):
    command, last = script(**options), options.get("max_steps", 16)

    run, step = await stop_when(started_until("step-2", command, tmp_path))
    assert step == 2
    stops = {f"validation-{validation}": validation + 1, "step-8": 8, f"step-{last}": last}
    for moment, expected in stops.items():
        assert (await stop_when(resumed_until(moment, run, tmp_path)))[1] == expected
        assert result(tmp_path) is None and len(checkpoints(run)) == 1
    status = await finish(run)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    assert status.step == last
    assert_curve(run, alone["losses"])
    assert list(logged(run, "val_loss").values()) == pytest.approx(alone["validation"])


@pytest.mark.soak
async def test_unsteered_it_ends_as_it_does_alone_and_the_tuners_steps_are_not_counted(tmp_path):
    run = await start(script(tune=True), tmp_path)
    status = await finish(run, resume=False)

    alone = result_alone(script(tune=True), tmp_path)
    assert result(tmp_path) == alone
    assert (status.step, status.total_steps, status.epoch, status.total_epochs) == (16, 16, 4, 4)
    assert_curve(run, alone["losses"])
    assert list(logged(run, "val_loss")) == [4, 8, 12, 16]  # and none from the sanity check
    assert logged(run, "train_accuracy") and not logged(run, "train_loss")


@pytest.mark.soak
async def test_the_checkpoint_goes_to_the_fit_after_the_tuner_in_place_of_its_own(tmp_path):
    command = script(tune=True, ckpt_path="last", checkpoints={"save_last": True})

    run, step = await stop_when(started_until("step-6", command, tmp_path))
    async with resumed_until("step-7", run, tmp_path):
        assert (await run.status()).step == step == 6
    await finish(run, resume=False)

    assert result(tmp_path) == result_alone(command, tmp_path)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("saving", "step"), [({"every_n_train_steps": 3}, 9), ({"every_n_epochs": 1}, 8)], ids=str
)
async def test_a_killed_worker_resumes_from_the_newest_periodic_checkpoint(
    saving, step, tmp_path, home
):
    command = script(checkpoints=saving, plateau=False)

    run = await crash_when(started_until("step-12", command, tmp_path), home, step=11)
    async with resumed_until(f"step-{step + 1}", run, tmp_path):
        assert (await run.status()).step == step
    await finish(run, resume=False)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    assert_curve(run, alone["losses"])


@pytest.mark.soak
async def test_the_scale_multiplies_the_schedule_and_stays_out_of_checkpoints(tmp_path):
    halved = result_alone(script(lr=0.025), tmp_path)

    run, _ = await stop_when(started_until("step-6", script(), tmp_path, {"script.lr_scale": 0.5}))
    await finish(run)

    assert result(tmp_path)["weights"] == halved["weights"]
    assert result(tmp_path)["rates"] == [rate * 2 for rate in halved["rates"]]
    assert events(run, Step)[-1].lr == pytest.approx(halved["rates"][-1])


@pytest.mark.soak
@pytest.mark.parametrize(
    ("strategy", "ranks"),
    [("ddp", 1), ("ddp", 2), ("ddp_spawn", 1)],
    ids=["own", "torchrun", "spawn"],
)
async def test_two_ranks_stop_at_one_step_and_end_as_unbroken_ones_do(strategy, ranks, tmp_path):
    command = script(ranks, strategy=strategy, devices=2, accelerator="cpu", max_epochs=6)

    run, step = await stop_when(started_until("step-1", command, tmp_path))
    assert step < 12 and result(tmp_path) is None
    await finish(run)

    assert result(tmp_path) == result_alone(command, tmp_path)
    last = events(run, Step)[-1]
    assert (last.step, len(last.towers)) == (12, 2)


@pytest.mark.soak
async def test_the_charted_loss_is_free_of_a_gradient_scalers_scale(tmp_path):
    run = await start(script(scaler=True), tmp_path)
    await finish(run, resume=False)

    assert_curve(run, result(tmp_path)["losses"])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
async def test_on_a_card_it_resumes_and_charts_the_scripts_own_loss(
    precision, tmp_path, monkeypatch, users_cards
):
    card = on_a_card(monkeypatch, users_cards)
    command = script(accelerator="gpu", precision=precision, deterministic=True)

    run, _ = await stop_when(started_until("step-6", command, tmp_path, devices=card))
    await run.resume(devices=card)
    status = await finish(run, resume=False)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    if status.step == len(alone["losses"]):  # a step that the scaler skips is not counted
        assert_curve(run, alone["losses"])
    assert min(alone["losses"]) - 1e-3 < events(run, Step)[-1].loss < max(alone["losses"]) + 1e-3
