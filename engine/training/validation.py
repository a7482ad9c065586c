"""Scoring the weights as they are, on the data that a task holds out."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

from gputui.engine.jobs import Phase, Record
from gputui.engine.training.protocols import Exam, Mode, Plan, Task


@dataclass(frozen=True)
class Marks:
    loss: float
    scores: dict[str, float] = field(default_factory=dict)
    sets: dict[str, dict[str, float]] = field(default_factory=dict)
    """The loss and the scores on each named set."""


def validate(task: Task, mode: Mode) -> Generator[Record, None, Marks]:
    """With no validation data, the loss is that on the first training batch."""
    if task.validation is None:
        return Marks((yield from _loss([task.plan(0)[0]], mode, "validating")))
    scores = yield from _sit(task.validation, mode, "validating")
    marks = Marks(scores.pop("loss"), scores)
    if math.isfinite(marks.loss):
        for name, exam in task.sets.items():
            marks.sets[name] = yield from _sit(exam, mode, f"scoring {name}")
    return marks


def _sit(exam: Exam, mode: Mode, phase: str) -> Generator[Record, None, dict[str, float]]:
    scores = {"loss": (yield from _loss(exam.batches, mode, phase))}
    if exam.scores and math.isfinite(scores["loss"]):
        scores |= yield from exam.scores()
    return scores


def _loss(batches: Plan, mode: Mode, phase: str) -> Generator[Record, None, float]:
    loss = tokens = 0.0
    yield Phase(phase, 0.0)
    for done, (batch_loss, batch_tokens) in enumerate(mode.score(batches), 1):
        loss, tokens = loss + batch_loss, tokens + batch_tokens
        yield Phase(phase, done / len(batches))
    return loss / tokens
