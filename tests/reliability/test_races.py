"""Commands at the same time, and in any order. The runs never end by themselves."""

import asyncio
import os
import signal
import subprocess

import msgspec
import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from gputui.engine import client
from gputui.engine.config import document
from gputui.engine.events import Command, Started
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from support.command import gputui
from support.runs import ENDLESS_K_MEANS, GPUTUI, events, prose, reaches
from support.trainers import FOREVER
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def start(toy):
    return lambda: toy.start(FOREVER)


@pytest.fixture
def start_k_means(tmp_path):
    np.save(tmp_path / "p.npy", np.random.default_rng(0).random((2000, 2)))
    return lambda: client.cluster(tmp_path / "p.npy", 5, settings=ENDLESS_K_MEANS)


async def test_a_set_that_lands_while_the_config_is_read_is_not_taken_for_an_edit(
    start, monkeypatch
):
    run, read, sets = await start(), document.read, ["checkpoint.keep=9"]
    await reaches(run, "running")

    def read_then_set(path):
        values = read(path)
        if sets:
            gputui("set", run.name, sets.pop())
        return values

    monkeypatch.setattr(document, "read", read_then_set)
    assert RunFolder(run.folder).edited_values() == {} and not sets


async def test_twenty_commands_and_five_viewers_at_once(start):
    run = await start()

    async def view():
        return [event.seq async for event in run.follow()]

    viewers = [asyncio.create_task(view()) for _ in range(5)]
    await reaches(run, "running")
    values = {
        "checkpoint.keep": 9,
        "checkpoint.minutes": 9.0,
        "checkpoint.every": 9999,
        "end.timeout": 9.0,
    }
    commands = [run.set({key: value}) for key, value in values.items()]
    commands += [send() for send in (run.pause, run.resume, run.reload, run.rollback) * 4]
    assert len(await asyncio.gather(*commands)) == 20
    await run.stop()

    answers = [answer.id for answer in events(run, Command)]
    assert len(answers) == len(set(answers)) == 21
    assert document.read(RunFolder(run.folder).config).items() >= values.items()
    assert not RunFolder(run.folder).unapplied_edits()
    whole = list(range(1, len(events(run)) + 1))
    assert await asyncio.gather(*viewers) == [whole] * 5


async def test_a_command_that_meets_a_change_of_workers_is_still_answered(start):
    run = await start()
    pid = (await reaches(run, "running")).pid
    os.kill(pid, signal.SIGSTOP)
    pausing = asyncio.create_task(run.pause())
    await until(RunFolder(run.folder).inbox.pending)
    # This loop is held up meanwhile, so the waiting command never sees the run without a worker.
    os.kill(pid, signal.SIGKILL)
    gputui("wait", run.name, expect=1)
    resumes = [subprocess.Popen([GPUTUI, "resume", run.name, "--detach"]) for _ in range(2)]
    assert [process.wait() for process in resumes] == [0, 0]
    async with asyncio.timeout(120):
        assert (await pausing).text == "paused"
    assert len(events(run, Started)) == 2


async def test_two_runs_prepare_one_corpus_at_once(tmp_path, home):
    (tmp_path / "my.txt").write_bytes(prose(3_000_000))
    runs = await asyncio.gather(*(client.train(tmp_path / "my.txt") for _ in range(2)))
    for run in runs:
        await run.stop(force=True)
    assert sorted(run.name for run in runs) == ["my", "my-2"]
    copies = [next(run.folder.glob("data/*.bytes")).read_bytes() for run in runs]
    assert copies[0] == copies[1] and copies[0].startswith(prose(3_000_000))
    assert len(list(home.glob("cache/*.bytes"))) == 1


async def test_a_hung_worker_is_killed_by_force_and_a_recycled_pid_never(start):
    run = await start()
    folder, pid = RunFolder(run.folder), (await reaches(run, "running")).pid
    os.kill(pid, signal.SIGSTOP)
    assert "--force" in gputui("stop", run.name, "--timeout", 0.1, expect=4).stderr
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        beat = msgspec.structs.replace(status.read(folder.heartbeat), pid=stranger.pid)
        status.write(folder.heartbeat, beat)
        assert "killed" in gputui("stop", run.name, "--force").stdout
        await until(lambda: not psutil.pid_exists(pid))
        assert (await run.status()).state == "stopped"

        status.write(folder.heartbeat, beat)
        assert (await run.status()).state == "crashed"
        assert (await run.stop(force=True)).text == "already crashed"
        await run.remove()
        assert stranger.poll() is None


class Commands(RuleBasedStateMachine):
    """A real run, beside all that a user should need to know of it."""

    start = None

    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.do = self.loop.run_until_complete
        self.run = self.do(type(self).start())
        self.do(reaches(self.run, "running"))
        self.state, self.keep, self.safe_step = "running", 3, 0

    def teardown(self):
        self.do(self.run.stop(force=True))
        self.loop.close()

    @property
    def live(self):
        return self.state in ("running", "paused")

    def refused(self, command, cause):
        with pytest.raises(client.InputError, match=cause):
            self.do(command)

    @rule()
    def pause(self):
        if not self.live:
            return self.refused(self.run.pause(), f"is {self.state}")
        self.safe_step, self.state = self.do(self.run.pause()).step, "paused"

    @rule()
    def resume(self):
        self.do(self.run.resume())
        assert self.do(reaches(self.run, "running")).step >= self.safe_step
        self.state = "running"

    @rule()
    def stop(self):
        step = self.do(self.run.stop()).step
        if self.live:
            self.safe_step, self.state = step, "stopped"

    @precondition(lambda self: self.live)
    @rule()
    def kill(self):
        os.kill(self.do(self.run.status()).pid, signal.SIGKILL)
        self.do(self.run.wait())
        self.state = "crashed"

    @rule(keep=st.integers(0, 6), by_hand=st.booleans())
    def change(self, keep, by_hand):
        if keep < 2:
            return self.refused(self.run.set({"checkpoint.keep": keep}), "checkpoint.keep must be")
        if by_hand:
            document.update(RunFolder(self.run.folder).config, {"checkpoint.keep": keep})
        self.do(self.run.reload() if by_hand else self.run.set({"checkpoint.keep": keep}))
        self.keep = keep

    @rule()
    def roll_back(self):
        self.do(self.run.rollback())

    @precondition(lambda self: self.live)
    @rule()
    def remove(self):
        self.refused(self.run.remove(), "gputui stop")

    @invariant()
    def agrees(self):
        observed, folder = self.do(self.run.status()), RunFolder(self.run.folder)
        assert (observed.state, folder.locked) == (self.state, self.live)
        assert observed.step >= self.safe_step
        assert self.state != "paused" or observed.step == self.safe_step
        assert self.do(self.run.config()).checkpoint.keep == self.keep
        assert document.read(folder.config)["checkpoint.keep"] == self.keep


@pytest.mark.parametrize(
    ("starter", "examples"),
    [("start", 2), pytest.param("start_k_means", 15, marks=pytest.mark.soak)],
)
def test_any_sequence_of_commands_follows_the_states(request, monkeypatch, starter, examples):
    monkeypatch.setattr(Commands, "start", request.getfixturevalue(starter))
    chosen = settings(
        max_examples=examples, stateful_step_count=25, suppress_health_check=list(HealthCheck)
    )
    run_machine(Commands, settings=chosen)
