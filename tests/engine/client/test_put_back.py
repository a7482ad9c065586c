"""`resume --all`, with real workers that are killed or signalled. The reboot is simulated."""

import signal
import struct
import time

import msgspec
import psutil
import pytest

from gputui.engine import client
from gputui.engine.devices import claims, uptime
from gputui.engine.events import Started
from gputui.engine.runs import status
from gputui.engine.runs.folder import RunFolder
from support import scripts, sweeps
from support.box import Box
from support.cards import GIB
from support.command import gputui
from support.marks import slow
from support.runs import events, reaches
from support.trainers import FOREVER
from support.waiting import until

pytestmark = pytest.mark.usefixtures("home")

QUEUE = client.Request(queue=True)
HOUR = 3600


@pytest.fixture
def go_down(home, monkeypatch, tmp_path):
    """Returns a function that signals every process at once, and then has the machine boot."""
    monkeypatch.setattr(uptime, "_LOGINS", tmp_path / "wtmp")

    async def go_down(number):
        leaders = sweeps.processes(home)
        everyone = {*leaders, *(child for one in leaders for child in one.children(recursive=True))}
        for each in (signal.SIGSTOP, number, signal.SIGCONT):
            for process in everyone:
                try:
                    process.send_signal(each)
                except psutil.NoSuchProcess:
                    continue
        await until(lambda: not sweeps.processes(home))
        await until(lambda: not any(folder.locked for folder in RunFolder.all()))
        boot = time.time()
        monkeypatch.setattr(uptime, "started", lambda: boot)

    return go_down


async def put_back(**options):
    return [result async for result in client.resume_all(**options)]


def rewrite(run, **fields):
    """Changes a dead worker's heartbeat, to make it older or another host's."""
    path = RunFolder(run.folder).heartbeat
    path.write_bytes(msgspec.json.encode(msgspec.structs.replace(status.read(path), **fields)))


async def crashed(run):
    psutil.Process((await reaches(run, "running", 1)).pid).kill()
    await run.wait()
    return run


@pytest.mark.parametrize("number", [signal.SIGKILL, *slow(signal.SIGTERM)])
async def test_runs_come_back_as_they_were_and_in_their_order(toy, go_down, number):
    stopped = await toy.start(name="stopped")
    await stopped.stop()
    paused = await toy.start(FOREVER, name="paused")
    running = await toy.start(FOREVER, name="running", devices=client.Request(towers=2))
    first = await toy.start(name="z-first", devices=QUEUE)
    await stopped.resume(devices=QUEUE)
    await stopped.stop()
    second = await toy.start(name="a-second", devices=QUEUE)
    await reaches(running, "running", 5)
    await reaches(paused, "running", 1)
    step = (await paused.pause()).step
    await until(lambda: "number 2" in RunFolder(second.folder).status().phase)
    await go_down(number)
    (running.folder / "request.json").unlink()  # as the released version leaves a run
    await first.check_removable()  # taking the lock rewrites a crashed run's heartbeat

    expected = [
        ("paused", "paused"),
        ("running", "running"),
        ("z-first", "queued"),
        ("a-second", "queued"),
    ]
    assert [(one.name, one.was) for one in await put_back(dry_run=True)] == expected
    assert not any(status.live for status in await client.list_runs())
    assert [(one.name, one.was) for one in await put_back() if one.ok] == expected
    assert await put_back() == []

    assert (await reaches(paused, "paused")).step == step
    assert len((await reaches(running, "running")).devices) == 2
    await paused.stop()
    await running.stop()
    assert [(await run.wait()).state for run in (first, second)] == ["done", "done"]
    assert events(first, Started)[0].time < events(second, Started)[0].time


@pytest.mark.soak
async def test_each_run_keeps_its_cards_and_its_terms(toy, go_down, monkeypatch, tmp_path):
    Box.install(monkeypatch, tmp_path, 5)
    requests = {
        "named": client.Request(gpus=[3]),
        "small": client.Request(memory=10 * GIB),
        "yielding": client.Request(yields=True),
        "elastic": client.Request(towers=1, max_towers=4),
    }
    runs = [await toy.start(FOREVER, name=name, devices=one) for name, one in requests.items()]

    async def placement():
        devices = [(await reaches(run, "running", 1)).devices for run in runs]
        terms = {(h.cards, h.memory, h.minimum, h.yields) for h in claims.snapshot().holdings}
        return devices, terms, [RunFolder(run.folder).request().max_towers for run in runs]

    before = await placement()
    await go_down(signal.SIGKILL)
    assert all(one.ok for one in await put_back())
    assert await placement() == before


async def test_older_crashes_and_other_hosts_runs_are_left_alone(toy, go_down):
    old, elsewhere, cut_off = [await toy.start(FOREVER, name=name) for name in "abc"]
    await crashed(old)
    await crashed(elsewhere)
    await reaches(cut_off, "running", 1)
    await go_down(signal.SIGKILL)
    rewrite(old, time=time.time() - 50 * HOUR)
    rewrite(elsewhere, host="another", time=time.time() - 48 * HOUR)
    rewrite(cut_off, time=time.time() - 48 * HOUR)  # the power was off for the weekend
    assert [one.name for one in await put_back()] == ["c"]
    assert await put_back() == []  # though the old crash is now the last that is left


async def test_a_later_login_shows_that_a_lone_run_had_crashed_before(toy, go_down, tmp_path):
    run = await crashed(await toy.start(FOREVER))
    await go_down(signal.SIGKILL)
    fell = int(time.time() - 9 * HOUR)
    rewrite(run, time=fell)

    def log(*records):
        packed = (struct.pack("=h338xi40x", kind, fell + after) for kind, after in records)
        (tmp_path / "wtmp").write_bytes(b"".join(packed))

    log((7, -HOUR), (7, HOUR), (2, 2 * HOUR))
    assert await put_back(dry_run=True) == []
    log((7, -HOUR), (1, 60), (2, 120), (7, HOUR))  # a shutdown, a boot, and a login after that
    assert len(await put_back(dry_run=True)) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_script_that_cannot_resume_is_named_and_not_run_again(go_down, tmp_path, number):
    command = ["sh", "-c", 'echo "began $0"; exec sleep 600']
    plain = await scripts.start(command, tmp_path, name="plain")
    able = await scripts.start(command, tmp_path, {"script.resume_args": "again"}, name="able")
    for run in (plain, able):
        await reaches(run, "running")
    await go_down(number)

    done = gputui("resume", "--all", expect=1)
    assert "plain (was running): it cannot resume: `gputui resume plain` would" in done.stderr
    assert done.stdout == "able (was running): resuming on CPU 0\n"
    await until(lambda: "began again" in scripts.output(able))
    assert not (await plain.status()).live


@pytest.mark.parametrize("number", slow(signal.SIGKILL, signal.SIGTERM))
async def test_a_sweep_puts_back_its_own_trials_once(toy, go_down, number):
    settings = {"sweep.pruner": "none", "sweep.parallel": 1, "toy.delay": 0.01}
    sweep = await sweeps.start(toy, {"optimizer.lr": [0.01, 0.02]}, settings)
    await sweeps.has_trials(sweep, "running")
    behind = await toy.start(name="behind", devices=QUEUE)
    await until(lambda: "number 1" in RunFolder(behind.folder).status().phase)
    await go_down(number)

    assert [(one.name, one.ok) for one in await put_back()] == [("s", True), ("behind", True)]
    assert await put_back() == []
    assert [t.state for t in (await sweeps.finished(sweep)).trials] == ["done", "done"]
    starts = [events(run, Started) for run in await sweep.runs()]
    assert [len(each) for each in starts] == [2, 1]
    await behind.wait()
    assert starts[0][1].time < events(behind, Started)[0].time


@pytest.mark.soak
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_paused_sweep_comes_back_paused(toy, go_down, number):
    sweep = await sweeps.start(toy, {"optimizer.lr": [0.01, 0.02]}, {"toy.delay": 0.05})
    await sweeps.has_trials(sweep, "running")
    await sweep.pause()
    await go_down(number)
    assert [(one.name, one.was) for one in await put_back()] == [("s", "paused")]
    status = await sweep.status()
    assert status.state == "paused" and not any(trial.live for trial in status.trials)


def test_all_takes_no_run_and_no_other_flag():
    for words in (["--all", "name"], ["--all", "--cpu"], ["name", "--dry-run"], []):
        assert "--all" in gputui("resume", *words, expect=2).stderr
    assert "nothing to put back" in gputui("resume", "--all").stderr
