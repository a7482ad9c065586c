"""`verify`: the claims about towers and about resuming, tried on a run's own model and data."""

import asyncio
import contextlib
import math
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from gputui.engine import files
from gputui.engine.client.query_process import ask
from gputui.engine.config import keys
from gputui.engine.devices.choice import Request, choose
from gputui.engine.devices.claims import DeviceClaim
from gputui.engine.errors import GputuiError, InputError
from gputui.engine.io import cache
from gputui.engine.jobs import WEIGHTS, Arrays
from gputui.engine.queries import Trial, Tried
from gputui.engine.run_spec import RunSpec
from gputui.engine.runs import launch
from gputui.engine.runs.folder import RunFolder
from gputui.engine.training.init_from import store_weights
from gputui.engine.training.tf.task_spec import keras_task_of

STEPS = 6
TOLERANCE = 1e-5
"""For towers, in units of a weight's size where that is over 1. A resume must be exact."""

_SETTINGS = {
    "train.steps": STEPS,
    "train.hooks": (),
    "train.mode": "mirrored",
    "train.precision": "float32",
    "train.compile": False,
    "model.init_from": "its checkpoint",
    "model.init_partial": False,
    # Adam would hide a gradient of the wrong size, and magnify rounding in one that is near 0.
    "optimizer.name": "sgd",
    "optimizer.lr": 0.02,
    "optimizer.min_lr": 0.0,
    "optimizer.clip_norm": 1.0,
    "schedule.name": "constant",
    "schedule.warmup": 0,
    "gate.policy": "off",
    "gate.metric": "loss",
    "gate.patience": 0,
    "gate.max_rounds": 0,
    "valid.every": STEPS,
    "valid.batches": 1,
    "checkpoint.every": 3,
    "tensorboard.enabled": False,
    "end.command": "",
}
_KILLER = """\
import os, signal

def before_training(run):
    global fresh
    fresh = run.step == 0

def after_batch(run):
    if fresh and run.step == 5:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@dataclass(frozen=True)
class Finding:
    claim: Literal["towers", "resume"]
    holds: bool
    difference: float
    """The largest between two runs' weights."""
    weight: str
    """Where that is."""
    cause: str
    """Of a difference beyond the tolerance, as far as it can be told."""
    difference_without: float | None = None
    """The same with dropout and batch normalisation as they are in validation."""


async def verify(folder: RunFolder, towers: int, tell: Callable[[str], None]) -> list[Finding]:
    found, snapshot = await asyncio.to_thread(folder.checkpoints.load, "latest", tell)
    own = found.manifest.spec
    own.task.require("verify", folder.name)
    if not 2 <= towers <= own.config.train.batch_size:
        rows = own.config.train.batch_size
        raise InputError(f"--towers must be from 2 to the {rows} rows of the run's batch")
    folder.restore_to_cache(own.data)
    first = store_weights(snapshot.arrays)
    with contextlib.ExitStack() as ending:
        ending.callback(cache.sweep, [first.file_name])
        scratch = ending.enter_context(
            tempfile.TemporaryDirectory(".verify", ".", files.home(), True)
        )
        trials = _Trials(Path(scratch), RunSpec(own.config, own.data, own.code, first), tell)
        ending.callback(trials.end)
        return await trials.run(towers)


class _Trials:
    def __init__(self, scratch: Path, spec: RunSpec, tell: Callable[[str], None]) -> None:
        self._scratch = scratch
        self._spec = spec
        self._tell = tell
        self._folders: list[RunFolder] = []

    async def run(self, towers: int) -> list[Finding]:
        self._tell(f"taking {STEPS} steps on 1 tower, on {towers}, and across a kill")
        answer, one, several, killed = await asyncio.gather(
            ask(Trial(self._with({}), choose(Request(cpu=True)))),
            self._train(1),
            self._train(towers),
            self._train(1, killed=True),
        )
        assert answer.tried
        gap, weight = _largest(one, killed)
        unseeded = _unseeded(answer.tried) if gap else ""
        resume = Finding("resume", not gap, gap, weight, unseeded)

        gap, weight = _largest(one, several)
        if answer.tried.unseeded:
            unseeded = _unseeded(answer.tried)
        if gap <= TOLERANCE or unseeded:
            return [
                Finding("towers", gap <= TOLERANCE, gap, weight, unseeded * (gap > TOLERANCE)),
                resume,
            ]
        cause = "rows of a batch affect each other, or the loss is not a sum over rows"
        if not (known := _by_design(answer.tried)):
            return [Finding("towers", False, gap, weight, cause), resume]
        self._tell(f"taking them again without {known}")
        plainly = {"model.training": False}
        without, _ = _largest(
            *await asyncio.gather(self._train(1, plainly), self._train(towers, plainly))
        )
        holds = without <= TOLERANCE
        return [Finding("towers", holds, gap, weight, known if holds else cause, without), resume]

    def end(self) -> None:
        """Leave no worker behind, whatever went wrong."""
        for folder in self._folders:
            if folder.locked and (pid := folder.status().pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _with(self, values: keys.Values, code: dict[str, str] | None = None) -> RunSpec:
        spec = self._spec
        task = keras_task_of(spec)
        values = keys.merge(keys.flatten(spec.config), _SETTINGS, dict(task.no_samples), values)
        config = keys.build(task.config_type, values)
        return RunSpec(config, spec.data, spec.code | (code or {}), spec.initial)

    async def _train(
        self, towers: int, values: keys.Values | None = None, *, killed: bool = False
    ) -> Arrays:
        devices, killer = choose(Request(towers, cpu=True)), str(self._scratch / "killer.py")
        spec = self._with(values or {})
        if killed:
            spec = self._with({"train.hooks": (killer,)}, {killer: _KILLER})
        with RunFolder.create("trial", spec, exact=False, inside=self._scratch) as (folder, lock):
            self._folders.append(folder)
            launch.spawn(folder, lock, devices, DeviceClaim())
        if killed:
            await _ends(folder, "crashed")
            while not (again := folder.take_lock()):
                await asyncio.sleep(0.05)
            with again:
                launch.spawn(folder, again, devices, DeviceClaim())
        await _ends(folder, "done")
        return folder.checkpoints.load("latest", self._tell)[1].arrays


async def _ends(folder: RunFolder, state: str) -> None:
    while (status := folder.status()).live:
        await asyncio.sleep(0.05)
    if status.state != state:
        raise GputuiError(f"a trial run {status.state}: {status.reason}")


def _largest(first: Arrays, second: Arrays) -> tuple[float, str]:
    gaps = {}
    for name, array in first.items():
        if name.startswith(WEIGHTS) and array.size:
            own = array.astype(np.float64)
            gap = float(np.abs(own - second[name]).max() / max(np.abs(own).max(), 1))
            gaps[name.removeprefix(WEIGHTS)] = math.inf if math.isnan(gap) else gap
    name = max(gaps, key=gaps.__getitem__)
    return gaps[name], name


def _by_design(tried: Tried) -> str:
    parts: Sequence[str] = ["dropout"] * tried.dropout + ["batch normalisation"] * tried.batch_norm
    return " and ".join(parts)


def _unseeded(tried: Tried) -> str:
    where = ", ".join(tried.unseeded) or "perhaps NumPy's or Python's, or state kept in Python"
    return f"unseeded randomness ({where}); draw from keras.random instead"
