"""An unmodified Keras script: its figures, its steering, its guard and its resume."""

import importlib.util
import json
import sys

import numpy as np
import pytest

from gputui.engine.errors import InputError
from gputui.engine.events import Decision, Logged, Notice, Step
from support.runs import events, reaches
from support.scripts import FRAMEWORKS_PYTHON, SCRIPTS, needs_frameworks, output, run_alone, start
from support.waiting_scripts import release, stop_before, waits_before

pytestmark = pytest.mark.usefixtures("home")


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


TORCH = pytest.param("torch", marks=[needs_frameworks, pytest.mark.soak])
JAX = pytest.param("jax", marks=[needs("jax"), pytest.mark.soak])
each_backend = pytest.mark.parametrize("backend", ["tensorflow", TORCH, JAX], indirect=True)


@pytest.fixture
def backend(request, monkeypatch):
    name = getattr(request, "param", "tensorflow")
    monkeypatch.setenv("KERAS_BACKEND", name)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return name


@pytest.fixture
def fit(backend):
    python = FRAMEWORKS_PYTHON if backend == "torch" else sys.executable
    jit = ["--jit"] if backend == "jax" else []
    return lambda flags: [python, str(SCRIPTS / "keras_fit.py"), *flags.split(), *jit]


def result(folder):
    return json.loads((folder / "result.json").read_text())


def result_alone(command, folder):
    (folder / "alone").mkdir()
    run_alone(command, folder / "alone")
    return result(folder / "alone")


def notices(run):
    return "\n".join(event.text for event in events(run, Notice))


def validation_losses(run):
    found = (event for event in events(run, Logged) if "val_loss" in event.metrics)
    return {event.step: event.metrics["val_loss"] for event in found}


def assert_losses_are_the_batches_own(run, running_means, batches_per_step=1):
    """Each event has the mean and the worst of its steps, and an epoch has 20 batches."""
    totals = np.reshape(running_means, (-1, 20)) * np.arange(1, 21)
    losses = np.diff(totals, prepend=0).reshape(-1, batches_per_step).mean(axis=1)
    before = 0
    for event in events(run, Step):
        assert event.loss == pytest.approx(losses[before : event.step].mean(), abs=1e-4)
        assert event.worst_loss == pytest.approx(losses[before : event.step].max(), abs=1e-4)
        before = event.step
    assert before == len(losses)


@each_backend
async def test_a_fit_is_charted_and_its_rate_is_scaled_unseen_by_its_scheduler(
    fit, backend, tmp_path
):
    run = await start(fit("--rate epoch --epochs 4 --wait 30 60"), tmp_path)
    await waits_before(run, 30)
    status = await reaches(run, step=25)
    assert (status.framework, status.epoch, status.total_epochs) == ("Keras", 2, 4)
    assert status.parameters and status.trained_parameters is None
    assert status.total_steps == 80 and not any(status.controls.values())
    await run.set({"script.lr_scale": 0.5})
    release(tmp_path, 30)
    await waits_before(run, 60)
    await run.set({"script.lr_scale": 0.0})
    release(tmp_path, 60)
    assert (await run.wait()).state == "done"

    seen, steps = result(tmp_path), events(run, Step)
    assert_losses_are_the_batches_own(run, seen["running_losses"])
    assert seen["rates"] == pytest.approx(np.repeat([0.005, 0.0025, 0.00125, 0.000625], 20))
    for event in steps:
        scale = 1 if event.step <= 31 else 0.5 if event.step <= 61 else 0
        assert event.step in (31, 61) or event.lr == pytest.approx(
            seen["rates"][event.step - 1] * scale
        )
    (history,) = seen["histories"]
    assert sorted(history) == ["accuracy", "learning_rate", "loss", "val_accuracy", "val_loss"]
    assert validation_losses(run) == pytest.approx(
        dict(zip((20, 40, 60, 80), history["val_loss"], strict=True))
    )
    assert 0 < steps[-1].towers[0].busy <= 1
    assert backend == "jax" or steps[-1].metrics["grad_norm"] > 0


@pytest.mark.soak
@each_backend
@pytest.mark.parametrize(
    "flags", ["--rate schedule", "--rate schedule --jit", "--accumulate 4", "--per-execution 3"]
)
async def test_unsteered_it_ends_with_the_same_bits_as_alone(fit, backend, flags, tmp_path):
    if backend == "torch" and "--jit" in flags:
        pytest.skip("torch.compile takes minutes")
    run = await start(fit(flags), tmp_path, {"guard.policy": "rollback"})
    alone = result_alone(fit(flags), tmp_path)
    done = await run.wait()
    assert result(tmp_path) == alone
    assert (done.state, done.step) == ("done", 15 if "accumulate" in flags else 60)
    assert done.step == done.total_steps
    assert "switched" not in notices(run) and "estimates" not in notices(run)
    if "per-execution" in flags:
        assert "one batch in 3" in notices(run)
    else:
        assert_losses_are_the_batches_own(run, alone["running_losses"], 60 // done.step)
    if "schedule" in flags:
        assert events(run, Step)[-1].lr == pytest.approx(alone["rates"][-1])


@pytest.mark.soak
@each_backend
async def test_a_scale_of_zero_holds_the_weights_under_a_schedule(fit, tmp_path):
    source = """
import keras, numpy as np
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.1, 99)), "mse")
before = model.get_weights()[0]
model.fit(np.ones((64, 2)), np.full(64, 9.0), verbose=0)
print("moved", (before != model.get_weights()[0]).any(), float(model.optimizer.learning_rate) > 0)
model.save("model.keras")
"""
    run = await start([fit("")[0], "-c", source], tmp_path, {"script.lr_scale": 0.0})
    assert (await run.wait()).state == "done"
    assert "moved False True" in output(run)


@pytest.mark.soak
@each_backend
async def test_the_guard_undoes_three_steps_at_300_times_the_rate(fit, tmp_path):
    command = fit("--batches 100 --epochs 2 --blow-up 150")
    run = await start(command, tmp_path, {"guard.policy": "rollback"})
    ruined = result_alone(command, tmp_path)["histories"][0]["val_loss"]
    assert (await run.wait()).state == "done"
    (rollback,) = events(run, Decision)
    assert (rollback.metric, rollback.accepted) == ("guard", False)
    first, last = result(tmp_path)["histories"][0]["val_loss"]
    assert last < 1.2 * first and ruined[-1] > 1.5 * first


@pytest.mark.soak
@each_backend
async def test_a_stop_keeps_the_last_epoch_and_a_resume_ends_as_an_unbroken_fit(fit, tmp_path):
    flags = "--rate plateau --epochs 5 --accumulate 3"
    run = await start(fit(f"{flags} --wait 30"), tmp_path)
    alone = result_alone(fit(flags), tmp_path)
    stopped = await stop_before(run, tmp_path, 30)
    assert stopped.state == "stopped"
    await run.resume()
    done = await run.wait()
    assert (done.state, done.step) == ("done", 33)
    assert output(run).count("Epoch 1/5") == 1
    resumed = result(tmp_path)
    assert (resumed["weights"], resumed["histories"]) == (alone["weights"], alone["histories"])


@pytest.mark.soak
async def test_a_stop_in_the_first_epoch_says_that_nothing_is_saved(fit, tmp_path):
    run = await start(fit("--wait 5"), tmp_path)
    await stop_before(run, tmp_path, 5)
    assert "no epoch has finished yet" in notices(run)
    await run.resume()
    assert (await run.wait()).step == 60


@pytest.mark.soak
async def test_a_resume_skips_finished_fits_of_its_model_and_repeats_those_of_others(fit, tmp_path):
    flags = "--models 2 --fine-tune --epochs 2"
    run = await start(fit(f"{flags} --wait 145"), tmp_path, {"guard.policy": "rollback"})
    alone = result_alone(fit(flags), tmp_path)
    await stop_before(run, tmp_path, 145)
    await run.resume()
    done = await run.wait()
    assert (done.state, done.step) == ("done", 160)
    assert "call 2 of fit runs again" in output(run) and "are skipped" in output(run)
    assert not events(run, Decision)
    resumed = result(tmp_path)
    assert (resumed["weights"], resumed["histories"]) == (alone["weights"], alone["histories"])


@pytest.mark.soak
async def test_a_crash_resumes_from_a_saved_epoch_and_a_changed_model_is_refused(fit, tmp_path):
    script = tmp_path / "train.py"
    # Only an epoch that counts as long is kept for a crash, so here every epoch does.
    source = "from _gputui_agent import keras_fit\nkeras_fit._SHORT_EPOCH_SECONDS = 0\n"
    source += (SCRIPTS / "keras_fit.py").read_text()
    script.write_text(source)
    run = await start([sys.executable, str(script), "--crash", "30"], tmp_path)
    assert (await run.wait()).reason == "RuntimeError: a bad batch"

    (tmp_path / "fixed").touch()
    script.write_text(source.replace("Dense(32", "Dense(33"))
    await run.resume()
    assert "cannot resume from its checkpoint of step 20" in (await run.wait()).reason

    script.write_text(source)
    await run.resume()
    assert ((await run.wait()).step, output(run).count("Epoch 1/3")) == (60, 1)


@pytest.mark.soak
@needs("tf_keras")
async def test_keras_2_is_charted_and_refuses_what_it_cannot_do(tmp_path):
    source = (
        (SCRIPTS / "keras_fit.py").read_text().replace("import keras", "import tf_keras as keras")
    )
    source = source.replace("keras.ops.convert_to_numpy", "")
    source = source.replace(", gradient_accumulation_steps=args.accumulate", "")
    run = await start([sys.executable, "-c", source, "--wait", "30"], tmp_path)
    await reaches(run, step=25)
    with pytest.raises(InputError, match="needs Keras 3"):
        await run.set({"script.lr_scale": 0.5})
    release(tmp_path, 30)
    assert (await run.wait()).state == "done"
    assert_losses_are_the_batches_own(run, result(tmp_path)["running_losses"])
