"""A sweep's driver and its trials are killed at random moments."""

import asyncio
import contextlib
import random

import psutil
import pytest

from gputui.engine import client
from gputui.engine.events import Ended, Started
from support import sweeps
from support.runs import arrays, events
from support.waiting import until


@pytest.mark.parametrize(
    ("seed", "trials", "kills"),
    [(0, 2, 3), *(pytest.param(seed, 12, 25, marks=pytest.mark.soak) for seed in (1, 2))],
)
async def test_kills_lose_no_finished_trial_repeat_none_and_leave_no_process(
    toy, home, seed, trials, kills
):
    chance = random.Random(seed)
    rates = [0.02 / 1.5**power for power in chance.sample(range(trials), trials)]
    settings = {"toy.delay": 0.002, "toy.all_arrays": True, "sweep.parallel": 2}
    sweep = await sweeps.start(toy, {"optimizer.lr": rates}, settings)
    finished, crashes = {}, 0
    for kill in range(kills):
        await asyncio.sleep(chance.uniform(0.1, 0.9))  # this picks the moment, and awaits nothing
        finished |= {t.name: t.value for t in (await sweep.status()).trials if t.state == "done"}
        living = sweeps.processes(home)
        drivers = [p for p in living if str(sweep.folder) in p.info["cmdline"]]
        for victim in drivers if kill % 2 == 0 else chance.sample(living, min(len(living), 1)):
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
            await until(lambda gone=victim: gone not in sweeps.processes(home))
        if (await sweep.status()).state == "crashed":
            crashes += 1
            if kill % 4 == 0:  # with no driver, the trials stop by themselves at their next rung
                await until(lambda: not sweeps.processes(home))
            await sweep.resume()
    if (await sweep.wait()).state == "crashed":
        await sweep.resume()
    status = await sweeps.finished(sweep)
    await until(lambda: not sweeps.processes(home))

    assert crashes and [trial.settings["optimizer.lr"] for trial in status.trials] == rates
    assert len(await client.list_runs()) == trials
    assert finished.items() <= {t.name: t.value for t in status.trials if t.state == "done"}.items()
    for run in await sweep.runs():
        is_done = [getattr(event, "state", "") == "done" for event in events(run, Started | Ended)]
        assert not any(is_done[:-1])
    best = await client.open_run(status.best)
    alone = await client.train(config=best.folder / "config.toml", name="alone")
    await alone.wait()
    assert arrays(best)["weights/linear"].tobytes() == arrays(alone)["weights/linear"].tobytes()
