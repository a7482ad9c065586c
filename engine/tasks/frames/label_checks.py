"""Describes a frames run's targets and weights for `gputui check`, and finds rare classes."""

import math

import numpy as np

from gputui.engine.io.report import DataReport
from gputui.engine.io.sampling import sample
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.frames.data.class_weights import sample_labels
from gputui.engine.tasks.frames.data.mapped import MappedFrames
from gputui.engine.tasks.frames.data.stored import Target
from gputui.engine.text import excerpt, listing

_FEW_EXAMPLES = 5
_RARE_SHARE = 0.01
"""A class is rare below this share of the examples that it would have if all were equal."""
_MAX_WEIGHTS = 10**6


def check_labels(report: DataReport, data: FrameSet, train: MappedFrames) -> None:
    """Adds lines for each target. The figures are those of the first."""
    for number, (name, target) in enumerate(data.schema.targets.items()):
        part = DataReport()
        if target.kind == "regression":
            _describe_regression(part, data, target)
        else:
            _check_classes(part, data, train, name)
        report.lines += [(f"{name} {label}".strip(), text) for label, text in part.lines]
        report.warnings += [f"{name}: {text}" if name else text for text in part.warnings]
        report.figures |= {} if number else part.figures
    for name, stored in data.train.weights.items():
        count = max(_MAX_WEIGHTS // math.prod(stored.shape[1:]), 1)
        weights = train.given_weights(sample(len(train), count), name)
        text = (
            f"from {weights.min():.4g} to {weights.max():.4g}, with a mean of {weights.mean():.4g}"
        )
        report.add_line(f"{name} weights".strip(), text)
        if not weights.any():
            report.warnings.append("every sample weight is 0, so there is nothing to learn")


def _describe_regression(report: DataReport, data: FrameSet, target: Target) -> None:
    names = f": {listing(data.schema.target_columns)}" if data.schema.target_columns else ""
    names = ": the features themselves" if data.schema.autoencoder else names
    report.add_line("targets", f"{_axes(target)}, by regression{names}", targets=target.outputs)


def _check_classes(report: DataReport, data: FrameSet, train: MappedFrames, name: str) -> None:
    target = data.schema.targets[name]
    labels, names = sample_labels(train, target, name), [excerpt(each) for each in target.classes]
    sampled, remark = len(labels), ""
    if target.kind == "multilabel":
        labels, remark = labels.reshape(-1, target.outputs), ", any number to a row"
        counts, total = (labels >= 0.5).sum(axis=0), len(labels)
    else:
        kept = labels[labels != target.ignored].astype(np.int64)
        counts, total = np.bincount(kept, minlength=target.outputs), max(len(kept), 1)
        remark = f", at each of {_axes(target)} positions" if target.shape else ""
    top, text = int(counts.argmax()), f"{target.outputs:,}{remark}: {listing(names, 10)}"
    share = float(counts[top] / total)
    report.add_line("classes", text, classes=list(target.classes), class_counts=counts.tolist())
    report.add_line("commonest", f"{names[top]}, with {share:.1%}", commonest_share=share)
    if target.ignored is not None:
        ignored = float(np.mean(labels == target.ignored))
        report.add_line("ignored", f"{ignored:.1%} of the labels", ignored_share=ignored)
    if weights := data.class_weights.get(name):
        pairs = [f"{each} {weight:.3g}" for each, weight in zip(names, weights, strict=True)]
        report.add_line("class weights", listing(pairs, 10), class_weights=list(weights))
    min_examples = max(_FEW_EXAMPLES, _RARE_SHARE * total / target.outputs)
    by_count = np.argsort(counts, kind="stable").tolist()
    rare = [i for i in by_count if counts[i] < min_examples and i != target.ignored]
    report.figures["rare_classes"] = len(rare)
    if rare:
        is_sample = sampled < (data.sequences if train.record.last_only else data.frames)
        among = f"a sample of {sampled:,}" if is_sample else "training"
        listed = listing([f"{names[i]} ({counts[i]:,})" for i in rare])
        report.warnings.append(f"classes with very few examples in {among}: {listed}")


def _axes(target: Target) -> str:
    return " × ".join(f"{size:,}" for size in target.shape)
