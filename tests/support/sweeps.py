"""Small real sweeps, and ways to look into them."""

import psutil

from gputui.engine import client
from support.waiting import DEADLINE, until

QUICK = {"train.steps": 90, "gate.patience": 0, "toy.delay": 0.0, "tensorboard.enabled": False}


async def start(toy, over, settings=None, name="s", **options):
    """Starts a sweep of the toy. Its loss falls the faster, the nearer the rate is to 0.02."""
    swept = {key: v for key, v in toy.settings(QUICK | (settings or {})).items() if key not in over}
    return await client.sweep(name, over, settings=swept, **options)


async def finished(sweep, state="done"):
    status = await sweep.wait(DEADLINE)
    assert status.state == state, f"{status.reason}\n{(sweep.folder / 'driver.log').read_text()}"
    return status


async def has_trials(sweep, *states):
    """The sweep's status, once its trials begin with those in these states."""

    async def look():
        status = await sweep.status()
        return tuple(trial.state for trial in status.trials[: len(states)]) == states and status

    return await until(look, f"trials that are {states}")


def processes(home):
    """The living drivers and workers under `home`."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(word.startswith(f"{home}/runs/") for word in process.info["cmdline"] or [])
    ]
