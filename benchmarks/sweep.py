"""Compares a sweep that stops trials early with the same trials run in full, on the CPU.

    python benchmarks/sweep.py input.txt

The text is meant to be tinyshakespeare. Both sides run `--parallel` trials at a time, each on one
thread, and are timed from the first command to the last worker's end.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from gputui.engine import client

SPACE = {"optimizer.lr": "1e-4..1e-1:log", "model.width": "64,128,256"}
SETTINGS = {"valid.fraction": 0.03, "valid.rounds": 9, "sample.length": 0}
ON_CPU = client.Request(cpu=True)


class Outcome(NamedTuple):
    best_loss: float
    steps: int
    seconds: float


async def swept(
    settings: dict[str, Any], trials: int, parallel: int
) -> tuple[Outcome, list[client.Trial]]:
    start = time.perf_counter()
    settings = settings | {"sweep.parallel": parallel}
    sweep = await client.sweep("sweep", SPACE, trials=trials, devices=ON_CPU, settings=settings)
    status = await sweep.wait()
    seconds, best = time.perf_counter() - start, status.best_trial
    if status.state != "done" or not best or best.best_loss is None:
        raise SystemExit(f"the sweep is {status.state}: {status.reason}")
    steps = sum(trial.step for trial in status.trials)
    return Outcome(best.best_loss, steps, seconds), status.trials


async def in_full(settings: dict[str, Any], trials: list[client.Trial], parallel: int) -> Outcome:
    """Run each trial's settings as a plain run. The gate may end one early, as it always may."""
    start, slots = time.perf_counter(), asyncio.Semaphore(parallel)

    async def run(trial: client.Trial) -> client.Status:
        async with slots:
            started = await client.train(devices=ON_CPU, settings=settings | trial.settings)
            return await started.wait()

    ended = await asyncio.gather(*map(run, trials))
    best = min(status.best_loss for status in ended if status.best_loss is not None)
    return Outcome(best, sum(status.step for status in ended), time.perf_counter() - start)


async def measure(args: argparse.Namespace) -> None:
    ratios = []
    for seed in args.seeds:
        settings = SETTINGS | {"data.train": args.text, "train.steps": args.steps, "seed": seed}
        with tempfile.TemporaryDirectory() as home:
            os.environ["GPUTUI_HOME"] = home
            ours, trials = await swept(settings, args.trials, args.parallel)
            full = await in_full(settings, trials, args.parallel)
        ratios.append([a / b for a, b in zip(ours, full, strict=True)])
        print(
            f"seed {seed}: loss {ours.best_loss:.4f} against {full.best_loss:.4f}, "
            f"{ours.steps:,} steps against {full.steps:,}, "
            f"{ours.seconds:.0f} s against {full.seconds:.0f} s",
            flush=True,
        )
    loss, steps, seconds = map(statistics.median, zip(*ratios, strict=True))
    print(f"median: loss {loss - 1:+.2%}, {steps:.1%} of the steps, {seconds:.1%} of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=450, help="the length of a trial")
    parser.add_argument("--trials", type=int, default=27)
    parser.add_argument("--parallel", type=int, default=2)
    args = parser.parse_args()
    for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable] = "1"
    asyncio.run(measure(args))


if __name__ == "__main__":
    main()
