"""Small real runs, and ways to look into them."""

import contextlib
import sys
from pathlib import Path

import psutil

from gputui.engine.runs import journal
from gputui.engine.runs.folder import RunFolder
from support.waiting import until

GPUTUI = str(Path(sys.executable).with_name("gputui"))

TINY = {
    "model.width": 16,
    "model.embedding": 8,
    "model.dropout": 0.0,
    "train.batch_size": 8,
    "train.seq_length": 8,
    "train.compile": False,
    "optimizer.name": "adamw",
    "schedule.name": "constant",
    "valid.epochs": 1,
    "sample.length": 0,
}
ENDLESS = TINY | {"train.steps": 10**9, "gate.patience": 0}
ENDLESS_K_MEANS = {"kmeans.batch_size": 50, "kmeans.tol": 0.0, "kmeans.max_iter": 10**9}


def prose(size=6000):
    """English that is the same on every machine."""
    words = [
        "the",
        "tower",
        "reads",
        "a",
        "row",
        "of",
        "bytes",
        "and",
        "gate",
        "keeps",
        "best",
        "weights",
        "while",
        "rate",
        "falls",
    ]
    text = " ".join(words[(i * i // 3 + i) % len(words)] + "\n" * (i % 9 == 8) for i in range(size))
    return text.encode()[:size]


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def events(run, kind=object):
    return [e for e in journal.Reader(RunFolder(run.folder).journal) if isinstance(e, kind)]


def arrays(run, checkpoint="latest"):
    return RunFolder(run.folder).checkpoints.load(checkpoint, print)[1].arrays


async def reaches(run, state=None, step=0):
    """The run's status, once it is in `state` and at `step` or beyond."""

    async def look():
        status = await run.status()
        if state in (None, status.state) and status.step >= step:
            return status
        assert status.live, f"the run is {status.state}: {status.reason}"

    return await until(look, f"{state or 'any state'} at step {step}")


def kill_workers(home):
    """End every worker and every sweep's driver under `home`."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_ours = {"gputui.engine.worker", "gputui.engine.sweeps.driver"} & set(words)
        if is_ours and any(word.startswith(f"{home}/") for word in words):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
