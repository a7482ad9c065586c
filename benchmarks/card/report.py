"""Judges the figures of a replay and of its PyTorch peer, and puts them into words."""

import math
from typing import Any, NamedTuple

import numpy as np
from recording import Recording

Figures = dict[str, Any]

EXACT_TOLERANCE, TOLERANCE = 1e-4, 0.01
"""Limits on a difference in loss: in float32 on the CPU, and in TF32, bfloat16 or PyTorch."""
MEMORY_TOLERANCE = 0.2


class Verdict(NamedTuple):
    passed: bool
    claim: str
    detail: str


def follows(claim: str, recording: Recording, figures: Figures, tolerance: float) -> Verdict:
    """Compares each loss in `figures` with the one that TensorFlow had."""
    pairs = [
        pair
        for kind, expected in recording.expected.items()
        if kind in figures
        for pair in zip(expected, figures[kind], strict=True)
    ]
    worst = np.abs(np.diff(pairs)).max()
    detail = f"{len(pairs)} losses differ by at most {worst:.1e}, and may by {tolerance:.0e}"
    return Verdict(bool(worst <= tolerance), claim, detail)


def trains(claim: str, recording: Recording, figures: Figures, peak_rate: float | None) -> Verdict:
    """Checks that the loss fell, and describes what the steps cost."""
    losses, seconds = figures["losses"], figures["step_seconds"]
    parts = [
        f"loss {losses[0]:.3f} to {losses[-1]:.3f} in {len(losses):,} steps",
        f"compiled in {figures['compile_seconds']:.0f} s",
        f"{seconds * 1e3:.2f} ms a step",
    ]
    if peak_rate:
        share = recording.operations / seconds / peak_rate
        parts.append(f"{share:.0%} of a large product's {peak_rate / 1e12:.3g} TFLOP/s")
    for kind in ("peak", "planned"):
        if size := figures.get(f"{kind}_bytes"):
            parts.append(f"{kind} memory {size / 1e6:,.0f} MB")
    if "planned_bytes" in figures:
        parts.append(f"our estimate {recording.estimated_bytes / 1e6:,.0f} MB")
    if validations := figures.get("validations"):
        parts.append("validation losses " + " ".join(f"{loss:.3f}" for loss in validations))
    learnt = all(map(math.isfinite, losses)) and losses[-1] < losses[0]
    return Verdict(learnt, claim, "; ".join(parts))


def as_fast(name: str, ours: Figures, peer: Figures) -> Verdict:
    ratio = ours["step_seconds"] / peer["step_seconds"]
    return Verdict(ratio <= 1, f"{name} is no slower than PyTorch", f"{ratio:.2f} times its time")


def fits_estimate(name: str, recording: Recording, ours: Figures) -> Verdict:
    ratio = ours["peak_bytes"] / recording.estimated_bytes
    claim = f"{name} has a peak memory within {MEMORY_TOLERANCE:.0%} of our estimate"
    return Verdict(abs(ratio - 1) <= MEMORY_TOLERANCE, claim, f"{ratio:.2f} times the estimate")


def shape(recording: Recording) -> str:
    keys = ("model.layers", "model.width", "train.batch_size", "train.seq_length")
    model = (recording.transformers_config or {}).get("model_type", "byte")
    size = "{} × {} on {} × {}".format(*map(recording.settings.get, keys))
    return f"the {model} model of {size}" + " with LoRA" * bool(recording.settings.get("lora.rank"))
