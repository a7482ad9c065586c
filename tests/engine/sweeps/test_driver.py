"""Whole sweeps, with real drivers and workers."""

import asyncio
import os
import signal

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.errors import InputError
from gputui.engine.events import Decision, Started
from gputui.engine.runs.folder import RunFolder
from support import sweeps
from support.blobs import blobs
from support.runs import TINY, arrays, events, reaches
from support.sweeps import finished, has_trials
from support.trainers import table
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")
soak = pytest.mark.soak

RATES = {"optimizer.lr": "0.02,1e-4,1e-3"}
SLOW = {"toy.delay": 0.03}


async def assert_same_as_unstopped(trial):
    """Runs the trial's own config.toml again, with no sweep, and compares every array."""
    alone = await client.train(config=trial.folder / "config.toml", name="alone")
    assert (await alone.wait()).state == "done"
    ours, theirs = arrays(trial), arrays(alone)
    assert ours.keys() == theirs.keys()
    assert all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)


async def test_trials_stop_exactly_at_a_rung_and_the_best_ends_as_if_it_never_had(toy, home):
    settings = {"toy.all_arrays": True, "schedule.name": "linear", "schedule.length": 90}
    sweep = await sweeps.start(toy, RATES, settings | {"sweep.keep": 2})
    status = await finished(sweep)
    assert [(t.name, t.state, t.step) for t in status.trials] == [
        ("s-01", "done", 90),
        ("s-02", "stopped", 30),
        ("s-03", "stopped", 30),
    ]
    assert status.best == "s-01" and status.edges[0].startswith(
        "the best optimizer.lr is at the hi"
    )
    runs = await sweep.runs()
    assert [event.step for event in events(runs[0], Started)] == [0, 30]
    await assert_same_as_unstopped(runs[0])
    assert (await runs[1].status()).sweep == "s"
    assert [len(RunFolder(run.folder).checkpoints.paths()) for run in runs[1:]] == [0, 1]
    with pytest.raises(InputError, match="set valid.rounds=0 with it"):
        await runs[2].set({"valid.every": 5})
    await sweep.remove()
    assert [path.name for path in (home / "runs").iterdir()] == ["alone"]


@soak
async def test_a_promoted_language_model_ends_as_if_it_had_never_stopped(corpus):
    settings = {key: value for key, value in TINY.items() if key != "valid.epochs"}
    settings |= {"data.train": corpus, "train.steps": 27, "model.dropout": 0.1}
    sweep = await client.sweep("s", {"optimizer.lr": "1e-2,1e-5"}, settings=settings)
    assert [trial.step for trial in (await finished(sweep)).trials] == [27, 9]
    best = (await sweep.runs())[0]
    assert len(events(best, Started)) == 2
    await assert_same_as_unstopped(best)


@soak
async def test_trials_of_any_length_have_the_same_rounds_and_a_leader_need_not_stop(toy):
    over = {"train.batch_size": "64,25,8"}
    settings = {
        key: v for key, v in toy.settings({"optimizer.lr": 1e-4}).items() if key not in over
    }
    sweep = await client.sweep("s", over, settings=settings)
    status = await finished(sweep)
    assert [(t.step, t.total_steps) for t in status.trials] == [(10, 30), (27, 81), (252, 252)]
    runs = await sweep.runs()
    assert [events(run, Decision)[-1].round for run in runs] == [3, 3, 9]
    assert len(events(runs[2], Started)) == 1


@soak
async def test_a_metric_that_a_hook_logs_can_be_maximised(toy, tmp_path):
    hook = tmp_path / "hook.py"
    hook.write_text("def after_batch(run):\n    run.log('slowness', -run.config.optimizer.lr)\n")
    settings = {"train.hooks": hook, "sweep.metric": "max:slowness"}
    status = await finished(await sweeps.start(toy, RATES, settings))
    assert [trial.step for trial in status.trials] == [30, 90, 30]
    assert status.best_trial.value == pytest.approx(-1e-4)


@soak
async def test_a_sweep_ends_soon_if_its_trials_never_report_the_objective(toy):
    sweep = await sweeps.start(toy, {"optimizer.lr": "1e-4..1e-2"}, {"sweep.metric": "bleu"})
    status = await finished(sweep, "failed")
    assert "without reporting bleu" in status.reason and "val_loss" in status.reason
    assert len(status.trials) == 1


@soak
async def test_a_sweep_is_paused_stopped_resumed_and_given_more_trials(toy, home):
    sweep = await sweeps.start(toy, {"optimizer.lr": "1e-4..1e-2:log"}, SLOW, trials=2)
    await has_trials(sweep, "running")
    await sweep.pause()
    status = await sweep.status()
    assert status.state == "paused" and status.trials[0].state in ("paused", "stopped")
    with pytest.raises(InputError, match="stop s` first"):
        await sweep.remove()
    await sweep.resume()
    await has_trials(sweep, "stopped", "running")
    assert await sweep.stop() == "stopped"
    await until(lambda: not sweeps.processes(home))
    await sweep.resume()
    assert "by hand" not in (await finished(sweep)).reason
    assert (await sweep.resume()).startswith("already done")
    with pytest.raises(InputError, match="number in all"):
        await sweep.resume(trials=1)
    await sweep.resume(trials=4)
    status = await finished(sweep)
    assert len({trial.settings["optimizer.lr"] for trial in status.trials}) == 4
    assert status.best_trial.step == 90


@soak
async def test_a_sweep_and_a_trial_that_hang_are_killed_by_force_and_can_be_resumed(toy):
    sweep = await sweeps.start(toy, {"optimizer.lr": "0.01"}, SLOW)
    os.kill((await reaches(await until_run(sweep), "running")).pid, signal.SIGSTOP)
    os.kill((await sweep.status()).pid, signal.SIGSTOP)
    assert await sweep.stop(force=True) == "stopped"
    await sweep.resume()
    assert (await finished(sweep)).trials[0].step == 90


async def until_run(sweep):
    return (await until(sweep.runs))[0]


@soak
async def test_trials_that_the_user_stops_removes_renames_or_promotes_are_respected(toy, home):
    sweep = await sweeps.start(toy, {"optimizer.lr": "0.021,0.02,0.019,1e-5,1e-4"}, SLOW)
    await has_trials(sweep, "running")
    await sweep.stop_trial("s-01")
    await has_trials(sweep, "stopped", "stopped")
    await (await until(lambda: unlocked("s-02"))).remove()
    await has_trials(sweep, "stopped", "removed", "stopped", "running")
    (home / "runs/s-03").rename(home / "runs/mine")
    await sweep.promote("s-04")
    status = await finished(sweep)
    assert [(trial.name, trial.state) for trial in status.trials] == [
        ("s-01", "stopped"),
        ("s-02", "removed"),
        ("mine", "done"),
        ("s-04", "done"),
        ("s-05", "stopped"),
    ]
    assert status.best == "mine"
    await sweep.promote("s-05")
    assert (await has_trials(sweep, "stopped", "removed", "done", "done", "done")).state == "done"


async def unlocked(name):
    run = await client.open_run(name)
    return not RunFolder(run.folder).locked and run


@soak
async def test_a_trial_does_not_take_the_name_of_another_run(toy):
    other = await toy.start(sweeps.QUICK, name="s-01")
    status = await finished(await sweeps.start(toy, {"optimizer.lr": "0.01"}))
    assert status.best == "s-01-2" and not (await other.status()).sweep
    with pytest.raises(InputError, match="already exists"):
        await toy.start(name="s")


@soak
async def test_a_sweep_fails_if_its_data_changes_and_goes_on_once_that_is_back(toy, tmp_path):
    (data := tmp_path / "table.npy").write_bytes(table())
    sweep = await sweeps.start(toy, RATES, SLOW | {"data.table": data})
    await has_trials(sweep, "running")
    data.write_bytes(table(noise=0.2))
    assert "the data has changed" in (await finished(sweep, "failed")).reason
    data.write_bytes(table())
    await sweep.resume()
    assert len((await finished(sweep)).trials) == 3


@soak
async def test_trials_share_the_cpu_and_make_way_for_a_run_that_queues(toy):
    over = {"optimizer.lr": "0.01,0.02,0.03,0.04"}
    sweep = await sweeps.start(toy, over, SLOW | {"sweep.parallel": 2, "sweep.pruner": "none"})
    await has_trials(sweep, "running", "running")
    mine = await toy.start(sweeps.QUICK, name="mine", devices=client.Request(queue=True))
    assert {trial.step for trial in (await finished(sweep)).trials} == {90}
    assert events(mine)[-1].time <= events((await sweep.runs())[2], Started)[0].time


@soak
async def test_each_free_card_gets_a_trial_and_only_one_trial_queues(toy, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import pytest, support.cards\nsupport.cards.install(pytest.MonkeyPatch(), 2)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    sweep = await sweeps.start(toy, {"optimizer.lr": "1e-4..1e-2"}, {"train.steps": 10**9})
    await has_trials(sweep, "running", "running", "queued")
    runs = await sweep.runs()
    await asyncio.gather(*(reaches(run, step=2000) for run in runs[:2]))
    assert len((await sweep.status()).trials) == 3
    assert {(await run.status()).devices for run in runs[:2]} == {("GPU 0",), ("GPU 1",)}
    await sweep.stop_trial("s-01")
    await has_trials(sweep, "stopped", "running", "running", "queued")
    await sweep.stop()


@soak
async def test_k_means_trials_are_compared_by_their_inertia(tmp_path):
    np.save(points := tmp_path / "points.npy", blobs(30, 6, 2)[0])
    settings = {"data.train": points, "sweep.metric": "inertia"}
    sweep = await client.sweep("s", {"kmeans.k": "2,6,3"}, command="cluster", settings=settings)
    status = await finished(sweep)
    assert status.best == "s-02"
    assert status.best_trial.value == (await (await sweep.runs())[1].status()).inertia
