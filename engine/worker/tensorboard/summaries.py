"""Converts events and weights to the values of TensorBoard summaries."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto import summary_pb2, tensor_pb2, types_pb2

from gputui.engine.events import Answers, Decision, Logged, Sample, Step, Translations
from gputui.engine.text import printable

_BUCKETS = 30
_SAMPLE_SIZE = 2**15
"""A larger array's histogram is estimated from this many of its values."""

Summarised = Step | Logged | Decision | Sample | Translations | Answers
"""The events that TensorBoard shows."""

_Value = summary_pb2.Summary.Value
_Scalars = Iterator[tuple[str, float | None]]


def of_event(event: Summarised) -> list[Any]:
    """Return the event's text, or one scalar for each of its finite metrics."""
    if isinstance(event, Sample):
        return [_text("sample", printable(event.text, keep="\n"))]
    if isinstance(event, Translations):
        paragraphs = [
            f"source       {printable(example.source)}\n"
            f"reference    {printable(example.reference)}\n"
            f"translation  {printable(example.translation)}"
            for example in event.examples
        ]
        return [_text("translations", "\n\n".join(paragraphs))] if paragraphs else []
    if isinstance(event, Answers):
        paragraphs = [
            "\n".join(
                f"{part:11}" + printable(text, keep="\n").replace("\n", "\n" + " " * 11)
                for part in ("prompt", "reference", "base", "tuned")
                if (text := getattr(pair, part)) is not None
            )
            for pair in event.pairs
        ]
        return [_text("answers", "\n\n".join(paragraphs))]
    if isinstance(event, Logged):
        scalars: _Scalars = ((f"hooks/{name}", value) for name, value in event.metrics.items())
    else:
        scalars = _step_scalars(event) if isinstance(event, Step) else _decision_scalars(event)
    return [
        _Value(tag=tag, simple_value=scalar)
        for tag, scalar in scalars
        if scalar is not None and math.isfinite(scalar)
    ]


def histogram(tag: str, array: NDArray[Any]) -> Any | None:
    """Return a histogram of the array's finite values, or None if it has none."""
    if array.dtype.kind in "OSUc":
        return None
    values, weight = array.reshape(-1), 1.0
    if array.size > _SAMPLE_SIZE:
        # Sample at random, because a fixed stride could hit only one column of a matrix.
        values = values[np.random.default_rng(0).integers(array.size, size=_SAMPLE_SIZE)]
        weight = array.size / _SAMPLE_SIZE
    values = values.astype(np.float64)
    values = values[np.abs(values) < 1e150]  # the sum of squares must not overflow
    if not values.size:
        return None
    # np.histogram refuses a range too narrow to split, such as that of a constant.
    limits = np.unique(np.linspace(values.min(), values.max(), _BUCKETS + 1)[1:])
    counts = np.bincount(np.searchsorted(limits[:-1], values), minlength=len(limits))
    proto = summary_pb2.HistogramProto(
        min=values.min(),
        max=values.max(),
        num=values.size * weight,
        sum=values.sum() * weight,
        sum_squares=np.square(values).sum() * weight,
        bucket_limit=limits.tolist(),
        bucket=(counts * weight).tolist(),
    )
    return _Value(tag=tag, histo=proto)


def _step_scalars(step: Step) -> _Scalars:
    for name in ("loss", "worst_loss", "lr", "rate", "epoch", "inertia"):
        yield f"train/{name}", getattr(step, name)
    for name, value in step.metrics.items():
        yield f"train/{name}", value
    for number, tower in enumerate(step.towers):
        for name in ("loss", "rate", "busy"):
            yield f"tower{number}/{name}", getattr(tower, name)
        if tower.padded and tower.tokens is not None:
            yield f"tower{number}/real_share", tower.tokens / tower.padded


def _decision_scalars(decision: Decision) -> _Scalars:
    if decision.by_guard:
        yield "guard/rollback", 1.0
        return
    yield "round/accepted", float(decision.accepted)
    yield "round/best_loss", decision.best_loss
    yield f"round/best_{decision.metric}", decision.best_score
    yield "round/inertia", decision.inertia
    # A round that has an inertia was scored on the training data, so it is not validation.
    yield "valid/loss" if decision.inertia is None else "round/loss", decision.valid_loss
    for name, score in decision.scores.items():
        yield f"valid/{name}", score
    for set_name, scalars in decision.sets.items():
        for name, scalar in scalars.items():
            yield f"sets/{set_name}/{name}", scalar


def _text(tag: str, text: str) -> Any:
    """Wrap text in a code fence that it cannot close, since TensorBoard renders Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    plugin = summary_pb2.SummaryMetadata.PluginData(plugin_name="text")
    return _Value(
        tag=tag,
        metadata=summary_pb2.SummaryMetadata(plugin_data=plugin),
        tensor=tensor_pb2.TensorProto(
            dtype=types_pb2.DT_STRING, string_val=[f"{fence}\n{text}\n{fence}".encode()]
        ),
    )
