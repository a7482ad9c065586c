"""200 SIGKILLs of real commands and workers, at random and at the worst moments."""

import asyncio
import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import time

import numpy as np
import pytest

from gputui.engine import client, files
from gputui.engine.config import document
from gputui.engine.events import Command, Decision, Step
from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from support import pairs
from support.runs import GPUTUI, TINY, arrays, events, prose, reaches
from support.specs import identical
from support.waiting import DEADLINE

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("home")]

MOMENTS = ["starting", "saving", "validating", "rolling back", "commanded", "preparing", "any"]
TWO = client.Request(towers=2)
# Short rounds at a rate that stays too high, so that the gate is always rejecting some.
RESTLESS = {
    "train.steps": 10**9,
    "schedule.name": "constant",
    "schedule.warmup": 0,
    "optimizer.lr": 0.1,
    "optimizer.min_lr": 0.03,
    "model.dropout": 0.1,
    "gate.patience": 0,
    "valid.every": 7,
    "checkpoint.every": 5,
}


def starter(task, folder):
    """Starts a run of this task, the same every time."""
    path, chance = folder / "data.txt", np.random.default_rng(0)
    if task == "kmeans":
        np.save(path := folder / "data.npy", chance.random((40_000, 2)))
        settings = {"checkpoint.every": 3, "kmeans.breath": 8}
        return lambda: client.cluster(path, 40, devices=TWO, settings=settings)
    if task == "frames":
        np.savez(
            path := folder / "data.npz", features=chance.random((99, 4)), labels=[0, 1, 2] * 33
        )
        given = {"frames": path, "settings": RESTLESS | {"train.batch_size": 8}}
    elif task == "translation":
        given = {"bitext": pairs.write_pairs(path, pairs.sources(200))}
        given["settings"] = pairs.SMALL | RESTLESS
    else:
        path.write_bytes(prose())
        own = {"train.mode": "downpour"} if task == "downpour" else {"optimizer.name": "muon"}
        given = {"corpus": path, "settings": TINY | RESTLESS | own}
    return lambda: client.train(devices=TWO, **given)


class Killer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.kills = collections.Counter()
        self.minutes = itertools.count(100)
        self.start_seconds = 1.0

    def take(self, run):
        self.run, self.folder, self.acknowledged = run, RunFolder(run.folder), None

    async def strike(self, moment):
        """False if the run was done first."""
        began, pid = time.monotonic(), (await self.run.status()).pid
        reader = journal.Reader(self.folder.journal, self.run.mark())

        def next_event(wanted):
            return self.spin(lambda: any(map(wanted, reader.read())))

        command = None
        if moment == "starting":
            await asyncio.sleep(self.chance.uniform(0, self.start_seconds))
        elif next_event(lambda event: isinstance(event, Step)):
            self.start_seconds = time.monotonic() - began
            if moment == "saving":
                self.spin(lambda: any(self.folder.path.glob("checkpoints/.*.part")))
            elif moment == "validating":  # a round's last steps are reported just before
                next_event(lambda event: isinstance(event, Step) and event.step % 7 == 0)
            elif moment == "rolling back":
                next_event(lambda event: isinstance(event, Decision) and not event.accepted)
            elif moment == "commanded":
                await self.command()
                command = asyncio.create_task(self.command())
                while not (self.folder.inbox.pending() or command.done()):
                    await asyncio.sleep(0)
            elif moment == "preparing":
                self.kill_a_reload()
            time.sleep(self.chance.uniform(0, {"any": 0.5, "commanded": 0.02}.get(moment, 0.002)))
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        state = (await self.run.wait()).state
        if command:
            await command
        assert state in ("crashed", "done"), (await self.run.status()).reason
        self.kills[moment] += state == "crashed"
        return state == "crashed"

    def spin(self, condition):
        """As fast as can be, since the moments are short. False if the worker has ended."""
        deadline = time.monotonic() + DEADLINE
        while not condition():
            assert time.monotonic() < deadline
            if not self.folder.locked:
                return False
            time.sleep(0.0005)
        return True

    async def command(self):
        """A change that does nothing to the weights."""
        value = float(next(self.minutes))
        try:
            await self.run.set({"checkpoint.minutes": value})
        except client.GputuiError as error:
            assert "the change is recorded" in str(error)
        self.acknowledged = value

    def kill_a_reload(self):
        """While it prepares the same data again."""
        for path in files.home().glob("cache/*.json"):
            path.unlink()
        drafts = set(files.home().glob("cache/.*.part"))
        with subprocess.Popen([GPUTUI, "reload", self.run.name], stdout=subprocess.DEVNULL) as own:
            self.spin(lambda: own.poll() is not None or {*files.home().glob("cache/.*")} - drafts)
            own.kill()

    async def check_commands(self):
        answers = collections.Counter(answer.id for answer in events(self.run, Command))
        assert max(answers.values(), default=1) == 1
        if self.acknowledged:
            assert (await self.run.config()).checkpoint.minutes == self.acknowledged
            assert document.read(self.folder.config)["checkpoint.minutes"] == self.acknowledged


async def done(run):
    status = await run.wait(10 * DEADLINE)
    assert status.state == "done", status.reason


@pytest.mark.parametrize(
    ("task", "count"), [("lm", 28), ("translation", 14), ("frames", 28), ("downpour", 14)]
)
async def test_killed_training_ends_as_unbroken_training_does(tmp_path, task, count):
    start, killer = starter(task, tmp_path), Killer(task)
    killer.take(run := await start())
    for moment in itertools.islice(itertools.cycle(reversed(MOMENTS)), count):
        assert await killer.strike(moment)
        await killer.check_commands()
        await run.resume()
    await reaches(run, "running")
    limit = {"train.steps": (await run.pause()).step + 10}
    await run.resume(limit)
    await done(run)
    await killer.check_commands()
    print(task, dict(killer.kills), limit)
    if task == "downpour":
        return
    unbroken = await start()
    await unbroken.set(limit)
    await done(unbroken)
    for checkpoint in ("latest", "best"):
        assert identical(arrays(run, checkpoint), arrays(unbroken, checkpoint))


async def test_killed_k_means_ends_as_unbroken_k_means_does(tmp_path):
    start, killer = starter("kmeans", tmp_path), Killer("kmeans")
    await done(unbroken := await start())
    moments = itertools.cycle(MOMENTS)
    while killer.kills.total() < 116:
        killer.take(run := await start())
        while killer.kills.total() < 116 and await killer.strike(next(moments)):
            await killer.check_commands()
            await run.resume()
        await done(run)
        await killer.check_commands()
        assert identical(arrays(run), arrays(unbroken))
    print(dict(killer.kills))
