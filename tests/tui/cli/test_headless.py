"""Signals, pipes and exit codes."""

import json
import signal
import subprocess

import psutil
import pytest

from gputui.engine import client
from support.command import gputui, json_lines
from support.runs import GPUTUI, reaches
from support.trainers import FOREVER

pytestmark = pytest.mark.usefixtures("home")


def following(*words, until):
    """The command, once it has printed an event of this kind."""
    process = subprocess.Popen([GPUTUI, *map(str, words)], stdout=subprocess.PIPE, text=True)
    next(line for line in process.stdout if json.loads(line)["event"] == until)
    return process


async def keeps_going(run):
    return await reaches(run, "running", step=(await run.status()).step + 50)


async def test_only_the_command_that_set_a_run_going_stops_it_when_interrupted(trainer):
    starter = following("train", "--name", "a", *trainer.flags(FOREVER), until="step")
    run = await client.open_run("a")
    starter.send_signal(signal.SIGHUP)
    starter.communicate(timeout=120)
    await keeps_going(run)

    for words, until in [(["watch", "a"], "step"), (["resume", "a"], "command")]:
        onlooker = following(*words, until=until)
        onlooker.send_signal(signal.SIGINT)
        onlooker.communicate(timeout=120)
        assert onlooker.returncode == 130
    reader = following("watch", "a", until="step")
    reader.stdout.close()
    assert reader.wait(timeout=120) == 0
    worker = (await keeps_going(run)).pid
    assert "still running" in gputui("wait", "a", "--timeout", "0.1", expect=4).stderr

    assert "paused" in gputui("pause", "a").stdout
    assert "optimizer.lr = 0.0001" in gputui("set", "a", "optimizer.lr=1e-4").stdout
    assert "nothing has changed" in gputui("reload", "a").stdout
    owner = following("resume", "a", until="step")
    owner.send_signal(signal.SIGTERM)
    last = json_lines(owner.stdout.read())[-1]
    assert (owner.wait(timeout=120), last["event"], last["state"]) == (3, "ended", "stopped")
    gputui("wait", "a", expect=3)

    assert gputui("resume", "a", "--detach").stdout == "a\n"
    reply, step = gputui("stop", "a").stdout, (await run.status()).step
    assert f"a at step {step:,}: stopped" in reply
    assert step == last["step"] or trainer.task == "toy"  # TensorFlow was still loading
    assert not psutil.pid_exists(worker) or psutil.Process(worker).status() == "zombie"
    gputui("remove", "a")
    assert json.loads(gputui("list", "--json").stdout) == []


def test_a_loss_that_stays_non_finite_exits_1_with_valid_json(trainer):
    done = gputui("train", *trainer.flags(FOREVER | {"optimizer.lr": 1e38}), expect=1)
    events = json_lines(done.stdout)
    rejections = [e for e in events if e["event"] == "decision" and not e["accepted"]]
    assert [event["valid_loss"] for event in rejections] == [None] * 5
    assert events[-1]["state"] == "failed"
    where = trainer.choose(toy="", lm=" on tower 0 (CPU 0)")
    assert f"non-finite loss{where} at step" in events[-1]["reason"]
    assert "Traceback" not in done.stderr


@pytest.mark.soak
def test_the_demo_recovers_from_a_real_rejection_and_writes_english(home):
    events = json_lines(gputui("demo", timeout=400).stdout)
    decisions = [event for event in events if event["event"] == "decision"]
    rejected = next(decision for decision in decisions if not decision["accepted"])
    assert rejected["valid_loss"] > rejected["best_loss"] > decisions[-1]["best_loss"] + 0.1
    assert rejected["lr"] == decisions[0]["lr"] / 2
    assert events[0]["devices"] == ["CPU 0", "CPU 1"]

    known = set((home / "demo.txt").read_text().split())
    words = [event for event in events if event["event"] == "sample"][-1]["text"].split()
    words = [word for word in words if word.isalpha()]
    assert len(words) > 15
    assert sum(word in known for word in words) / len(words) > 0.7
