"""The queue and the end command, with real workers."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from gputui.engine import client
from gputui.engine.devices import claims
from gputui.engine.events import Ended, Notice, Started
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from support.runs import events
from support.waiting import until

QUEUE = client.Request(queue=True)


@pytest.fixture
def points(tmp_path, home):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((200, 2)))
    return tmp_path / "p.npy"


async def queued_at(run, place):
    await until(lambda: f"number {place} in" in RunFolder(run.folder).status().phase)
    return await run.status()


def notices(run):
    return "\n".join(notice.text for notice in events(run, Notice))


async def test_queued_runs_go_in_order_and_can_be_steered_while_they_wait(toy, points, tmp_path):
    hostile = "$(touch pasted) `x`"
    report = f'echo "$GPUTUI_RUN|$GPUTUI_STATE|$GPUTUI_STEP" > {tmp_path}/told; exec sleep 600'
    with claims.reserve(client.Request())[1]:
        killed = await client.cluster(points, 3, devices=QUEUE)
        first, second = [await toy.start(name=name, devices=QUEUE) for name in (hostile, "second")]
        waiting = await queued_at(second, 3)
        assert (waiting.state, waiting.phase.split(",")[0]) == ("queued", "waiting for the CPU")
        pid = (await queued_at(killed, 1)).pid
        assert "numba" not in Path(f"/proc/{pid}/maps").read_text()
        os.kill(pid, signal.SIGKILL)
        await queued_at(second, 2)

        assert (await second.resume()).text == "already queued"
        with pytest.raises(client.InputError, match="nothing to pause yet"):
            await second.pause()
        reply = await second.set({"train.epochs": 1, "end.command": "exit 7"})
        assert "when the run starts" in reply.text
        await first.set({"end.command": report, "end.timeout": 3})
        await second.stop()
        assert (await second.status()).state == "stopped"
        assert "queued" in (await second.resume(devices=QUEUE)).text

    ends = [await run.wait(timeout=120) for run in (first, second)]
    assert [end.state for end in ends] == ["done", "done"]
    assert events(first, Ended)[0].time <= events(second, Started)[0].time
    assert [end.reason for end in ends] == ["reached epoch 3", "reached epoch 1"]

    await until(lambda: "end.command failed with exit code 7" in notices(second))
    await until(lambda: "end.command was killed after 3 s" in notices(first))
    assert (tmp_path / "told").read_text() == f"{hostile}|done|{ends[0].step}\n"
    assert not (first.folder / "pasted").exists() and not claims.unavailable()


def test_a_long_wait_is_no_stall():
    beat = status.Heartbeat(state="queued", time=10_000, moved=0)
    assert status.observe(beat, locked=True, now=10_001, host=beat.host).state == "queued"
