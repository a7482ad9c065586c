"""Restores a checkpoint's model outside a run, and scores batches with it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from gputui.engine.config import keys
from gputui.engine.devices.device import Device
from gputui.engine.jobs import Arrays
from gputui.engine.training.config import COMPILED, TrainingRun
from gputui.engine.training.protocols import Batches, Mode, Objective
from gputui.engine.training.tf import assembly

_Objective = TypeVar("_Objective", bound=Objective)


def restore(
    build: Callable[[Any], _Objective],
    spec: TrainingRun,
    arrays: Arrays,
    device_names: Sequence[str],
    devices: Sequence[Device],
) -> tuple[_Objective, Mode]:
    """Build an objective on devices that TensorFlow has opened, and load these arrays into it."""
    if devices[0].kind == "cpu":  # half precision is slow there
        spec = spec.revise({"train.precision": "float32"})
    if spec.config.optimizer.name == COMPILED:  # nothing is trained, and any average is to be kept
        unused = {"optimizer.name": "sgd", "optimizer.momentum": 0.0, "schedule.name": "constant"}
        config = keys.build(spec.task.config_type, keys.flatten(spec.config) | unused)
        spec = msgspec.structs.replace(spec, config=config)
    objective, mode = assembly.build_mirrored(build, device_names, spec, devices)
    mode.load(arrays, carried=False)
    return objective, mode


def mean_scores(mode: Mode, batches: Batches) -> tuple[dict[str, Any], int]:
    """Return the mean loss and metrics over the batches, and the number of tokens scored."""
    loss, count, *sums = map(math.fsum, zip(*mode.score(batches), strict=True))
    totals = zip(("loss", *mode.metrics), (loss, *sums), strict=True)
    means = {name: total / count for name, total in totals}
    return means | (mode.scorer.scores() if mode.scorer else {}), int(count)
