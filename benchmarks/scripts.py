"""Measures what `gputui run` adds to each step of nanoGPT's CPU recipe in PyTorch.

    python benchmarks/scripts.py --python .venv-frameworks/bin/python

The script runs alone and under gputui by turns, since a machine's speed drifts. The result is the
median ratio of neighbouring runs. Run it with nothing else running. It takes about 3 minutes.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nanogpt import recipe

HERE = Path(__file__).resolve().parent
GPUTUI = str(Path(sys.executable).with_name("gputui"))
SYMBOLS = range(32, 97)
"""As many as tinyshakespeare has. The time of a step does not depend on what the text says."""


def output_of(command: list[str], environment: dict[str, str]) -> str:
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def train(command: list[str], steps: int, guard: str | None, gpu: bool) -> tuple[float, float]:
    """Return the seconds of a step and the final loss: under gputui if `guard` names a policy."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"GPUTUI_HOME": home}
        if not gpu:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        if guard is None:
            printed = output_of(command, environment)
        else:
            flags = ["--name", "timed", "--set", f"guard.policy={guard}", *["--cpu"] * (not gpu)]
            output_of([GPUTUI, "run", "--headless", *flags, "--", *command], environment)
            status = json.loads(output_of([GPUTUI, "status", "timed", "--json"], environment))
            if status["step"] != steps:
                sys.exit(f"gputui saw {status['step']} of the script's {steps} steps")
            printed = output_of([GPUTUI, "logs", "timed"], environment)
    results = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    return recipe.BATCH * recipe.CONTEXT / results["throughput"], results["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default=sys.executable, help="a Python with torch and NumPy")
    parser.add_argument("--steps", type=int, default=180, help="the length of each run")
    parser.add_argument("--seconds", type=float, default=180, help="the time to spend in all")
    parser.add_argument("--guard", default="warn", choices=["off", "warn", "rollback"])
    parser.add_argument("--gpu", action="store_true", help="train on a GPU")
    options = parser.parse_args()
    if options.steps <= recipe.UNTIMED_STEPS:
        parser.error(f"--steps must be over {recipe.UNTIMED_STEPS}, since so many are not timed")

    ratios: list[float] = []
    with tempfile.NamedTemporaryFile() as text:
        Path(text.name).write_bytes(bytes(random.Random(0).choices(SYMBOLS, k=50_000)))
        script = str(HERE / "nanogpt/in_pytorch.py")
        command = [options.python, script, text.name, str(options.steps)]
        began = time.monotonic()
        while not ratios or (time.monotonic() - began) * (1 + 1 / len(ratios)) < options.seconds:
            order = [None, options.guard][:: -1 if len(ratios) % 2 else 1]
            runs = {guard: train(command, options.steps, guard, options.gpu) for guard in order}
            (alone, own_loss), (watched, loss) = runs[None], runs[options.guard]
            ratios.append(watched / alone)
            print(
                f"alone {1000 * alone:.2f} ms a step, under gputui {1000 * watched:.2f} ms: "
                f"{ratios[-1]:.3f}, with {'equal' if loss == own_loss else 'another'} final loss",
                flush=True,
            )
    print(
        f"median ratio {statistics.median(ratios):.3f} "
        f"(from {min(ratios):.3f} to {max(ratios):.3f}; pairs of runs: {len(ratios)})"
    )


if __name__ == "__main__":
    main()
