"""Runs that yield, with real workers. The cards are simulated."""

import asyncio
import os
import pwd
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Ended, Notice, Started
from gputui.engine.runs.folder import RunFolder
from support import scripts, sweeps
from support.box import Box
from support.cards import GIB, NO_PID
from support.command import gputui
from support.runs import arrays, events, reaches
from support.scripts import BARE_PYTHON, SCRIPTS, needs_frameworks
from support.trainers import FOREVER
from support.training_scripts import result, result_alone, started_until
from support.waiting import until
from support.waiting_scripts import release, waits_before

pytestmark = pytest.mark.usefixtures("home")

YIELD = client.Request(yields=True)
AT_ONCE = {"yielding.idle_seconds": 0}
USER = pwd.getpwuid(os.getuid()).pw_name

HOLD = """
import os, time

def after_batch(run):
    while run.step in STEPS and not os.path.exists(f"FOLDER/go-{run.step}"):
        open(f"FOLDER/at-{run.step}", "w").close()
        time.sleep(0.01)
"""

BASELINE = """
import itertools, time

def train():
    import keras

for fold in itertools.count():
    print("fold", fold, "loss", 1.5, flush=True)
    time.sleep(0.05)
"""


@pytest.fixture
def box(toy, monkeypatch, tmp_path):
    return Box.install(monkeypatch, tmp_path, 1)


def notices(run):
    return "\n".join(notice.text for notice in events(run, Notice))


def wish():
    """Asks for a device as another run of the user's would, and returns the claim."""
    return claims.reserve(client.Request(queue=True))[1]


async def granted(claim):
    if claim.ticket:
        requirement = claims.queued_for(claim)
        await until(lambda: claims.try_dequeue(claim, requirement)[0], "the device")


async def displace(run):
    with wish() as claim:
        await granted(claim)
        return await reaches(run, "queued")


def hold_at(folder, *steps):
    """Returns the setting of a hook that holds a run at each step, until a file `go-N` exists."""
    text = HOLD.replace("STEPS", repr(steps)).replace("FOLDER", str(folder))
    (folder / "hold.py").write_text(text)
    return {"train.hooks": folder / "hold.py"}


async def test_a_run_that_is_displaced_three_times_ends_as_one_left_alone(
    trainer, monkeypatch, tmp_path
):
    if trainer.task == "toy":  # TensorFlow cannot compute on a simulated card, so it yields the CPU
        Box.install(monkeypatch, tmp_path, 1)
    settings = trainer.choose(toy={"toy.all_arrays": True, "toy.delay": 0.02}, lm={})
    settings |= AT_ONCE | FOREVER | {"end.command": f"echo $GPUTUI_STATE >> {tmp_path}/ends"}
    run, step = await trainer.start(settings, devices=YIELD), 0
    waiting = asyncio.create_task(run.wait())
    for _ in range(3):
        await reaches(run, "running", step + 2)
        queued = await displace(run)
        step = queued.step
        assert step == RunFolder(run.folder).checkpoints.latest().step
        assert "tensorflow" not in Path(f"/proc/{queued.pid}/maps").read_text()
    with wish() as claim:
        await granted(claim)
        step = (await run.status()).step + 90
        await run.set({"train.steps": step} | trainer.choose(toy={"toy.delay": 0}, lm={}))
        assert not waiting.done()
    assert (await waiting).state == "done" and len(events(run, Ended)) == 1
    assert notices(run).count(f"because a run of {USER} wants") >= 3 and "lost" not in notices(run)

    quick = trainer.choose(toy={"toy.delay": 0}, lm={})
    alone = await trainer.start(settings | quick | {"train.steps": step, "end.command": ""})
    await alone.wait()
    np.testing.assert_equal(arrays(run), arrays(alone))
    assert (tmp_path / "ends").read_text() == "done\n"


async def test_it_yields_the_cpu_to_a_run_that_does_not_queue_and_sits_out_a_gap(toy, tmp_path):
    ends = {"end.command": f"echo $GPUTUI_STATE > {tmp_path}/ends", "yielding.idle_seconds": 600}
    run = await toy.start(FOREVER | ends, devices=YIELD)
    await reaches(run, "running", 1)
    with claims.reserve(client.Request())[1]:
        await until(lambda: "wants the CPU" in notices(run))
    await (await toy.start({"train.steps": 300})).wait()
    assert len(events(run, Started)) == 1 and (await run.status()).state == "queued"
    await run.stop()
    await until(lambda: (tmp_path / "ends").exists() and (tmp_path / "ends").read_text())
    assert (tmp_path / "ends").read_text() == "stopped\n"


@pytest.mark.soak
async def test_a_paused_run_yields_to_a_stranger_and_comes_back_paused(toy, box):
    run = await toy.start(FOREVER | AT_ONCE, devices=YIELD)
    await reaches(run, "running", 1)
    step = (await run.pause()).step
    box.change(0, running={NO_PID: 10 * GIB}, used=10 * GIB)
    await until(lambda: "because another process is on GPU 0" in notices(run))
    assert not claims.snapshot().holdings
    box.change(0, running={}, used=0)
    assert (await reaches(run, "paused")).step == step


@pytest.mark.soak
async def test_a_displaced_run_can_be_paused_and_resumed_as_it_waits(toy, box):
    run = await toy.start(FOREVER | AT_ONCE, devices=YIELD)
    await reaches(run, "running", 1)
    with wish() as claim:
        await granted(claim)
        assert "comes back paused" in (await run.pause()).text
    step = (await reaches(run, "paused")).step
    with wish() as claim:
        await granted(claim)
        assert "goes on" in (await run.resume()).text
    await reaches(run, "running", step + 1)


async def test_a_run_can_be_paused_before_its_first_turn(toy, box):
    with wish():
        run = await toy.start(FOREVER | AT_ONCE, devices=YIELD)
        assert "comes back paused" in (await run.pause()).text
    assert (await reaches(run, "paused")).step == 0
    await run.resume()
    await reaches(run, "running", 1)


@pytest.mark.soak
async def test_a_run_that_is_stuck_in_its_first_step_yields_all_the_same(toy, box, tmp_path):
    settings = AT_ONCE | hold_at(tmp_path, 1)
    run = await toy.start(settings, devices=YIELD)
    await until((tmp_path / "at-1").exists)
    with wish() as claim:
        await granted(claim)
        assert not psutil.Process((await run.status()).pid).children()
        (tmp_path / "go-1").touch()
    assert (await run.wait()).state == "done"
    alone = await toy.start(settings)
    await alone.wait()
    np.testing.assert_equal(arrays(run), arrays(alone))


@pytest.mark.soak
async def test_changes_and_a_stop_that_meet_a_displacement_all_apply(toy, box):
    run, rate = await toy.start(FOREVER | AT_ONCE, devices=YIELD), 0.01
    for _ in range(3):
        await reaches(run, "running")
        with wish() as claim:
            requirement = claims.queued_for(claim)
            while not claims.try_dequeue(claim, requirement)[0]:
                rate *= 0.99
                await run.set({"optimizer.lr": rate})
    assert (await reaches(run, "running", (await run.status()).step + 1)).lr == pytest.approx(rate)
    with wish():
        await reaches(run, "queued")
        await run.stop()
        assert (await run.status()).state == "stopped" and len(events(run, Ended)) == 1
    assert "lost" not in notices(run)


@pytest.mark.soak
async def test_time_in_the_queue_is_not_taken_from_a_budget(toy, box):
    run = await toy.start(AT_ONCE | {"train.minutes": 10, "gate.patience": 0}, devices=YIELD)
    await reaches(run, "running", 1)
    with wish() as claim:
        await granted(claim)
        before = await run.status()
        await (await toy.start({"train.steps": 2000}, devices=client.Request(cpu=True))).wait()
        await run.pause()
    back = await reaches(run, "paused")
    left = next(notice for notice in events(run, Notice) if "yielded" in notice.text)
    away = events(run, Started)[-1].time - left.time
    assert back.step == before.step and 0 <= back.budget_used - before.budget_used < away / 2


@pytest.mark.soak
async def test_an_elastic_run_shrinks_before_it_leaves(toy, monkeypatch, tmp_path):
    Box.install(monkeypatch, tmp_path, 2)
    request = client.Request(towers=1, max_towers=2, yields=True)
    run = await toy.start(FOREVER | AT_ONCE, devices=request)
    assert len((await reaches(run, "running", 1)).devices) == 2
    with wish() as first:
        await granted(first)
        assert len((await reaches(run, "running")).devices) == 1
        assert "yielded" not in notices(run)
        with wish() as second:
            await granted(second)
            await reaches(run, "queued")
    await reaches(run, "running")


@pytest.mark.soak
async def test_a_displaced_sweep_decides_as_one_left_alone(toy, box):
    over, settings = {"optimizer.lr": [0.001, 0.02, 0.004]}, AT_ONCE | {"toy.delay": 0.03}
    sweep = await sweeps.start(toy, over, settings, devices=YIELD)

    async def is_training():
        status = await sweep.status()
        assert status.live
        return any(trial.state == "running" and trial.step for trial in status.trials)

    for _ in range(3):
        await until(is_training)
        with wish() as claim:
            await granted(claim)
            await until(lambda: [h.id for h in claims.snapshot().holdings] == [claim.entry_id])
            await (await toy.start({"train.steps": 9}, devices=client.Request(cpu=True))).wait()
    displaced = await sweeps.finished(sweep)
    assert sum(notices(run).count("yielded at") for run in await sweep.runs()) >= 2
    alone = await sweeps.finished(await sweeps.start(toy, over, name="alone"))
    assert displaced.best_trial.value == alone.best_trial.value
    assert [t.rung_values for t in displaced.trials] == [t.rung_values for t in alone.trials]
    assert not any(trial.restarts or trial.has_failed for trial in displaced.trials)


@pytest.mark.soak
async def test_a_script_that_is_displaced_three_times_ends_as_it_does_alone(box, tmp_path):
    command = [*BARE_PYTHON, str(SCRIPTS / "numpy_loop_with_module.py")]
    (alone := tmp_path / "alone").mkdir()
    await (await scripts.start(command, alone)).wait()
    run = await scripts.start(
        [*command, "--wait", "7", "18", "29"], tmp_path, AT_ONCE, devices=YIELD
    )
    for batch in (7, 18, 29):
        await waits_before(run, batch)
        with wish() as claim:
            await until(lambda: "to save" in RunFolder(run.folder).status().phase)
            release(tmp_path, batch)
            await granted(claim)
            assert not psutil.Process((await run.status()).pid).children()
    assert (await run.wait()).state == "done" and notices(run).count("yielded at") == 3
    np.testing.assert_equal(np.load(tmp_path / "weights.npy"), np.load(alone / "weights.npy"))


@pytest.mark.soak
@needs_frameworks
@pytest.mark.parametrize("name", ["trainer_lm.py", "lightning_classifier.py"])
async def test_trainer_and_lightning_yield_and_end_as_they_do_alone(tmp_path, name):
    command = scripts.python(name, "{}")
    async with started_until("step-6", command, tmp_path, AT_ONCE, YIELD) as run:
        claim = wish()
        await until(lambda: "to save" in RunFolder(run.folder).status().phase)
    with claim:
        await granted(claim)
    assert (await run.wait()).state == "done" and "yielded at step 6" in notices(run)
    assert result(tmp_path) == result_alone(command, tmp_path)


@pytest.mark.soak
async def test_keras_says_what_it_loses_by_yielding(tmp_path):
    command = [sys.executable, str(SCRIPTS / "keras_fit.py"), "--wait", "25"]
    run = await scripts.start(command, tmp_path, AT_ONCE, devices=YIELD)
    await waits_before(run, 25)
    with wish() as claim:
        await until(lambda: "to save" in RunFolder(run.folder).status().phase)
        release(tmp_path, 25)
        await granted(claim)
    assert (await run.wait()).state == "done"
    assert "to yield, the run loses the steps of the present epoch" in notices(run)
    assert "goes on from the script's checkpoint of step 20" in notices(run)


def test_a_script_and_its_resume_warn_that_the_hosts_queue_is_closed(box, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTUI_QUEUE_FOLDER", str(tmp_path / "missing" / "queue"))
    started = gputui("run", "--name", "nap", "--detach", "--", "sleep", "600")
    gputui("stop", "nap")
    for command in (started, gputui("resume", "nap", "--detach")):
        assert "another user may pick the same cards" in command.stderr


def test_what_cannot_yield_is_refused_before_a_run_exists(home, tmp_path):
    (tmp_path / "plain.py").write_text("import torch")
    run = ["run", "--yield", "--", *BARE_PYTHON, "plain.py"]
    assert "script.resume_args" in gputui(*run, expect=2, cwd=tmp_path).stderr
    sweep = ["sweep", "s", "--over", "lr=1,2", "--", *run, "{lr}"]
    assert "can resume" in gputui(*sweep, expect=2, cwd=tmp_path).stderr
    assert not list(home.glob("runs/*"))


async def test_a_script_that_proves_unable_to_resume_is_failed_as_it_begins_to_train(tmp_path):
    loop = "for i in $(seq 9999); do echo step $i loss 1.5; sleep 0.05; done"
    run = await scripts.start(["sh", "-c", loop], tmp_path, devices=YIELD)
    ended = await run.wait()
    assert ended.state == "failed" and "script.resume_args" in ended.reason
    assert "does not show that it can resume" in notices(run)
    assert not claims.unavailable()


async def test_losses_that_are_printed_before_a_trainer_starts_do_not_count_against_it(tmp_path):
    (tmp_path / "baseline.py").write_text(BASELINE)
    run = await scripts.start([*BARE_PYTHON, "baseline.py"], tmp_path, AT_ONCE, devices=YIELD)
    await reaches(run, "running", 40)
    assert "can resume" not in notices(run)
    await displace(run)
