"""The keys that steer a run, against a real worker. The tests share it, and leave it running."""

import asyncio

import pytest

from gputui.engine import client
from gputui.engine.config import document
from gputui.engine.events import Command
from support.runs import ENDLESS, events, reaches
from support.waiting import until


@pytest.fixture(scope="module")
def shared_run(corpus):
    devices = client.Request(towers=2)
    run = asyncio.run(client.train(corpus, name="steered", devices=devices, settings=ENDLESS))
    yield run
    asyncio.run(run.stop())


@pytest.fixture
async def run(shared_run):
    await shared_run.resume()
    await reaches(shared_run, "running", step=1)
    return shared_run


async def test_a_live_run_fills_the_screen(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.sees("steered · mlstm · mirrored × 2 loss ")
        await viewer.sees("0 CPU 0 0–3", "Towers")
        await viewer.sees("1 CPU 1 4–7", "Towers")
        await viewer.sees("round train valid", "Ledger")
        await viewer.loses(viewer.words("LossChart"), "LossChart")


async def test_p_pauses_and_then_resumes(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("p")
        await viewer.sees("‖ paused", "RunHeader")
        await viewer.sees("p resume", "KeyLine")
        paused = await reaches(run, "paused")
        await viewer.sees(f"step {paused.step:,}: paused", "Toast")
        await viewer.press("p")
        await reaches(run, "running", step=paused.step + 1)
        await viewer.sees("p pause", "KeyLine")


async def test_two_quick_presses_of_p_leave_the_run_going(run, dashboard):
    before = len(events(run, Command))
    async with dashboard(run) as viewer:
        viewer.app.simulate_key("p")
        viewer.app.simulate_key("p")
        await until(lambda: len(events(run, Command)) == before + 2, "both answers")
    assert [answer.reason for answer in events(run, Command)[before:]] == ["paused", "resumed"]


async def test_l_sets_the_rate_once_a_refused_value_is_corrected(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("l", *"-1e-4", "enter")
        await viewer.sees("optimizer.lr must be a number from 0 up, not -0.0001")
        await viewer.press("home", "delete", "enter")
        await viewer.sees("optimizer.lr", "Toast")
        await viewer.loses("Learning rate")
    assert (await run.config()).optimizer.lr == 1e-4


async def test_escape_leaves_the_rate_alone_and_typing_presses_no_keys(run, dashboard):
    before = events(run, Command)
    async with dashboard(run) as viewer:
        await viewer.press("l", *"pq")
        await viewer.sees("pq", "Input")
        await viewer.press("escape")
        await viewer.sees("● running", "RunHeader")
    assert events(run, Command) == before


async def test_r_applies_the_edited_config(run, dashboard):
    document.update(run.folder / "config.toml", {"optimizer.clip_norm": 0.5})
    async with dashboard(run) as viewer:
        await viewer.press("r")
        await viewer.sees("optimizer.clip_norm", "Toast")
    assert (await run.config()).optimizer.clip_norm == 0.5


async def test_s_stops_only_once_confirmed_and_p_starts_the_run_again(run, dashboard):
    async with dashboard(run) as viewer:
        await viewer.press("s")
        await viewer.sees("Stop steered?")
        await viewer.press("n")
        await reaches(run, "running", step=(await run.status()).step + 1)
        await viewer.press("s", "y")
        await viewer.sees("■ stopped", "RunHeader")
        stopped = await run.wait()
        await viewer.press("p")
        await viewer.sees("◐ starting", "RunHeader")
        await reaches(run, "running", step=stopped.step + 1)
        await viewer.sees("● running", "RunHeader")
