"""Real workers, moved to other devices."""

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Notice, Started, Step
from support import cards
from support.runs import ENDLESS, arrays, events, reaches
from support.specs import difference, part
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

PAUSER = """\
from gputui.engine.runs.folder import RunFolder
from gputui.engine.runs.inbox import ControlCommand

def after_batch(run):
    if run.step == 30:
        RunFolder.find("moved").inbox.put(ControlCommand("pause"))
"""
CRAMPED = """\
import tensorflow as tf

def before_batch(run):
    if len(tf.config.list_logical_devices("CPU")) == 1:
        raise MemoryError("no room on one tower")
"""


async def test_a_run_moved_from_4_towers_to_3_in_mid_epoch_ends_as_one_left_alone(
    trainer, tmp_path
):
    (tmp_path / "pauser.py").write_text(PAUSER)
    settings = {"train.steps": 100, "optimizer.name": "sgd", "optimizer.lr": 0.1}
    four = client.Request(towers=4)
    alone = await trainer.start(settings, devices=four)
    settings |= {"train.hooks": tmp_path / "pauser.py"}
    moved = await trainer.start(settings, name="moved", devices=four)
    paused = await reaches(moved, "paused")
    assert (paused.step, paused.epoch) == (30, 1)

    with pytest.raises(client.InputError, match="9 towers"):
        await moved.move(client.Request(towers=9))
    reply = await moved.move(client.Request(towers=3))
    assert reply == client.Reply(30, "move: towers on CPU 0, CPU 1, CPU 2")
    assert (await reaches(moved, "paused")).step == 30
    await moved.resume()
    assert [(await run.wait(timeout=120)).step for run in (moved, alone)] == [100, 100]
    assert [tower.rows for tower in events(moved, Step)[-1].towers] == [(0, 3), (3, 6), (6, 8)]
    ours, theirs, then = (
        part(saved, "weights/")
        for saved in (arrays(moved), arrays(alone), arrays(moved, "step:30"))
    )
    assert difference(ours, theirs) < 1e-5 < 1e-2 < difference(ours, then)


async def test_a_paused_run_moves_and_comes_back_from_a_card_that_fails(tmp_path, monkeypatch):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((200, 2)))
    run = await client.cluster(tmp_path / "p.npy", 3)
    await run.pause()
    assert (await run.move(client.Request(towers=2))).text == "move: towers on CPU 0, CPU 1"
    cards.install(monkeypatch, 1)  # which the worker will not find
    with pytest.raises(client.InputError, match="not work on GPU 0.*going back to CPU 0"):
        await run.resume(devices=client.Request(gpus=[0]))
    await until(lambda: len(events(run, Started)) == 4)
    assert (await reaches(run, "paused")).devices == ("CPU 0",)  # where it last worked
    assert claims.unavailable() == {"cpu"}
    await run.resume()
    assert (await run.wait(timeout=120)).state == "done"


@pytest.mark.soak
async def test_a_run_that_cannot_take_a_step_on_fewer_towers_goes_back(corpus, tmp_path):
    (tmp_path / "cramped.py").write_text(CRAMPED)
    settings = ENDLESS | {"train.hooks": tmp_path / "cramped.py"}
    run = await client.train(corpus, devices=client.Request(towers=2), settings=settings)
    await reaches(run, "running", step=1)
    with pytest.raises(client.InputError, match="going back to CPU 0, CPU 1.*no room"):
        await run.move(client.Request(towers=1))
    await until(lambda: len(events(run, Started)) == 3)
    _, tried, back = events(run, Started)
    assert tried.step == back.step
    await reaches(run, "running", step=back.step + 1)

    # A paused run finds out only when it goes on.
    step = (await run.pause()).step
    await run.move(client.Request(towers=1))
    await run.resume()
    assert (await reaches(run, "running", step=step + 1)).devices == ("CPU 0", "CPU 1")
    assert "does not work on CPU 0" in events(run, Notice)[-1].text
