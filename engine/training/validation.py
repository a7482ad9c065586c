"""Scores the current weights on a task's held-out data."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

import numpy as np

from gputui.engine.jobs import JobRecord, Phase
from gputui.engine.target_reports import TargetReport
from gputui.engine.training.hooks import Hooks
from gputui.engine.training.protocols import Batch, Batches, EvalSet, Mode, TrainingTask

_REPORTED_CLASSES = 12
"""Each round's decision goes in the journal, so it has room for only this many classes."""


@dataclass(frozen=True)
class _First:
    """The first `count` batches of a plan. A mode may score ahead, so it is given no others."""

    plan: Batches
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> Batch:
        return self.plan[position]


@dataclass(frozen=True)
class EvalResult:
    """Holds the loss and other scores on the validation set."""

    loss: float
    scores: dict[str, float] = field(default_factory=dict)
    sets: dict[str, dict[str, float]] = field(default_factory=dict)
    """The loss and the scores on each named set."""
    targets: list[TargetReport] = field(default_factory=list)


def validate(
    task: TrainingTask, mode: Mode, hooks: Hooks, max_batches: int
) -> Generator[JobRecord, None, EvalResult]:
    """Scores up to `max_batches` batches of each set, or all of them if that is 0.

    With no validation data, it returns the loss on the first training batch.
    """
    if task.validation is None:
        ((loss, tokens, *_),) = mode.score([task.plan(0)[0]])
        return EvalResult(loss / max(tokens, 1))
    scores = yield from _evaluate(task.validation, "valid", mode, hooks, max_batches)
    targets = mode.scorer.reports(_REPORTED_CLASSES) if mode.scorer else []
    result = EvalResult(scores.pop("loss"), scores, targets=targets)
    if math.isfinite(result.loss):
        for name, eval_set in task.sets.items():
            result.sets[name] = yield from _evaluate(eval_set, name, mode, hooks, max_batches)
    return result


def _evaluate(
    eval_set: EvalSet, name: str, mode: Mode, hooks: Hooks, max_batches: int
) -> Generator[JobRecord, None, dict[str, float]]:
    phase, plan = "validating" if name == "valid" else f"scoring {name}", eval_set.batches
    yield Phase(phase, 0.0)
    hooks.set_batch(name, 0, training=False)
    hooks.call("before_pass")
    count = min(max_batches or len(plan), len(plan))
    scored, batch_sums = iter(mode.score(_First(plan, count))), []
    for position in range(count):
        hooks.set_batch(name, position, training=False)
        hooks.call("before_batch", plan=plan)
        batch_sums.append(next(scored))
        total, tokens, *_ = batch_sums[-1]
        loss = total / tokens if tokens else None
        hooks.call("after_forward", loss, plan)
        hooks.call("after_batch", loss, plan)
        yield Phase(phase, (position + 1) / count)
    total, tokens, *sums = np.sum(batch_sums, axis=0).tolist()
    names = ("loss", *mode.metrics)
    scores = {name: x / max(tokens, 1) for name, x in zip(names, (total, *sums), strict=True)}
    if mode.scorer:
        scores |= mode.scorer.scores()
    hooks.call("after_pass", scores["loss"])
    if eval_set.scores and math.isfinite(scores["loss"]):
        scores |= yield from eval_set.scores()
    return scores
