"""An unmodified script for Hugging Face's Trainer: charted, steered, stopped and resumed."""

import asyncio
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
    return python("trainer_lm.py", json.dumps(options), ranks=ranks)


def checkpoints(folder):
    return sorted(path.name for path in (folder / "out-0").glob("checkpoint-*"))


async def test_a_run_that_is_stopped_and_resumed_ends_as_an_unbroken_one_does(tmp_path):
    alone = asyncio.create_task(asyncio.to_thread(result_alone, script(), tmp_path))

    run, step = await stop_when(started_until("step-6", script(), tmp_path))
    assert (step, checkpoints(tmp_path), result(tmp_path)) == (6, ["checkpoint-6"], None)
    status = await finish(run)

    alone = await alone
    assert result(tmp_path) == alone
    assert (status.step, status.total_steps, status.epoch, status.total_epochs) == (16, 16, 4, 4)
    assert status.parameters and status.trained_parameters is None
    assert_curve(run, alone["losses"])
    validation = dict(zip([4, 8, 12, 16], alone["validation"], strict=True))
    assert logged(run, "eval_loss") == pytest.approx(validation)
    assert logged(run, "rows_seen")
    assert not logged(run, "learning_rate") and not logged(run, "eval_runtime")


@pytest.mark.soak
async def test_unsteered_it_ends_as_it_does_alone_and_saves_nothing(tmp_path):
    run = await start(script(), tmp_path)
    await finish(run, resume=False)

    assert result(tmp_path) == result_alone(script(), tmp_path)
    assert not list((tmp_path / "out-0").iterdir())


@pytest.mark.soak
async def test_stops_at_any_moment_leave_the_weights_and_the_users_checkpoints_as_they_were(
    tmp_path,
):
    command = script(
        save_strategy="epoch", save_total_limit=3, load_best_model_at_end=True, max_steps=14
    )

    run, step = await stop_when(started_until("step-8", command, tmp_path))
    assert (step, checkpoints(tmp_path)) == (8, ["checkpoint-4", "checkpoint-8"])
    assert (await stop_when(resumed_until("validation-12", run, tmp_path)))[1] == 13
    assert checkpoints(tmp_path) == [f"checkpoint-{step}" for step in (12, 13, 4, 8)]
    assert (await stop_when(resumed_until("validation-14", run, tmp_path)))[1] == 14
    assert result(tmp_path) is None
    await finish(run)

    assert result(tmp_path) == result_alone(command, tmp_path)
    assert checkpoints(tmp_path) == checkpoints(tmp_path / "alone")
    assert len(list((tmp_path / "out-0").glob("gputui-*"))) == 1


@pytest.mark.soak
async def test_a_stop_saves_all_though_the_script_saves_only_its_model_and_keeps_patience(tmp_path):
    command = script(
        save_strategy="epoch", save_only_model=True, metric_for_best_model="loss", patience=2
    )

    run, _ = await stop_when(started_until("step-10", command, tmp_path))
    status = await finish(run)

    assert result(tmp_path) == result_alone(command, tmp_path)
    assert status.step == 12


@pytest.mark.soak
async def test_a_killed_worker_resumes_from_the_newest_periodic_checkpoint(tmp_path, home):
    command = script(save_strategy="steps", save_steps=3, save_total_limit=1)

    run = await crash_when(started_until("step-12", command, tmp_path), home, step=11)
    async with resumed_until("step-10", run, tmp_path):
        assert (await run.status()).step == 9
    await finish(run, resume=False)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    assert_curve(run, alone["losses"])


@pytest.mark.soak
async def test_only_the_training_that_was_stopped_gets_the_checkpoint(tmp_path):
    command = script(stages=3, num_train_epochs=2)

    run, step = await stop_when(started_until("step-11", command, tmp_path))
    status = await finish(run)

    alone = result_alone(command, tmp_path)
    assert (step, status.step, status.total_steps) == (11, 24, 24)
    assert result(tmp_path) == alone
    assert_curve(run, alone["losses"])


@pytest.mark.soak
async def test_a_checkpoint_that_a_repeated_training_replaces_is_not_resumed_from(tmp_path, home):
    command = script(stages=2, num_train_epochs=2, output_dir="shared", save_strategy="epoch")

    run = await crash_when(started_until("step-14", command, tmp_path), home, step=13)
    await finish(run)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    assert_curve(run, alone["losses"])


@pytest.mark.soak
async def test_the_scale_multiplies_the_schedule_and_stays_out_of_checkpoints(tmp_path):
    halved = result_alone(script(learning_rate=0.005), tmp_path)

    run, _ = await stop_when(started_until("step-6", script(), tmp_path, {"script.lr_scale": 0.5}))
    await finish(run)

    assert result(tmp_path)["weights"] == halved["weights"]
    assert result(tmp_path)["rates"] == [rate * 2 for rate in halved["rates"]]
    assert events(run, Step)[-1].lr == pytest.approx(halved["rates"][-1])


@pytest.mark.soak
async def test_a_loss_that_is_not_finite_is_charted_though_the_trainer_hides_it(tmp_path):
    command = script(learning_rate=1e30, max_grad_norm=0)

    run = await start(command, tmp_path, {"guard.policy": "off"})
    await finish(run, resume=False)

    assert result(tmp_path)["losses"][-1] == 0
    assert events(run, Step)[-1].loss is None


@pytest.mark.soak
async def test_two_ranks_stop_at_one_step_and_end_as_unbroken_ones_do(tmp_path):
    command = script(ranks=2, ddp_backend="gloo", num_train_epochs=6)

    run, step = await stop_when(started_until("step-1", command, tmp_path))
    assert step < 12 and checkpoints(tmp_path) == [f"checkpoint-{step}"]
    await finish(run)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    assert result(tmp_path, rank=1)["weights"] == alone["weights"]
    assert len(events(run, Step)[-1].towers) == 2
    assert_curve(run, alone["losses"])


@pytest.mark.soak
async def test_the_charted_loss_is_free_of_a_gradient_scalers_scale(tmp_path):
    run = await start(script(scaler=True, max_grad_norm=0), tmp_path)
    await finish(run, resume=False)

    assert_curve(run, result(tmp_path)["losses"])


@pytest.mark.gpu
@pytest.mark.parametrize("fp16", [False, True])
async def test_on_a_card_it_resumes_and_charts_the_scripts_own_loss(
    fp16, tmp_path, monkeypatch, users_cards
):
    card = on_a_card(monkeypatch, users_cards)
    command = script(fp16=fp16, full_determinism=True)

    run, _ = await stop_when(started_until("step-6", command, tmp_path, devices=card))
    await run.resume(devices=card)
    status = await finish(run, resume=False)

    alone = result_alone(command, tmp_path)
    assert result(tmp_path) == alone
    if status.step == len(alone["losses"]):  # a step that the scaler skips is not counted
        assert_curve(run, alone["losses"])
    assert min(alone["losses"]) - 1e-3 < events(run, Step)[-1].loss < max(alone["losses"]) + 1e-3
