"""The defaults that all training tasks size to their data and their device.

They are worked out once, when a run is made, and only for keys that the user has not set. Nothing
that shapes the model or its batches depends on the number of towers or on the run's limit. So the
same command on more towers, or for more steps, is the same experiment.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gputui.engine.config import keys
from gputui.engine.config.keys import Values
from gputui.engine.devices.device import Device
from gputui.engine.training import memory_fit
from gputui.engine.training.config import BUILT_IN_MODELS, TrainingConfig
from gputui.engine.training.footprint import Workload

_Config = TypeVar("_Config", bound=TrainingConfig)

MIN_UPDATES = 16
"""The fewest updates in an epoch. Small data gets smaller batches to reach this."""
_MAX_ROUNDS = 40
_VALIDATION_SHARE = 0.04
"""The most that validation should cost, as a share of a round's training."""
_FORWARD_COST = 1 / 3
"""What scoring a batch costs, in steps."""
_MIN_ROUNDS = 5
"""A round is stretched over several epochs only as far as leaves the gate this many rounds."""

_ASSUMED_MEMORY = 8 * 2**30
"""A card that does not report its memory is sized as a small one, and not as a boundless one."""


@dataclass(frozen=True)
class GpuLimits:
    """The least memory and the lowest compute capability among a run's GPUs, and their number."""

    memory: int | None
    capability: tuple[int, int] | None
    towers: int = 1


def weakest_gpu(devices: Sequence[Device]) -> GpuLimits | None:
    """Return the limits that a run must be sized to, or None on the CPU."""
    if devices[0].kind == "cpu":
        return None
    return GpuLimits(
        memory=min(device.share or device.memory or _ASSUMED_MEMORY for device in devices),
        capability=min(device.capability or (0, 0) for device in devices),
        towers=len(devices),
    )


def heads(width: int, head_size: int) -> int:
    """Choose a number of attention heads. Rotary positions need heads of even size."""
    max_heads = min(width // head_size, 256)
    return next((n for n in range(max_heads, 0, -1) if width % (2 * n) == 0), 1)


def fit_to_gpu(
    values: Values,
    gpu: GpuLimits,
    config_type: type[_Config],
    workload_of: Callable[[_Config], Workload],
) -> None:
    """Choose precision, compilation, and the passes with which a step fits on the cards."""
    set_precision_and_compilation(values, gpu)
    if values["model.name"] in BUILT_IN_MODELS and gpu.memory and "train.accumulate" not in values:
        config = keys.build(config_type, values)
        workload = workload_of(config)
        values["train.accumulate"] = passes_within(config, workload, gpu.towers, gpu.memory)


def set_precision_and_compilation(values: Values, gpu: GpuLimits) -> None:
    """Choose what suits the model on the weakest card."""
    name = values["model.name"]
    values.setdefault("train.compile", name == "transformer")
    values.setdefault("train.compile_update", True)  # or it is hundreds of small launches
    if name not in BUILT_IN_MODELS:  # it may not survive half precision
        return
    # Tensor cores came with 7.0, and bfloat16, which needs no loss scaling, with 8.0.
    major = gpu.capability[0] if gpu.capability else 0
    precision = "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
    if precision == "bfloat16" and name in ("lstm", "gru") and not values["train.compile"]:
        # cuDNN's recurrences have no bfloat16, and on these cards float32 uses tensor cores too.
        precision = "float32"
    values.setdefault("train.precision", precision)


def passes_within(config: TrainingConfig, workload: Workload, towers: int, memory: int) -> int:
    """Choose `train.accumulate` for towers that have this much memory each."""
    passes = memory_fit.fewest_passes(config, workload, towers, memory_fit.budget(memory))
    # If no number of passes leaves the usual room, the most passes leave the most.
    return passes or memory_fit.most_passes(workload, towers)


def count_scored(values: Values, batches: Iterable[float]) -> float:
    """Count the batches that a round scores, given the number in each set."""
    return sum(min(count, values.get("valid.batches") or count) for count in batches)


def set_limit_and_rounds(
    values: Values,
    updates: int,
    *,
    epochs: int,
    max_steps: int,
    round_steps: float,
    scored_batches: float,
    warmup: int,
    min_round_steps: int = 0,
    min_rounds: int = 2,
) -> None:
    """Choose the limit, the schedule and the length of a round, for `updates` steps an epoch.

    A round has about `round_steps`, or more if validation's `scored_batches` would cost too much.
    A round of whole epochs has at least `min_round_steps`. Validation's cost never leaves a run of
    the default length fewer than `min_rounds`.
    """
    default = values.setdefault
    default_steps = min(epochs * updates, max(max_steps, 1))
    if all(values.get(limit) is None for limit in keys.LIMITS):
        values |= (
            {"train.epochs": epochs}
            if default_steps == epochs * updates
            else {"train.steps": default_steps}
        )
    steps = values.get("train.steps")
    if values.get("train.minutes") is not None:  # the worker fits these once it knows its pace
        steps = default_steps
        default("schedule.fit", True)
        if "valid.every" not in values:
            default("valid.epochs", 0)
    default("schedule.length", values["train.epochs"] * updates if steps is None else steps)
    schedule = values.get("schedule.name", "linear")
    if schedule in ("linear", "cosine"):
        default("schedule.warmup", min(values["schedule.length"] // 20, warmup))
    elif schedule != "constant":
        default("schedule.floor", 0.0)
        if schedule == "noam":
            default("schedule.warmup", 1 if values.get("schedule.unit") == "epoch" else warmup)

    # Longer rounds, and not a part of the validation set, so that every loss is of the whole set.
    longest = min(max(updates, default_steps / _MIN_ROUNDS), default_steps / min_rounds)
    shortest = min(scored_batches * _FORWARD_COST / _VALIDATION_SHARE, longest)
    rounds_an_epoch = min(
        math.ceil(updates / max(round_steps, default_steps / _MAX_ROUNDS)),
        int(updates / max(shortest, 1)),
    )
    if "valid.every" not in values and "valid.epochs" not in values:
        if rounds_an_epoch > 1:
            values["valid.every"] = math.ceil(updates / rounds_an_epoch)
        else:
            affordable = min(math.ceil(shortest / updates), int(longest / updates))
            values["valid.epochs"] = max(affordable, math.ceil(min_round_steps / updates), 1)
    # Without a gate, a user expects the run to reach its limit.
    default("gate.patience", 0 if values.get("gate.policy") == "off" else 5)
