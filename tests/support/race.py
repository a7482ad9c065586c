"""One user's part in a race for simulated cards: `python -m support.race FOLDER STARTS`.

Each run is a real worker with `support/race_script.py`, which is the judge of who had which card.
This prints a line of JSON for each start, once its run has ended.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import random
import sys
import time
from pathlib import Path

import psutil

from gputui.engine import client
from gputui.engine.devices.choice import DevicesBusy
from support.waiting import until

CARDS = 4
AT_ONCE = 3
SCRIPT = Path(__file__).with_name("race_script.py")


def queue_files(process):
    """Opens anew the files in the host's queue that the process has open."""
    folder, opened = os.environ["GPUTUI_QUEUE_FOLDER"], []
    for file in process.open_files():
        if file.path.startswith(folder):
            opened.append(os.open(file.path, os.O_RDONLY))
    return opened


def is_unlocked(descriptor):
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


async def kill(run):
    """Kills the worker, waits for its claim to end, and returns how many entries it had."""
    entries = []
    with contextlib.suppress(psutil.Error, OSError):
        if pid := (await run.status()).pid:
            worker = psutil.Process(pid)
            entries = queue_files(worker)
            worker.kill()
    await until(lambda: all(map(is_unlocked, entries)), "a killed run's claim to end", 60)
    for descriptor in entries:
        os.close(descriptor)
    return len(entries)


async def race(folder, number):
    dice, name = random.Random(f"{os.getuid()} {number}"), f"r{os.getuid()}-{number}"
    towers, killed = dice.choice([1, 1, 1, 2, 2, CARDS]), number % 4 == 1
    seconds = 60 if killed else dice.uniform(0.2, 1)
    command = [sys.executable, "-I", "-S", SCRIPT, folder, name, str(seconds)]
    for queue in (dice.random() < 0.8, True):
        with contextlib.suppress(DevicesBusy):
            request = client.Request(towers=towers, queue=queue)
            run = await client.run_command(command, name=name, devices=request)
            break
    report = {"name": name, "towers": towers, "arrived": time.time(), "killed": killed}
    if killed:
        if dice.random() < 0.5:  # the others are mostly killed as they wait or start
            await until((folder / f"{name}.began").exists, "the script to begin")
        await asyncio.sleep(dice.uniform(0, 1))
        report["entries"] = await kill(run)
    ended = await run.wait()
    print(json.dumps(report | {"state": ended.state, "reason": ended.reason}), flush=True)


async def main(folder, starts):
    numbers = iter(range(starts))

    async def one_after_another():
        for number in numbers:
            await race(folder, number)

    await asyncio.gather(*(one_after_another() for _ in range(AT_ONCE)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
