"""Resuming after a kill, a signal, a full disk or a limit, with real workers."""

import asyncio
import csv
import os
import resource
import signal

import pytest

from gputui.engine import client
from gputui.engine.events import Command, Decision, Ended, Notice, Started, Step
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import Change
from support.runs import TINY, arrays, events, reaches
from support.specs import identical
from support.trainers import FOREVER, table
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

TWO = client.Request(towers=2)
QUEUE_STEPS = """
import gc

def before_training(run):
    from gputui.engine.training.tf.mirrored import Mirrored

    (mode,) = [each for each in gc.get_objects() if type(each) is Mirrored]
    mode.runs_ahead = True
"""
"""Makes CPU towers queue each next step, as cards do."""


async def done(run):
    status = await run.wait(timeout=120)
    assert status.state == "done", status.reason
    return status


def notices(run):
    return "\n".join(notice.text for notice in events(run, Notice))


async def test_a_killed_run_resumes_and_ends_bit_for_bit_as_an_unbroken_one(trainer, tmp_path):
    settings = {"optimizer.lr": 0.3, "schedule.name": "cosine", "gate.patience": 0}
    settings |= {"valid.fraction": 0.3, "train.batch_size": 7}
    # A round must outlast the time between two step events.
    settings |= trainer.choose(
        toy={"train.steps": 240, "schedule.length": 240, "valid.every": 40, "toy.delay": 0.01},
        lm={"train.steps": 900, "valid.every": 100, "model.dropout": 0.2},
    )
    (hooks := tmp_path / "hooks.py").write_text(QUEUE_STEPS)
    samples = trainer.choose(toy={}, lm={"sample.length": 20, "train.hooks": hooks})
    unbroken = await trainer.start(settings, devices=TWO)
    killed = await trainer.start(settings | samples, devices=TWO)
    folder = RunFolder(killed.folder)

    def beyond_a_checkpoint():
        steps, saved = events(killed, Step), folder.checkpoints.resumable()
        return steps and steps[-1].step > saved[0].step >= settings["valid.every"]

    # The worker is frozen for each look, so that the kill lands where the look was taken.
    pid = (await killed.status()).pid

    def frozen_between_checkpoints():
        os.kill(pid, signal.SIGSTOP)
        return beyond_a_checkpoint() or os.kill(pid, signal.SIGCONT)

    await until(frozen_between_checkpoints)
    os.kill(pid, signal.SIGKILL)
    with folder.journal.open("ab") as journal:
        journal.write(b'{"event":"step","se')
    assert (await killed.wait(timeout=120)).state == "crashed"
    reached = events(killed, Step)[-1].step

    replies = await asyncio.gather(killed.resume(), killed.resume())
    assert sorted(reply.text for reply in replies) == [
        "already running",
        "resuming on CPU 0, CPU 1",
    ]
    await asyncio.gather(done(killed), done(unbroken))
    assert identical(arrays(killed), arrays(unbroken))
    assert identical(arrays(killed, "best"), arrays(unbroken, "best"))
    _, restart = events(killed, Started)
    assert f"steps {restart.step + 1} to " in notices(killed)

    history = (await anext(killed.watch())).history
    assert list(history.steps) == sorted(set(history.steps))
    ledger = [(d.step, d.accepted, d.valid_loss, d.lr) for d in history.decisions]
    assert ledger == [(d.step, d.accepted, d.valid_loss, d.lr) for d in events(unbroken, Decision)]
    assert not all(accepted for _, accepted, *_ in ledger)
    await killed.export_metrics(tmp_path / "m.csv")
    rows = csv.DictReader((tmp_path / "m.csv").read_text().splitlines())
    abandoned = [int(row["step"]) for row in rows if row["abandoned"] == "true"]
    assert reached in abandoned and min(abandoned) > restart.step


async def test_three_adam_steps_and_three_more_in_a_new_process_equal_six(corpus):
    settings = TINY | {"optimizer.name": "adam"}
    six = await client.train(corpus, settings=settings | {"train.steps": 6})
    parts = await client.train(corpus, settings=settings | {"train.steps": 3})
    await done(parts)
    assert "already done" in (await parts.resume()).text
    assert "when the run is resumed" in (await parts.set({"train.steps": 6})).text
    assert "steps = 6" in (parts.folder / "config.toml").read_text()
    edited = (parts.folder / "config.toml").read_text().replace("steps = 6", "steps = 7")
    (parts.folder / "config.toml").write_text(edited)  # never reloaded, and never overwritten
    await parts.resume()
    assert (await done(parts)).step == (await done(six)).step == 6
    assert identical(arrays(parts), arrays(six))
    assert arrays(parts)["optimizer/iteration"] == 6
    assert (parts.folder / "config.toml").read_text() == edited


async def test_a_full_disk_and_a_damaged_checkpoint_lose_only_the_steps_since_the_one_before(
    trainer, tmp_path
):
    # The checkpoints must be the run's largest files.
    (wide := tmp_path / "wide.npy").write_bytes(table(rows=100, features=20_000))
    large = trainer.choose(toy={"data.table": wide, "toy.delay": 0.02}, lm={"model.width": 64})
    run = await trainer.start(FOREVER | large | {"gate.policy": "off"})
    store = RunFolder(run.folder).checkpoints
    await reaches(run, step=1)
    paused = await run.pause()
    # No file may grow as large as a checkpoint.
    limit = (store.resumable()[0].path / "arrays.safetensors").stat().st_size - 1
    resource.prlimit((await run.status()).pid, resource.RLIMIT_FSIZE, (limit, limit))
    await run.resume()
    status = await run.wait(timeout=120)
    assert status.state == "failed"
    assert (
        f"from step {paused.step}, and the {status.step - paused.step} steps since" in status.reason
    )
    assert not list(run.folder.glob("checkpoints/.*"))

    newest, before = store.resumable()[:2]
    os.truncate(newest.path / "arrays.safetensors", 100)
    await run.resume({"train.steps": status.step})
    await done(run)
    assert events(run, Started)[-1].step == before.step
    assert f"{newest.name} is damaged" in notices(run)
    assert f"steps {before.step + 1} to {status.step} were lost" in notices(run)


async def test_a_change_saved_just_before_a_crash_is_answered_and_not_applied_again(trainer):
    run = await trainer.start(FOREVER | {"valid.every": 10**6})
    folder = RunFolder(run.folder)
    await run.pause()
    before = folder.journal.read_bytes()
    await run.set({"optimizer.lr": 0.125})
    os.kill((await run.status()).pid, signal.SIGKILL)
    await run.wait(timeout=120)
    # Put the folder back to the moment after the checkpoint, with a value that would show.
    (applied,) = folder.checkpoints.resumable()[0].manifest.applied
    folder.journal.write_bytes(before)
    folder.inbox.put(Change("set", {"optimizer.lr": 0.5}, id=applied))

    await run.resume()
    status = await reaches(run, "running")
    assert status.lr == 0.125
    assert [answer.ok for answer in events(run, Command) if answer.id == applied] == [True]
    assert "config.toml differs in optimizer.lr" in notices(run)

    os.kill(status.pid, signal.SIGHUP)
    os.kill(status.pid, signal.SIGTERM)
    status = await run.wait(timeout=120)
    assert (status.state, events(run, Ended)[-1].reason) == ("stopped", "stopped by SIGTERM")
    assert folder.checkpoints.resumable()[0].step == status.step
    assert (await run.stop()).text == "already stopped"
    with pytest.raises(client.InputError, match="nothing to pause"):
        await run.pause()


async def test_a_time_budget_keeps_its_plan_through_a_kill_and_in_a_fork(toy):
    # Once there is a plan, the steps are made quick, which must not change it.
    settings = {"train.minutes": 0.1, "toy.delay": 0.1, "schedule.name": "cosine"}
    run = await toy.start(settings | {"valid.epochs": 0, "gate.patience": 0})
    await until(lambda: "train.minutes=0.1 comes to" in notices(run))
    planned = await run.status()
    if planned.pid:
        os.kill(planned.pid, signal.SIGKILL)
    await run.wait(timeout=120)
    fork = await run.fork("twin", settings={"toy.delay": 0.0})
    await run.resume({"toy.delay": 0.001})
    for status in await asyncio.gather(done(run), done(fork)):
        assert (status.step, status.budget) == (status.total_steps, 6)
        assert f"comes to {status.step} steps" in notices(run)
    assert identical(arrays(run), arrays(fork))
    assert notices(run).count("comes to") == 1
