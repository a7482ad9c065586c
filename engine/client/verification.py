"""`verify`: tests, on a run's own model and data, that towers and resuming change no weights."""

import asyncio
import contextlib
import math
import os
import signal
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from gputui.engine import files
from gputui.engine.client.query_process import ask
from gputui.engine.config import keys
from gputui.engine.devices.choice import Request, resolve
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
"""The most that weights may differ between tower counts. After a resume they must be equal."""

_TRIAL_SETTINGS = {
    "train.steps": STEPS,
    "train.hooks": (),
    "train.mode": "mirrored",
    "train.precision": "float32",
    "train.compile": False,
    "train.compile_update": False,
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
    "valid.rounds": 0,
    "valid.batches": 1,
    "checkpoint.every": 2,  # step 4 waits for the one of step 2, so that is safe before the kill
    "tensorboard.enabled": False,
    "end.command": "",
}
_KILL_AT_STEP_5_HOOK = """\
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
    """The result of testing one `claim`: that towers change nothing, or that a resume does not."""

    claim: Literal["towers", "resume"]
    holds: bool
    difference: float
    """The largest difference in a weight, relative to its array's largest value if over 1."""
    weight: str
    """The name of the array that has that difference."""
    cause: str
    """The likely cause of a difference beyond the tolerance."""
    difference_without: float | None = None
    """The difference with dropout and batch normalisation working as they do in validation."""


async def verify(folder: RunFolder, towers: int, on_notice: Callable[[str], None]) -> list[Finding]:
    """Test both claims with short runs that start from the run's latest checkpoint."""
    checkpoint, snapshot = await asyncio.to_thread(folder.checkpoints.load, "latest", on_notice)
    spec = checkpoint.manifest.spec
    spec.task.require("verify", folder.name)
    if not 2 <= towers <= spec.config.train.batch_size:
        rows = spec.config.train.batch_size
        raise InputError(f"--towers must be from 2 to the {rows} rows of the run's batch")
    folder.restore_to_cache(spec.data)
    weights = store_weights(snapshot.arrays)
    with contextlib.ExitStack() as stack:
        stack.callback(cache.sweep, [weights.file_name])
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(
                suffix=".verify", prefix=".", dir=files.home(), ignore_cleanup_errors=True
            )
        )
        verifier = _Verifier(
            Path(scratch), RunSpec(spec.config, spec.data, spec.code, weights), on_notice
        )
        stack.callback(verifier.kill_workers)
        return await verifier.run(towers)


class _Verifier:
    """Trains short trial runs in a scratch folder, and compares their weights."""

    def __init__(self, scratch: Path, spec: RunSpec, on_notice: Callable[[str], None]) -> None:
        self._scratch = scratch
        self._spec = spec
        self._on_notice = on_notice
        self._folders: list[RunFolder] = []

    async def run(self, towers: int) -> list[Finding]:
        self._on_notice(f"taking {STEPS} steps on 1 tower, on {towers}, and across a kill")
        answer, one, several, killed = await asyncio.gather(
            ask(Trial(self._trial_spec({}), resolve(Request(cpu=True)).candidates)),
            self._train(1),
            self._train(towers),
            self._train(1, killed=True),
        )
        assert answer.tried
        difference, weight = _largest_difference(one, killed)
        unseeded = _describe_unseeded(answer.tried) if difference else ""
        resume = Finding("resume", not difference, difference, weight, unseeded)

        difference, weight = _largest_difference(one, several)
        if answer.tried.unseeded:
            unseeded = _describe_unseeded(answer.tried)
        if difference <= TOLERANCE or unseeded:
            cause = unseeded if difference > TOLERANCE else ""
            return [Finding("towers", difference <= TOLERANCE, difference, weight, cause), resume]
        cause = "rows of a batch affect each other, or the loss is not a sum over rows"
        if not (layers := _tower_dependent_layers(answer.tried)):
            return [Finding("towers", False, difference, weight, cause), resume]
        self._on_notice(f"taking them again without {layers}")
        inference_mode = {"model.training": False}
        without, _ = _largest_difference(
            *await asyncio.gather(
                self._train(1, inference_mode), self._train(towers, inference_mode)
            )
        )
        holds = without <= TOLERANCE
        return [
            Finding("towers", holds, difference, weight, layers if holds else cause, without),
            resume,
        ]

    def kill_workers(self) -> None:
        """Kill any trial's worker that is still alive."""
        for folder in self._folders:
            if folder.locked and (pid := folder.status().pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _trial_spec(self, values: keys.Values, code: dict[str, str] | None = None) -> RunSpec:
        spec = self._spec
        task = keras_task_of(spec)
        values = keys.merge(
            keys.flatten(spec.config), _TRIAL_SETTINGS, dict(task.no_samples), values
        )
        config = keys.build(task.config_type, values)
        return RunSpec(config, spec.data, spec.code | (code or {}), spec.initial)

    async def _train(
        self, towers: int, values: keys.Values | None = None, *, killed: bool = False
    ) -> Arrays:
        """Train a trial run, and return its final arrays. If `killed`, it dies once and resumes."""
        devices, hook_file = (
            resolve(Request(towers, cpu=True)).candidates,
            str(self._scratch / "killer.py"),
        )
        spec = self._trial_spec(values or {})
        if killed:
            spec = self._trial_spec(
                {"train.hooks": (hook_file,)}, {hook_file: _KILL_AT_STEP_5_HOOK}
            )
        with RunFolder.create("trial", spec, exact=False, inside=self._scratch) as (folder, lock):
            self._folders.append(folder)
            launch.spawn(folder, lock, devices, DeviceClaim())
        if killed:
            await _wait_for_state(folder, "crashed")
            while not (new_lock := folder.take_lock()):
                await asyncio.sleep(0.05)
            with new_lock:
                launch.spawn(folder, new_lock, devices, DeviceClaim())
        await _wait_for_state(folder, "done")
        return folder.checkpoints.load("latest", self._on_notice)[1].arrays


async def _wait_for_state(folder: RunFolder, state: str) -> None:
    while (status := folder.status()).live:
        await asyncio.sleep(0.05)
    if status.state != state:
        raise GputuiError(f"a trial run {status.state}: {status.reason}")


def _largest_difference(first: Arrays, second: Arrays) -> tuple[float, str]:
    """Return `Finding.difference` and `Finding.weight` for two runs' arrays."""
    differences = {}
    for name, array in first.items():
        if name.startswith(WEIGHTS) and array.size:
            values = array.astype(np.float64)
            difference = float(np.abs(values - second[name]).max() / max(np.abs(values).max(), 1))
            differences[name.removeprefix(WEIGHTS)] = (
                math.inf if math.isnan(difference) else difference
            )
    name = max(differences, key=differences.__getitem__)
    return differences[name], name


def _tower_dependent_layers(tried: Tried) -> str:
    """Name the model's layers whose results depend on how a batch is split between towers."""
    layers = {"dropout": tried.dropout, "batch normalisation": tried.batch_norm}
    return " and ".join(name for name, used in layers.items() if used)


def _describe_unseeded(tried: Tried) -> str:
    where = ", ".join(tried.unseeded) or "perhaps NumPy's or Python's, or state kept in Python"
    return f"unseeded randomness ({where}); draw from keras.random instead"
