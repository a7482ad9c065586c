"""Driving the sample scripts for Trainer and Lightning, which wait at a moment when told to."""

import asyncio
import contextlib
import json

import pytest

from gputui.engine.devices import choice
from gputui.engine.devices.choice import Request
from gputui.engine.events import Logged, Notice, Started, Step
from support import cards
from support.runs import events, kill_workers
from support.scripts import output, run_alone, start
from support.waiting import until

PATIENCE = 300
"""Seconds. Importing a framework is slow on a busy machine."""


def on_a_card(monkeypatch, users_cards):
    """The request for a real card, which scripts that are run alone then see too."""
    cards.reveal(monkeypatch, users_cards)
    if not (visible := choice.visible()):
        pytest.skip("there is no card")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible[0].uuid)
    return Request(gpus=[visible[0].uuid])


def result(folder, rank=0):
    """What the script wrote after its training, or None if it has not come so far."""
    path = folder / f"result-{rank}.json"
    return json.loads(path.read_text()) if path.exists() else None


def result_alone(command, folder):
    (folder / "alone").mkdir()
    run_alone(command, folder / "alone")
    return result(folder / "alone")


@contextlib.asynccontextmanager
async def _held(folder, moment, begin):
    (folder / f"hold-{moment}").touch()
    run = await begin()

    async def is_held():
        assert (await run.status()).live, output(run)
        return (folder / f"held-{moment}").exists()

    await until(is_held, moment)
    yield run
    for name in ("hold", "held"):
        (folder / f"{name}-{moment}").unlink()


def started_until(moment, command, folder, settings=None, devices=None):
    """Starts a run, and keeps its script at `moment`, such as "step-3", within the block."""
    return _held(folder, moment, lambda: start(command, folder, settings, devices=devices))


def resumed_until(moment, run, folder):
    async def resume():
        await run.resume()
        return run

    return _held(folder, moment, resume)


async def stop_when(held):
    """Stops a run while its script is held. Returns the run and the step that it stopped at."""

    async def is_asked():
        return (await run.status()).phase == "waiting for the script to save"

    async with held as run:
        stopping = asyncio.create_task(run.stop(PATIENCE))
        await until(is_asked, "the request to save")
    await stopping
    status = await run.wait(PATIENCE)
    assert status.state == "stopped", output(run)
    return run, status.step


async def crash_when(held, home, *, step):
    """Kills the worker while its script is held, once it has recorded all that came before."""

    async def is_recorded():
        return (await run.status()).step == step

    async with held as run:
        await until(is_recorded, f"step {step}")
        await run.set({"script.kill_timeout": 9})  # the reply follows all earlier reports
        kill_workers(home)
        assert (await run.wait(PATIENCE)).state == "crashed"
    return run


async def finish(run, *, resume=True):
    if resume:
        await run.resume()
    status = await run.wait(PATIENCE)
    assert status.state == "done", output(run)
    assert not [notice for notice in events(run, Notice) if "switched" in notice.text]
    return status


def _kept(run, kind):
    """The events of a kind, without those that a later start has abandoned."""
    kept = []
    for event in events(run, kind | Started):
        if isinstance(event, kind):
            kept.append(event)
        elif event.rewind:
            kept = [earlier for earlier in kept if earlier.step <= event.step]
    return kept


def logged(run, name):
    """A figure's values by step."""
    return {e.step: e.metrics[name] for e in _kept(run, Logged) if name in e.metrics}


def assert_curve(run, losses):
    """Each point of the curve must be the mean of the script's losses since the point before."""
    points = _kept(run, Step)
    ends = [point.step for point in points]
    assert ends == sorted(set(ends)) and ends[-1] == len(losses)
    rewinds = [event.step for event in events(run, Started) if event.rewind]
    # A rewind to an earlier step abandons the restarts beyond it.
    restarts = [step for index, step in enumerate(rewinds) if step == min(rewinds[index:])]
    for before, point in zip([0, *ends], points, strict=False):
        first = max([before, *(step for step in restarts if step < point.step)])
        window = losses[first : point.step]
        assert point.loss == pytest.approx(sum(window) / len(window), abs=2e-4), point.step
