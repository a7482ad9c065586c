"""Compares downpour with mirrored towers: how well each learns, and what a slow tower costs.

    python benchmarks/downpour.py --text tinyshakespeare/input.txt --eutrans DIR

DIR holds training and dev, each as .es and .en. Run it with nothing else running.
"""

import argparse
import asyncio
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from gputui.engine import client
from gputui.engine.client import run_request
from gputui.engine.config import keys
from gputui.engine.devices.device import cpus
from gputui.engine.events import Step
from gputui.engine.tasks.translation.data import read_lines

TOWERS = 4
SLOWDOWN = 5
MODES = ("mirrored", "downpour")


async def compare_learning(name: str, settings: keys.Values, **files: Path) -> None:
    """Train each mode on the same batches. One mirrored tower gives the same result as several."""
    losses = []
    for mode in MODES:
        devices = client.Request(towers=TOWERS if mode == "downpour" else 1)
        run = await client.train(**files, devices=devices, settings=settings | {"train.mode": mode})
        steps = [event async for event in run.follow() if isinstance(event, Step)]
        status = await run.status()
        losses.append(status.best_loss)
        print(
            f"{name}, {mode}: {status.reason}; validation loss {status.best_loss:.4f} after "
            f"{steps[-1].tokens:,} tokens"
        )
    print(f"{name}: downpour's loss is {losses[1] / losses[0] - 1:+.1%} of mirrored's")


def as_bitext(folder: Path, name: str, work: Path) -> Path:
    sides = (read_lines(folder / f"{name}.{side}")[0] for side in ("es", "en"))
    path = work / f"{name}.txt"
    path.write_text("".join(f"{a} ||| {b}\n" for a, b in zip(*sides, strict=True)))
    return path


class Slowdown:
    """Makes the last tower take SLOWDOWN times as long as it really needs for its rows."""

    enabled = False
    step_start = 0.0

    def wait(self, start_time: float) -> None:
        if self.enabled:
            time.sleep((SLOWDOWN - 1) * (time.perf_counter() - start_time))

    def install(self, mode) -> None:
        import tensorflow as tf

        traced = itertools.count()

        def on_a_learner(learner, function, arguments):
            start_time, result = time.perf_counter(), run(learner, function, arguments)
            if learner == TOWERS - 1:
                self.wait(start_time)
            return result

        def on_a_replica(*arguments):
            output = accumulate(*arguments)
            # Scoring has no gradients. For training, the towers are traced once each, in order.
            if not output.gradients or next(traced) < TOWERS - 1:
                return output
            # Not stateful, or it would also wait for the other towers.
            norm = tf.linalg.global_norm(output.gradients)
            one = tf.numpy_function(one_after_waiting, [norm], "float32", stateful=False)
            return output._replace(
                gradients=[g * tf.ensure_shape(one, []) for g in output.gradients]
            )

        def one_after_waiting(_):
            self.wait(self.step_start)
            return np.float32(1)

        def timed_step(*arguments, **options):
            self.step_start = time.perf_counter()
            return step(*arguments, **options)

        if hasattr(mode, "_backend"):
            run, mode._backend.run = mode._backend.run, on_a_learner
        else:
            towers, accumulator = mode._towers, mode._towers._accumulator
            accumulate, accumulator.accumulate = accumulator.accumulate, on_a_replica
            step, towers.train = towers.train, timed_step


def throughput(job, seconds: float) -> float:
    """Train for about `seconds`, and return the tokens a second."""
    start_time, before = time.perf_counter(), job.snapshot().state["tokens"]
    while time.perf_counter() - start_time < seconds:
        list(job.advance())
    list(job.drain())
    return (job.snapshot().state["tokens"] - before) / (time.perf_counter() - start_time)


async def compare_with_straggler(text: Path, settings: keys.Values, work: Path) -> None:
    """Measure each mode's throughput. The jobs run in this process, so a tower can be patched."""
    # A sleeping tower keeps a thread, in either mode.
    os.environ |= {"TF_NUM_INTEROP_THREADS": str(TOWERS + 1), "CUDA_VISIBLE_DEVICES": ""}
    from gputui.engine.training.tf import assembly, runtime

    slowdown, jobs, names = Slowdown(), {}, None
    only_steps = {"valid.fraction": 0.0, "valid.every": 0, "sample.length": 0, "train.epochs": 1000}
    for mode in MODES:
        mode_settings = only_steps | settings | {"train.mode": mode}
        values = await run_request.read_settings(None, mode_settings, {"data.train": text})
        spec = run_request.for_command("train", values).prepare(cpus(TOWERS), lambda *_: None)
        names = names or runtime.open_devices(cpus(TOWERS), spec.config)
        jobs[mode] = assembly.build_job_on(names, spec, cpus(TOWERS), work)
        slowdown.install(jobs[mode]._mode)
        list(jobs[mode].configure(spec, ()))
        throughput(jobs[mode], 5)
    for slowdown.enabled in (False, True):
        samples = [[throughput(jobs[mode], 4) for mode in MODES] for _ in range(3)]
        mirrored, downpour = map(statistics.median, zip(*samples, strict=True))
        case = f"one tower {SLOWDOWN} times slower" if slowdown.enabled else "equal towers"
        print(
            f"{case}: mirrored {mirrored:,.0f} tokens/s, downpour {downpour:,.0f}, "
            f"{downpour / mirrored:.2f} times"
        )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--eutrans", type=Path)
    parser.add_argument("--only", choices=["learning", "straggler"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = keys.parse(arguments.set)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUTUI_HOME"], work = folder, Path(folder)
        if arguments.text and arguments.only != "straggler":
            await compare_learning("text", {"train.epochs": 2} | settings, corpus=arguments.text)
        if arguments.eutrans and arguments.only != "straggler":
            pairs, dev = (as_bitext(arguments.eutrans, name, work) for name in ("training", "dev"))
            await compare_learning("EuTrans", settings, bitext=pairs, valid=dev)
        if arguments.text and arguments.only != "learning":
            await compare_with_straggler(arguments.text, settings, work)


if __name__ == "__main__":
    asyncio.run(main())
