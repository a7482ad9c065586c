"""Expected starts and `--memory`, with real workers on simulated cards."""

import time

import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Notice
from gputui.engine.runs.folder import RunFolder
from gputui.engine.worker import expectations
from support import scripts
from support.box import Box
from support.cards import GIB
from support.runs import events, reaches
from support.waiting import until

QUEUE = client.Request(queue=True)
LONG = {"train.steps": 10**6, "toy.delay": 0.01, "gate.patience": 0}


@pytest.fixture
def box(monkeypatch, tmp_path, home, toy):
    return Box.install(monkeypatch, tmp_path, 1)


def status(run):
    return RunFolder(run.folder).status()


async def test_queued_runs_expect_to_start_after_those_before_them_unless_one_is_paused(toy, box):
    first = await toy.start(LONG)
    timed = await toy.start({"train.minutes": 600}, devices=QUEUE)
    untimed, last = [await toy.start(devices=QUEUE) for _ in range(2)]
    await until(lambda: status(timed).starts_at and status(untimed).starts_at)
    assert status(timed).starts_at > time.time() + 9000
    assert status(untimed).starts_at > time.time() + 9000 + 600 * 60
    assert "number 2 in the queue, starts in about " in status(untimed).phase
    await until(lambda: status(last).phase.endswith("number 3 in the queue"))
    assert status(last).starts_at is None

    await untimed.stop()
    assert (await untimed.wait()).starts_at is None
    await first.pause()
    await until(lambda: status(timed).starts_at is None)


async def test_a_stopped_runs_length_comes_from_its_pace_on_as_many_towers(toy, home):
    run = await toy.start(LONG)
    await reaches(run, step=40)
    await run.stop()
    step, folder = (await run.wait()).step, RunFolder(run.folder)
    seconds = expectations.expected_seconds(folder, 1)
    assert seconds >= 0.009 * (10**6 - step)
    assert expectations.expected_seconds(folder, 2) is None
    await run.set({"train.steps": 2 * 10**6})
    assert expectations.expected_seconds(folder, 1) == pytest.approx(2 * seconds, rel=0.01)


def test_an_end_is_published_again_only_once_it_has_moved(box):
    with claims.reserve(client.Request())[1] as claim:
        published = []
        for seconds_left in (1000, 1020, 1100, None):
            expectations.publish_end(claim, seconds_left)
            published.append(claims.snapshot().holdings[0].ends)
    assert published[0] == published[1] < published[2]
    assert published[3] is None


async def test_a_script_is_told_its_share_and_is_flagged_but_goes_on_over_it(box, tmp_path):
    command = ["sh", "-c", 'echo "$$ $GPUTUI_MEMORY"; exec sleep 600']
    run = await scripts.start(command, tmp_path, devices=client.Request(memory=GIB))
    await until(lambda: (run.folder / "output.log").exists() and "\n" in scripts.output(run))
    pid, share = map(int, scripts.output(run).split())
    assert share == GIB
    box.change(0, running={pid: 3 * GIB}, used=3 * GIB)
    await until(lambda: status(run).over_memory)
    assert (status(run).state, "3.0 GiB of GPU 0" in status(run).over_memory) == ("running", True)
    assert sum("over its --memory" in notice.text for notice in events(run, Notice)) == 1


async def test_a_script_that_runs_out_of_a_shared_card_is_reminded_of_its_share(box, tmp_path):
    command = [*scripts.BARE_PYTHON, "-c", "raise RuntimeError('CUDA out of memory')"]
    run = await scripts.start(command, tmp_path, devices=client.Request(memory=GIB))
    assert "CUDA out of memory (with --memory 1.0 GiB," in (await run.wait()).reason
