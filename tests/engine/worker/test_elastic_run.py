"""Real workers with a range of towers, on simulated cards."""

import asyncio
import os
import re
import signal

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.client import Request
from gputui.engine.devices import claims
from gputui.engine.events import Notice, Started, Step
from gputui.engine.runs.folder import RunFolder
from support import cpu_backed, users
from support.box import Box
from support.cards import GIB, NO_PID
from support.runs import ENDLESS_K_MEANS, arrays, events, kill_workers, reaches
from support.specs import difference, part
from support.trainers import FOREVER
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

ELASTIC = Request(towers=1, max_towers=4)
EAGER = {"elastic.idle_seconds": 0, "elastic.idle_moves": 0}

SLOW_STEPS = """\
import time

def after_batch(run):
    time.sleep(0.05)
"""
NEEDS_FEW_CARDS = """\
import os

def before_batch(run):
    if os.environ["CUDA_VISIBLE_DEVICES"].count(",") > 1:
        raise MemoryError("no room on so many")
"""
HELD_AT_START = """\
import os, pathlib, time

while "," not in os.environ["CUDA_VISIBLE_DEVICES"] and not pathlib.Path({gate!r}).exists():
    time.sleep(0.02)

def before_batch(run):
    pass
"""


@pytest.fixture
def public(home, monkeypatch):
    """A folder that all users can enter, with the host's queue in it."""
    with users.public_folder() as folder:
        monkeypatch.setenv("GPUTUI_QUEUE_FOLDER", f"{folder}/queue")
        yield folder
        kill_workers(folder)
        kill_workers(home)


@pytest.fixture
def box(public, monkeypatch):
    for name, value in cpu_backed.VARIABLES.items():
        monkeypatch.setenv(name, value)
    return Box.install(monkeypatch, public, 4)


def crowd(box, *indices):
    for index in indices:
        box.change(index, running={NO_PID: 10 * GIB}, used=10 * GIB)


def clear(box, *indices):
    for index in indices:
        box.change(index, running={}, used=0)


def hooks(folder, source):
    (folder / "hooks.py").write_text(source)
    return {"train.hooks": folder / "hooks.py"}


def notices(run):
    return [notice.text for notice in events(run, Notice)]


def moves(run):
    return [text for text in notices(run) if text.startswith("moved from")]


async def moved_to(run, count):
    """Waits until the last move in the log has brought the run to this many towers."""

    async def look():
        status = await run.status()
        assert status.live, status.reason
        return len(status.devices) == count and f" to {count} at " in "".join(moves(run)[-1:])

    await until(look, f"a move to {count} towers")


def held_cards():
    return sorted(len(holding.cards) for holding in claims.snapshot().holdings)


async def test_a_run_that_goes_from_4_towers_to_1_and_back_ends_as_one_left_alone(
    trainer, box, public, tmp_path
):
    if not users.are_available():
        pytest.skip("only root can act as another user")
    settings = {"optimizer.name": "sgd", "optimizer.lr": trainer.choose(toy=2e-4, lm=0.02)}
    settings |= FOREVER | EAGER | cpu_backed.FLOAT32
    run = await trainer.start(settings | hooks(tmp_path, SLOW_STEPS), devices=ELASTIC)
    assert len((await reaches(run, step=3)).devices) == 4

    start = ["run", "--name", "theirs", "--towers", 2, "--detach", "--", "sleep", 600]
    await asyncio.to_thread(users.gputui, users.BOB, public, *start)
    await moved_to(run, 2)
    crowd(box, 0)
    await moved_to(run, 1)
    assert (await run.status()).devices == ("GPU 1",)
    await until(lambda: held_cards() == [1, 2])
    early = arrays(run)
    await asyncio.to_thread(users.gputui, users.BOB, public, "stop", "theirs")
    clear(box, 0)
    await moved_to(run, 4)

    assert re.fullmatch(
        r"moved from 4 towers to 2 at a cost of \d+\.\d s: "
        "giving back GPU 2, GPU 3, because user 61002 is waiting",
        moves(run)[0],
    )
    assert moves(run)[1].endswith("giving back GPU 0, because another process is on GPU 0")
    assert "been idle for" in moves(run)[-1]

    await run.pause()
    limit = {"train.steps": (await run.status()).step + 5}
    await run.resume(limit)
    assert (await run.wait(timeout=120)).state == "done"
    alone = await trainer.start(settings | limit, devices=Request(towers=4))
    assert (await alone.wait(timeout=120)).step == limit["train.steps"]
    assert {len(step.towers) for step in events(run, Step)} >= {1, 2, 4}
    ours, theirs, then = (part(saved, "weights/") for saved in (arrays(run), arrays(alone), early))
    assert difference(ours, theirs) < 1e-5 < 1e-3 < difference(ours, then)


async def test_a_card_is_given_back_before_the_job_loads_and_a_crash_then_loses_nothing(
    toy, box, tmp_path
):
    gate = tmp_path / "gate"
    settings = FOREVER | hooks(tmp_path, HELD_AT_START.format(gate=str(gate)))
    run = await toy.start(settings, devices=ELASTIC)
    await reaches(run, step=3)
    await run.pause()
    paused = await run.status()
    crowd(box, 1, 2, 3)
    await until(lambda: held_cards() == [1])
    assert moves(run) == [] and (await run.status()).state == "starting"

    os.kill(paused.pid, signal.SIGKILL)
    await run.wait(timeout=60)
    gate.touch()
    clear(box, 1, 2)
    assert await run.resume() == client.Reply(paused.step, "resuming on GPU 0, GPU 1, GPU 2")
    await reaches(run, "running")
    assert events(run, Started)[-1].step == paused.step
    assert [holding.minimum for holding in claims.snapshot().holdings] == [1]


@pytest.mark.soak
async def test_a_paused_run_gives_cards_back_stays_paused_and_borrows_none(toy, box):
    run = await toy.start(FOREVER | EAGER, devices=ELASTIC)
    await reaches(run, step=3)
    step = (await run.pause()).step
    crowd(box, 3)
    await moved_to(run, 3)
    clear(box, 3)
    crowd(box, 2)
    await moved_to(run, 2)
    status = await reaches(run, "paused")
    assert (status.step, status.devices) == (step, ("GPU 0", "GPU 1"))
    await run.resume()
    await moved_to(run, 3)


async def test_a_growth_that_fails_is_undone(toy, box, tmp_path):
    crowd(box, 2, 3)
    run = await toy.start(FOREVER | EAGER | hooks(tmp_path, NEEDS_FEW_CARDS), devices=ELASTIC)
    assert (await reaches(run, step=3)).devices == ("GPU 0", "GPU 1")
    clear(box, 2)
    undone = await until(lambda: [text for text in notices(run) if "does not work" in text])
    crowd(box, 2)
    assert "going back to GPU 0, GPU 1" in undone[0] and "no room on so many" in undone[0]
    await until(lambda: held_cards() == [2])
    await reaches(run, "running", step=(await run.status()).step + 3)
    assert moves(run) == []


async def test_a_live_run_takes_up_a_range_and_a_manual_move_ends_it(toy, box):
    run = await toy.start(FOREVER, devices=Request(towers=2))
    await reaches(run, step=3)
    await run.pause()

    def minimums():
        return [holding.minimum for holding in claims.snapshot().holdings]

    assert (await run.resume(devices=ELASTIC)).text == "resume: elastic from 1 to 4 towers"
    assert (await run.status()).state == "running" and minimums() == [1]
    for refused in ({"train.batch_size": 2}, {"train.minutes": 5}):
        with pytest.raises(client.InputError, match=r"the run has --towers 1\.\.4"):
            await run.set(refused)
    assert (await run.move(Request(towers=2))).text == "move: no longer elastic"
    assert minimums() == [None] and len(events(run, Started)) == 1

    await run.move(Request(towers=3, max_towers=4))
    assert minimums() == [3] and held_cards() == [4]
    reply = await run.move(Request(gpus=[3]))
    assert reply.text == "move: towers on GPU 3, no longer elastic"
    assert minimums() == [None] and RunFolder(run.folder).request().max_towers is None


@pytest.mark.soak
async def test_a_manual_move_that_fails_leaves_the_range_as_it_was(toy, box, tmp_path):
    pair = Request(towers=1, max_towers=2)
    run = await toy.start(FOREVER | hooks(tmp_path, NEEDS_FEW_CARDS), devices=pair)
    await reaches(run, step=3)
    with pytest.raises(client.InputError, match="going back to GPU 0, GPU 1"):
        await run.move(Request(towers=3))
    await reaches(run, "running")
    crowd(box, 1)
    await moved_to(run, 1)


@pytest.mark.soak
async def test_a_run_that_fails_at_its_minimum_says_what_to_do_and_keeps_its_steps(
    toy, box, tmp_path
):
    needs_two = NEEDS_FEW_CARDS.replace("> 1", "< 1")
    run = await toy.start(FOREVER | hooks(tmp_path, needs_two), devices=ELASTIC)
    await reaches(run, step=3)
    crowd(box, 1, 2, 3)
    status = await run.wait(timeout=120)
    assert status.state == "failed" and "--towers of at least 2" in status.reason
    assert RunFolder(run.folder).checkpoints.latest().step == events(run, Step)[-1].step


@pytest.mark.soak
async def test_a_run_keeps_to_the_cards_that_its_user_could_see(toy, box, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    crowd(box, 3)
    run = await toy.start(FOREVER | EAGER, devices=ELASTIC)
    await reaches(run, step=3)
    clear(box, 3)
    await moved_to(run, 2)
    assert (await run.status()).devices == ("GPU 1", "GPU 3")


@pytest.mark.soak
async def test_k_means_gives_cards_back_and_borrows_them(box, tmp_path):
    np.save(tmp_path / "points.npy", np.random.default_rng(0).normal(size=(500, 3)))
    settings = ENDLESS_K_MEANS | EAGER
    run = await client.cluster(tmp_path / "points.npy", 5, devices=ELASTIC, settings=settings)
    await reaches(run, step=3)
    crowd(box, 1, 2, 3)
    await moved_to(run, 1)
    clear(box, 1, 2, 3)
    await moved_to(run, 4)
    assert not [text for text in notices(run) if "lost" in text]
