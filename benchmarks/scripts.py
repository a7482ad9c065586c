"""Measures what `gputui run` adds to each step of nanoGPT's CPU recipe in PyTorch.

    python benchmarks/scripts.py --python .venv-frameworks/bin/python

A machine's speed drifts from one second to the next by more than the cost in question. So one copy
of the script runs alone and one under gputui, and they take short turns: while one runs, all the
processes of the other are stopped. Run it with nothing else running. It takes about 4 minutes.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from nanogpt import recipe

HERE = Path(__file__).resolve().parent
GPUTUI = str(Path(sys.executable).with_name("gputui"))
TURN_SECONDS = 0.5
SYMBOLS = range(32, 97)
"""As many as tinyshakespeare has. The time of a step does not depend on what the text says."""


class Contestant:
    """A process and its descendants, which run only during their turns."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._turns: list[tuple[float, float]] = []
        self._send(signal.SIGSTOP)

    @property
    def is_running(self) -> bool:
        try:
            return self._process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def take_turn(self) -> None:
        self._send(signal.SIGCONT)
        began = time.perf_counter()
        time.sleep(TURN_SECONDS)
        self._turns.append((began, self._send(signal.SIGSTOP)))

    def seconds_between(self, start: float, end: float) -> float:
        """Return how long it ran. On Linux, `perf_counter` is one clock for all processes."""
        return sum(max(0, min(end, until) - max(start, since)) for since, until in self._turns)

    def _send(self, number: int) -> float:
        """Signal all its processes, and return when that was done."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self._process, *self._process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        return time.perf_counter()


def gputui(*arguments: str) -> str:
    done = subprocess.run([GPUTUI, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"gputui {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def compare(command: list[str], steps: int, name: str, flags: list[str]) -> float:
    """Run the command alone and under gputui, and return the ratio of their times."""
    gputui("run", "--detach", "--name", name, *flags, "--", *command)
    while not (worker := json.loads(gputui("status", name, "--json"))["pid"]):
        time.sleep(0.1)
    watched = Contestant(worker)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    alone = Contestant(process.pid)
    while running := [one for one in (alone, watched) if one.is_running]:
        for one in running:
            one.take_turn()

    printed = gputui("logs", name)
    if (seen := json.loads(gputui("status", name, "--json"))["step"]) != steps:
        sys.exit(f"gputui saw {seen} of the script's {steps} steps:\n{printed[-2000:]}")
    own, under_gputui = (
        json.loads(next(line for line in text.splitlines() if line.startswith("{")))
        for text in (process.communicate()[0], printed)
    )
    own_ms, watched_ms = (
        1000 * one.seconds_between(*results["timed"]) / (steps - recipe.UNTIMED_STEPS)
        for one, results in ((alone, own), (watched, under_gputui))
    )
    print(
        f"alone {own_ms:.2f} ms a step, under gputui {watched_ms:.2f} ms: "
        f"{watched_ms / own_ms:.3f}, "
        f"with {'equal' if own['loss'] == under_gputui['loss'] else 'another'} final loss",
        flush=True,
    )
    return watched_ms / own_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default=sys.executable, help="a Python with torch and NumPy")
    parser.add_argument("--steps", type=int, default=140, help="the length of each run")
    parser.add_argument("--pairs", type=int, default=11, help="how many pairs of runs to make")
    parser.add_argument("--guard", default="warn", choices=["off", "warn", "rollback"])
    parser.add_argument("--gpu", action="store_true", help="train on a GPU")
    options = parser.parse_args()
    if options.steps <= recipe.UNTIMED_STEPS:
        parser.error(f"--steps must be over {recipe.UNTIMED_STEPS}, since so many are not timed")

    flags = ["--set", f"guard.policy={options.guard}"]
    if not options.gpu:
        flags.append("--cpu")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as home:
        os.environ["GPUTUI_HOME"] = home
        text = Path(home, "text")
        text.write_bytes(bytes(random.Random(0).choices(SYMBOLS, k=50_000)))
        script = str(HERE / "nanogpt/in_pytorch.py")
        command = [options.python, script, str(text), str(options.steps)]
        ratios = [compare(command, options.steps, f"pair{n}", flags) for n in range(options.pairs)]
    print(
        f"median ratio {statistics.median(ratios):.3f} "
        f"(from {min(ratios):.3f} to {max(ratios):.3f}; pairs of runs: {len(ratios)})"
    )


if __name__ == "__main__":
    main()
