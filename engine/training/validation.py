"""Scoring the weights as they are, on the data that a task holds out."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np

from gputui.engine.jobs import JobRecord, Phase
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.protocols import EvalSet, Mode, TrainingTask


@dataclass(frozen=True)
class EvalResult:
    loss: float
    scores: dict[str, float] = field(default_factory=dict)
    sets: dict[str, dict[str, float]] = field(default_factory=dict)
    """The loss and the scores on each named set."""


def validate(
    task: TrainingTask, mode: Mode, hooks: Hooks, most: int
) -> Generator[JobRecord, None, EvalResult]:
    """Up to `most` batches of each set, or all if that is 0.

    With no validation data, the loss is that on the first training batch.
    """
    if task.validation is None:
        ((loss, tokens, *_),) = mode.score([task.plan(0)[0]])
        return EvalResult(loss / max(tokens, 1))
    scores = yield from _sit(task.validation, "valid", mode, hooks, most)
    marks = EvalResult(scores.pop("loss"), scores)
    if math.isfinite(marks.loss):
        for name, eval_set in task.sets.items():
            marks.sets[name] = yield from _sit(eval_set, name, mode, hooks, most)
    return marks


def _sit(
    eval_set: EvalSet, name: str, mode: Mode, hooks: Hooks, most: int
) -> Generator[JobRecord, None, dict[str, float]]:
    phase, plan = "validating" if name == "valid" else f"scoring {name}", eval_set.batches
    yield Phase(phase, 0.0)
    hooks.enter(name, training=False)
    hooks.call("before_pass")
    scored, rows = iter(mode.score(plan)), []
    count = min(most or len(plan), len(plan))
    for position in range(count):
        hooks.moment.position = position
        hooks.call("before_batch", plan=plan)
        rows.append(next(scored))
        loss = rows[-1][0] / rows[-1][1] if rows[-1][1] else None
        hooks.call("after_forward", loss, plan)
        hooks.call("after_batch", loss, plan)
        yield Phase(phase, (position + 1) / count)
    total, tokens, *sums = np.sum(rows, axis=0).tolist()
    names = ("loss", *mode.metrics)
    scores = {name: x / max(tokens, 1) for name, x in zip(names, (total, *sums), strict=True)}
    hooks.call("after_pass", scores["loss"])
    if eval_set.scores and math.isfinite(scores["loss"]):
        scores |= yield from eval_set.scores()
    return scores
