"""A task in one file, which the source knows nothing of, gets all that general code offers."""

import json
import os
import signal
from pathlib import Path

import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Started
from support.command import gputui, json_lines
from support.runs import arrays, events, reaches
from support.specs import identical
from support.terminal import Terminal
from support.trainers import EPOCH, FOREVER

pytestmark = pytest.mark.usefixtures("home")


def status(name):
    return json.loads(gputui("status", name, "--json").stdout)


def test_train_starts_it_and_the_gate_judges_its_rounds(toy):
    journal = json_lines(gputui("train", "--towers", 2, *toy.flags()).stdout)
    decisions = [event for event in journal if event["event"] == "decision"]
    assert [decision["step"] for decision in decisions] == [0, EPOCH, 2 * EPOCH, 3 * EPOCH]
    assert decisions[-1]["best_loss"] < decisions[0]["valid_loss"] / 10
    step = next(event for event in journal if event["event"] == "step")
    assert [tower["rows"] for tower in step["towers"]] == [[0, 4], [4, 8]]
    assert status("table").items() >= {"task": "toy", "model": "linear", "state": "done"}.items()
    assert "table is a toy run" in gputui("sample", "table", expect=2).stderr


async def test_it_queues_is_steered_and_loads_no_framework(toy):
    with claims.reserve(client.Request())[1]:
        gputui("train", "--queue", "--detach", *toy.flags(FOREVER))
        run = await client.open_run("table")
        await reaches(run, "queued")
    pid = (await reaches(run, "running", step=1)).pid
    libraries = Path(f"/proc/{pid}/maps").read_text()
    assert "numpy" in libraries and "tensorflow" not in libraries and "numba" not in libraries

    gputui("pause", "table")
    gputui("set", "table", "optimizer.lr=0.125", "toy.delay=0.5")
    assert status("table").items() >= {"state": "paused", "lr": 0.125}.items()
    assert (await run.config()).toy.delay == 0.5
    assert "no use for kmeans.tol" in gputui("set", "table", "kmeans.tol=1", expect=2).stderr
    gputui("stop", "table")
    assert (await run.status()).state == "stopped"


async def test_it_resumes_bit_for_bit_after_a_kill(toy):
    settings = FOREVER | {"gate.policy": "off", "checkpoint.every": 10}
    gputui("train", "--name", "killed", "--detach", "--towers", 2, *toy.flags(settings))
    killed = await client.open_run("killed")
    os.kill((await reaches(killed, step=20)).pid, signal.SIGKILL)
    gputui("wait", "killed", expect=1)

    limit = (await killed.status()).step + 400  # well beyond the last heartbeat
    gputui("resume", "killed", "--set", f"train.steps={limit}", "--set", "toy.delay=0")
    settings |= {"train.steps": limit, "toy.delay": 0}
    gputui("train", "--name", "unbroken", "--towers", 2, *toy.flags(settings))
    assert 0 < events(killed, Started)[1].step < limit
    assert identical(arrays(killed), arrays(await client.open_run("unbroken")))


async def test_the_dashboard_shows_and_steers_it(toy):
    run = await toy.start(FOREVER)
    with Terminal(run) as terminal:
        for text in ("table · linear", "running", "CPU 0", "decisions"):
            await terminal.sees(text)
        await terminal.send(b"p")
        await reaches(run, "paused")
        await terminal.sees("p resume")
        await terminal.send(b"q")
        assert await terminal.exit_code() == 0


async def test_a_run_of_an_unknown_task_is_listed_but_neither_resumed_nor_shown(toy, monkeypatch):
    run = await toy.start({"train.steps": 1})
    await run.wait()
    monkeypatch.delenv("GPUTUI_TASKS")

    (listed,) = json.loads(gputui("list", "--json").stdout)
    assert (listed["task"], listed["state"]) == ("toy", "done")
    assert "table" in gputui("list").stdout
    refusal = "unknown task 'toy': this gputui knows lm, tokens, translation, frames"
    for words in (["resume", "table"], ["fork", "table", "new"], ["sample", "table"]):
        assert refusal in gputui(*words, expect=2).stderr
    with Terminal(run) as terminal:
        assert await terminal.exit_code() == 2
        assert refusal.encode() in terminal.output
