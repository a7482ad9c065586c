"""The defaults that all training tasks size to their data and their device.

They are worked out once, when a run is made, and only for keys that the user has not set. Nothing
that shapes the model or its batches depends on the number of towers or on the run's limit. So the
same command on more towers, or for more steps, is the same experiment.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.training.config import BUILT_IN_MODELS

MIN_UPDATES = 16
"""The fewest updates in an epoch. Small data gets smaller batches to reach this."""
_MAX_ROUNDS = 40


@dataclass(frozen=True)
class GpuLimits:
    """The least memory and the lowest compute capability among a run's GPUs."""

    memory: int | None
    capability: tuple[int, int] | None


def weakest_gpu(devices: Sequence[Device]) -> GpuLimits | None:
    """Return the limits that a run must be sized to, or None on the CPU."""
    if devices[0].kind == "cpu":
        return None
    return GpuLimits(
        memory=min((device.memory for device in devices if device.memory), default=None),
        capability=min(device.capability or (0, 0) for device in devices),
    )


def heads(width: int, head_size: int) -> int:
    """Choose a number of attention heads. Rotary positions need heads of even size."""
    max_heads = min(width // head_size, 256)
    return next((n for n in range(max_heads, 0, -1) if width % (2 * n) == 0), 1)


def fit_to_gpu(values: Values, gpu: GpuLimits, needed: float) -> None:
    """Choose precision, compilation and accumulation, for activations of `needed` bytes a step."""
    # Tensor cores came with 7.0, and bfloat16, which needs no loss scaling, with 8.0.
    major = gpu.capability[0] if gpu.capability else 0
    precision = "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    built_in = values["model.name"] in BUILT_IN_MODELS  # a user's may not survive half precision
    values.setdefault("train.precision", precision if built_in else "float32")
    values.setdefault("train.compile", values["model.name"] == "transformer")
    passes = math.ceil(2 * needed / (gpu.memory or math.inf))
    values.setdefault("train.accumulate", min(max(passes, 1), values["train.batch_size"], 256))


def set_limit_and_rounds(
    values: Values, updates: int, *, epochs: int, max_steps: int, round_steps: float, warmup: int
) -> None:
    """Choose the limit, the schedule and the length of a round, for `updates` steps an epoch."""
    default = values.setdefault
    default_steps = min(epochs * updates, max(max_steps, 1))
    if values.get("train.steps") is None and values.get("train.epochs") is None:
        values |= (
            {"train.epochs": epochs}
            if default_steps == epochs * updates
            else {"train.steps": default_steps}
        )
    steps = values.get("train.steps")
    default("schedule.length", values["train.epochs"] * updates if steps is None else steps)
    schedule = values.get("schedule.name", "linear")
    if schedule in ("linear", "cosine"):
        default("schedule.warmup", min(values["schedule.length"] // 20, warmup))
    elif schedule != "constant":
        default("schedule.floor", 0.0)
        if schedule == "noam":
            default("schedule.warmup", 1 if values.get("schedule.unit") == "epoch" else warmup)

    rounds_an_epoch = math.ceil(updates / max(round_steps, default_steps / _MAX_ROUNDS))
    in_steps = rounds_an_epoch > 1 and "valid.epochs" not in values
    default("valid.every", math.ceil(updates / rounds_an_epoch) if in_steps else 0)
    # Without a gate, a user expects the run to reach its limit.
    default("gate.patience", 0 if values.get("gate.policy") == "off" else 5)
