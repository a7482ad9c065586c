"""Turns what a user's `compile` asks for into a new run's defaults, and says what was taken."""

from collections.abc import Collection

from gputui.engine.config.keys import Values
from gputui.engine.queries import CompileInfo
from gputui.engine.text import format_rate
from gputui.engine.training.config import COMPILED, TrainingConfig


def defaults(info: CompileInfo, given: Values) -> Values:
    """Return the settings that make a run train as `fit` would, apart from those `given`."""
    values: Values = {}
    if info.optimizer and given.get("optimizer.name", COMPILED) == COMPILED:
        values = {
            "optimizer.name": COMPILED,
            "optimizer.lr": info.optimizer.peak_rate,
            "optimizer.clip_norm": 0.0,
        }
        if given.get("schedule.name", COMPILED) == COMPILED:
            values |= {"schedule.name": COMPILED, "schedule.warmup": 0}
    if info.float16:  # which has the loss scaled, as `compile` would
        values["train.precision"] = "float16"
    return {key: value for key, value in values.items() if key not in given}


def notices(info: CompileInfo, config: TrainingConfig, given: Collection[str]) -> list[str]:
    """Say which loss, optimiser and metrics the run takes, from where, and what it leaves."""
    return [_loss(info), _optimizer(info, config, given), *_metrics(info)]


def _loss(info: CompileInfo) -> str:
    parts = " + ".join(info.loss_parts)
    if parts in ("add_loss", "compute_loss"):
        return f"loss: the model's own {parts}"
    if not info.losses:
        return "loss: the task's own, as the model gives none" + f": {parts}" * bool(parts)
    text = f"loss: {parts if info.loss_parts[1:] else ', '.join(info.losses)}, from "
    if not info.loss_is_returned:
        return text + "compile"
    return text + "the returned dict" + ("; compile's is ignored" if info.compiled_loss else "")


def _optimizer(info: CompileInfo, config: TrainingConfig, given: Collection[str]) -> str:
    ours, compiled = config.optimizer, info.optimizer
    if compiled is None or ours.name != COMPILED:
        source = "optimizer.name" if "optimizer.name" in given else "gputui's defaults"
        ignored = f"; compile's {compiled.description} is ignored" if compiled else ""
        return f"optimiser: {ours.name} at {format_rate(ours.lr)}, from {source}{ignored}"
    clauses = {
        f"optimizer.lr makes its peak rate {format_rate(ours.lr)}": ours.lr != compiled.peak_rate,
        f"schedule.name={config.schedule.name} shapes its rate instead": (
            config.schedule.name != COMPILED
        ),
        f"optimizer.clip_norm first clips to {ours.clip_norm:g}": ours.clip_norm > 0,
        "its loss scaling is ignored, as gputui scales the loss itself in float16": (
            compiled.scales_loss
        ),
    }
    changes = [clause for clause, applies in clauses.items() if applies]
    return "; ".join([f"optimiser: {compiled.description}, from compile", *changes])


def _metrics(info: CompileInfo) -> list[str]:
    sources = {"compile": info.metrics_from_compile, "the returned dict": info.returned_metrics}
    own = {*info.metrics_from_compile, *info.returned_metrics}
    sources["the task"] = [name for name in info.metrics if name not in own]
    taken = [f"{', '.join(names)}, from {source}" for source, names in sources.items() if names]
    if info.ignored_metrics:
        taken.append(f"ignored as no mean over tokens: {', '.join(info.ignored_metrics)}")
    return [f"metrics: {'; '.join(taken)}"] if taken else []
