"""Putting a job, or a saved model, together from its parts."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputui.engine.config import keys
from gputui.engine.config.schema import Config
from gputui.engine.data.rows import ScoringRows
from gputui.engine.devices.device import Device
from gputui.engine.jobs import Job, Setup, Snapshot
from gputui.engine.meter import Meter
from gputui.engine.training import runtime
from gputui.engine.training.loop import Training
from gputui.engine.training.modes.mirrored import Mirrored
from gputui.engine.training.tasks import features
from gputui.engine.training.tasks.lm import LanguageModel, LanguageTask


def training_job(setup: Setup, devices: Sequence[Device], data: Path) -> Job:
    return training_job_on(runtime.open_devices(devices, setup.config.train), setup, devices, data)


def training_job_on(
    names: Sequence[str], setup: Setup, devices: Sequence[Device], data: Path
) -> Training:
    """A job on devices that TensorFlow has opened already, under these `names`."""
    language, mode = _build(names, setup.config, devices)
    return Training(setup, LanguageTask(language, setup, data), mode, Meter(devices))


def _build(
    names: Sequence[str], config: Config, devices: Sequence[Device]
) -> tuple[LanguageModel, Mirrored]:
    with runtime.memory_advice(devices, config.train):
        strategy = runtime.mirror(names)
        with strategy.scope():
            language = LanguageModel(config)
        return language, Mirrored(strategy, devices, language, config)


class SavedModel:
    """A checkpoint's model, for sampling and scoring."""

    def __init__(self, config: Config, snapshot: Snapshot, devices: Sequence[Device]) -> None:
        if devices[0].kind == "cpu":  # where half precision is slow
            config = keys.revise(config, {"train.precision": "float32"})
        self._train = config.train
        names = runtime.open_devices(devices, config.train)
        self._language, self._mode = _build(names, config, devices)
        self._mode.load(snapshot.arrays, carried=False)

    def write(self, prompt: bytes, length: int, temperature: float, seed: int) -> bytes:
        return self._language.write(prompt, length, temperature, (seed, 0))

    def embed(self, lines: Sequence[bytes]) -> Iterator[tuple[Any, NDArray[np.float32]]]:
        return features.embed(self._language, lines)

    def score(self, text: NDArray[np.uint8]) -> dict[str, Any]:
        """Laid out as validation text is, so the run's own validation file gives its own loss."""
        rows = ScoringRows(text, self._train.batch_size, self._train.seq_length)
        total, count = map(math.fsum, zip(*self._mode.score(rows), strict=True))
        loss = total / count
        return {"loss": loss, "bits_per_byte": loss / math.log(2), "bytes": int(count)}
