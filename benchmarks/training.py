"""Training a language model, beside nanoGPT's CPU recipe in PyTorch and beside Keras's `fit`.

    pip install ".[baseline]"    # and the gpu extra, for a GPU
    python benchmarks/training.py tinyshakespeare/input.txt --loss 1.88

The first 90% of the text trains, and the rest validates. Everything runs on one GPU where there is
one, and otherwise on the CPU. Run it with nothing else running. It takes up to 45 minutes.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nanogpt import recipe

HERE = Path(__file__).resolve().parent
PARTS = ("quick", "in-time", "standard", "thorough", "same", "towers")
SHORT = 300
"""Steps of a run that only measures a rate."""
SPARE = 0.9
"""The share of its time that a run is planned to fill, since a machine's pace drifts."""
STOPWATCH = {"train.hooks": HERE / "stopwatch.py"}
SAME_MODEL = {
    "model.name": HERE / "nanogpt/in_keras.py",
    "train.batch_size": recipe.BATCH,
    "train.seq_length": recipe.CONTEXT,
    "train.steps": SHORT,
    "optimizer.name": "adamw",
    "optimizer.lr": recipe.PEAK,
    "schedule.name": "cosine",
    "schedule.warmup": recipe.WARMUP,
    "schedule.length": recipe.STEPS,
    "schedule.floor": recipe.FLOOR / recipe.PEAK,
    "valid.batches": 1,
}


@dataclass
class Round:
    loss: float
    training: float
    """Seconds in steps so far, with the tracing and compiling of the first."""


@dataclass
class Trained:
    events: list[dict]
    seconds: float
    """From the command to its exit."""
    log: str

    @property
    def rounds(self) -> list[Round]:
        rounds, training = [], 0.0
        for event in self.events:
            if event["event"] == "step":
                training = event["seconds"]
            elif event["event"] == "decision":
                rounds.append(Round(event["best_loss"], training))
        return rounds

    @property
    def rate(self) -> float:
        """Tokens a second by the wall's clock, with all that the worker does between steps."""
        steps = (event for event in self.events if event["event"] == "step")
        first, *_, last = (event for event in steps if event["step"] >= recipe.UNTIMED)
        return (last["tokens"] - first["tokens"]) / (last["time"] - first["time"])

    @property
    def outside(self) -> str:
        spent = json.loads(re.search(r"^stopwatch (.*)", self.log, re.MULTILINE)[1])
        whole = spent.pop("all")
        shares = ", ".join(f"{name} {seconds / whole:.1%}" for name, seconds in spent.items())
        return f"{shares}, all else {1 - sum(spent.values()) / whole:.1%}"


def train(text: Path, settings: dict, *flags: str) -> Trained:
    """By the installed command, in a home of its own, so that nothing is cached."""
    command = [Path(sys.executable).with_name("gputui"), "train", text, "--name", "run"]
    command += ["--headless", *flags]
    for key, value in ({"valid.fraction": 0.1} | settings).items():
        command += ["--set", f"{key}={value}"]
    with tempfile.TemporaryDirectory() as home:
        began = time.perf_counter()
        output = subprocess.check_output(command, env=os.environ | {"GPUTUI_HOME": home})
        seconds = time.perf_counter() - began
        log = Path(home, "runs/run/worker.log").read_text()
    return Trained([json.loads(line) for line in output.splitlines()], seconds, log)


def peer(script: str, text: Path, steps: int) -> dict:
    began = time.perf_counter()
    command = [sys.executable, HERE / "nanogpt" / script, text, str(steps)]
    output = subprocess.check_output(command, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"})
    return json.loads(output) | {"command": time.perf_counter() - began}


def quick(text: Path, baseline: dict, target: float, settings: dict, repeats: int) -> None:
    for seed in range(repeats):
        run = train(text, {"train.preset": "quick", "seed": seed} | settings)
        last = run.rounds[-1]
        ratios = baseline["seconds"] / last.training, baseline["command"] / run.seconds
        print(
            f"quick, seed {seed}: {last.loss:.4f}, {'under' if last.loss <= target else 'OVER'} "
            f"{target:.4f}; training {last.training:.1f} s, {ratios[0]:.1f} times less; "
            f"command {run.seconds:.1f} s, {ratios[1]:.1f} times less"
        )


def in_time(text: Path, baseline: dict, settings: dict) -> None:
    """The defaults, with a schedule cut to end in the baseline's time, by a short run's pace."""
    trial = train(text, {"train.steps": SHORT, "valid.batches": 1} | settings)
    steps = int(SPARE * SHORT * baseline["seconds"] / trial.rounds[-1].training)
    rounds = train(text, {"train.steps": steps} | settings).rounds
    last = [each for each in rounds if each.training <= baseline["seconds"]][-1]
    print(f"in the baseline's time: {last.loss:.4f} after {last.training:.0f} s, of {steps} steps")


def standard(text: Path, target: float | None, settings: dict) -> None:
    run = train(text, STOPWATCH | settings)
    print(
        f"defaults: {run.rounds[-1].loss:.4f} after {run.rounds[-1].training:.0f} s of training "
        f"and {run.seconds:.0f} s in all; {run.outside}"
    )
    if target:
        times = (f"after {each.training:.1f} s" for each in run.rounds if each.loss <= target)
        print(f"  first under {target}: {next(times, 'never')}")


def thorough(text: Path, settings: dict) -> None:
    run = train(text, {"train.preset": "thorough"} | settings)
    print(f"thorough: {run.rounds[-1].loss:.4f}, {run.seconds / 60:.1f} minutes after the command")


def same_model(text: Path, repeats: int) -> None:
    """In turns, since a machine's speed drifts."""
    ways = {"one tower, with XLA": ({"train.compile": True}, ())}
    if not shutil.which("nvidia-smi"):
        ways["two CPU towers"] = ({}, ("--cpu", "--towers", "2"))
    ours, peers = defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        for way, (settings, flags) in ways.items():
            ours[way].append(train(text, SAME_MODEL | STOPWATCH | settings, *flags))
        for name, script in {"PyTorch": "in_pytorch.py", "Keras's fit": "in_keras.py"}.items():
            peers[name].append(peer(script, text, SHORT)["rate"])
    for way, runs in ours.items():
        own = statistics.median(run.rate for run in runs)
        print(f"the baseline's model on {way}: {own:,.0f} tokens/s; {runs[-1].outside}")
        for name, rates in peers.items():
            rate = statistics.median(rates)
            spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
            print(f"  {own / rate:.2f} times the {rate:,.0f} of {name} ({spread})")


def towers(text: Path, settings: dict, repeats: int) -> None:
    short = {"train.steps": SHORT, "valid.batches": 1} | settings
    rates = [train(text, short, "--cpu", "--towers", count).rate for count in "12" * repeats]
    one, two = statistics.median(rates[::2]), statistics.median(rates[1::2])
    print(f"two CPU towers: {two:,.0f} tokens/s, {two / one:.2f} times the {one:,.0f} of one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--loss", type=float, help="to reach; the default is the baseline's own")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    text, parts, repeats = arguments.text, arguments.only or PARTS, arguments.repeats
    settings = dict(assignment.split("=", 1) for assignment in arguments.set)
    if {"quick", "in-time"} & set(parts):
        baseline = peer("in_pytorch.py", text, recipe.STEPS)
        print(
            "baseline on {device}: {loss:.4f} after {seconds:.1f} s of training, {command:.1f} s "
            "as a command".format(**baseline)
        )
    if "quick" in parts:
        quick(text, baseline, arguments.loss or baseline["loss"], settings, repeats)
    if "in-time" in parts:
        in_time(text, baseline, settings)
    if "standard" in parts:
        standard(text, arguments.loss, settings)
    if "same" in parts:
        same_model(text, repeats)
    if "towers" in parts:
        towers(text, settings, repeats)
    if "thorough" in parts:
        thorough(text, settings)


if __name__ == "__main__":
    main()
