"""Formats numbers as plain strings, in the same way for the dashboard and the command line.

An unknown value is None, and is shown as "n/a".
"""

import math
import re
import time

from gputui.engine.tasks.traits import TaskTraits
from gputui.engine.text import TIME_UNITS, format_duration, format_rate

UNKNOWN = "n/a"
HIGHER_IS_BETTER = ("bleu", "chrf", "accuracy", "auc")
"""Metrics that start from 0 and improve as they rise."""

BITS_PER_BYTE = "bits_per_byte"
"""The metric by which language models compare, whatever their tokenizers."""

_TRANSLATION_SCORES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
_METRIC_TITLES = _TRANSLATION_SCORES | {BITS_PER_BYTE: "bits/byte"}


def duration(seconds: float | None) -> str:
    """Format a time that may be unknown."""
    if seconds is None or not math.isfinite(seconds):
        return UNKNOWN
    return format_duration(seconds)


def moment(seconds: float) -> str:
    """Format seconds since 1970 as a local date and time."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def age(seconds: float) -> str:
    """Format an age in its largest unit alone, so that it seldom changes: `<1m`, `12m`, `3h`."""
    for unit, size in TIME_UNITS[:-1]:
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "<1m"


def loss(value: float | None) -> str:
    """Format with about four digits, so that a huge loss fits its column: `1.684`, `3.1e4`."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if 0 < abs(value) < 1e-3:
        return _scientific(value, 0)
    for decimals in (3, 2, 1, 0):
        if round(abs(value), decimals) < 10 ** (4 - decimals):
            return f"{value:.{decimals}f}"
    return _scientific(value)


def task_loss(traits: TaskTraits, value: float | None, digits: int = 6) -> str:
    """Format a loss as its task asks: like `loss`, or else with `digits` significant digits."""
    return significant(value, digits) if traits.loss_format == "significant" else loss(value)


def score(value: float | None) -> str:
    """Format a score on a scale of 100, such as BLEU: `7.25`, `67.87`, `100.0`."""
    return f"{value:.2f}" if value is not None and abs(value) < 10 else loss(value)


def metric_title(name: str) -> str:
    """Return a metric's conventional spelling: `BLEU`, `chrF`."""
    return _METRIC_TITLES.get(name, name)


def metric_value(name: str, value: float | None) -> str:
    """Format as suits the metric: `67.87` for BLEU, `97.8%` for accuracy, others by size."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if name == "accuracy" and value <= 1:  # a script may print a percentage
        return f"{value:.1%}"
    if name in _TRANSLATION_SCORES:
        return score(value)
    return loss(value) if name == "loss" or 0.1 <= abs(value) < 1e4 else significant(value)


def result(name: str, value: float) -> str:
    """Format like `metric_value`, but with the digits that tell small losses apart: `0.01234`."""
    is_small = abs(value) < 0.1 and name != "accuracy"
    return significant(value, 4) if is_small else metric_value(name, value)


def significant(value: float | None, digits: int = 6) -> str:
    """Format a value of any magnitude, such as an inertia: `78.8514`, `12,345.7`, `8.91762e12`."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if not value:
        return "0"
    text = _scientific(value, digits - 1)
    exponent = int(text.partition("e")[2])
    return f"{value:,.{digits - 1 - exponent}f}" if -2 <= exponent < digits else text


def change(value: float | None, before: float | None) -> str:
    """Format the change from `before` as a percentage, however small: `-12.3%`, `-3e-6%`."""
    if value is None or before is None:
        return UNKNOWN
    if value == before:
        return "0%"
    if not before or not math.isfinite(percent := 100 * (value - before) / before):
        return UNKNOWN
    size = abs(percent)
    decimals = 3 if size < 1 else 2 if size < 10 else 1
    digits = f"{size:.{decimals}f}" if 1e-3 <= size < 1e4 else _scientific(size, 0)
    return f"{'-' if percent < 0 else '+'}{digits}%"


def count(value: float) -> str:
    """Format a count: `1,240`. A median or a sum of weights may be fractional: `12.5`."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def learning_rate(value: float | None) -> str:
    """Format in at most six characters, as a rule: `1.5`, `0.003`, `3e-4`."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return format_rate(value, 3 if value >= 0.01 else 2)


def throughput(value: float | None) -> str:
    """Format with three digits and no unit: `950`, `41.2k`, `412k`, `1.20M`."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if 0 < value < 9.995 and value % 1:  # such as a script's steps a second
        return f"{value:.2f}"
    if round(value) < 1000:
        return f"{value:.0f}"
    for prefix in "kMGT":
        value /= 1000
        for decimals in (2, 1, 0):
            if round(value, decimals) < 10 ** (3 - decimals):
                return f"{value:.{decimals}f}{prefix}"
    return f"{value:.0f}T"


def parameters(total: int | None, trained: int | None = None) -> str:
    """Format a model's size as `1.20M`, or as `4.88M of 135M trained`. It is empty if unknown."""
    if total is None:
        return ""
    size = throughput(total)
    return size if trained is None else f"{throughput(trained)} of {size} trained"


def pace(steps_per_second: float | None) -> str:
    """Format as `12 steps/s`, or as `4.2 s/step` if a step takes over a second."""
    if not steps_per_second or not math.isfinite(steps_per_second):
        return ""
    if steps_per_second < 1:
        return f"{1 / steps_per_second:,.1f} s/step"
    return f"{throughput(steps_per_second)} steps/s"


def share(value: float | None) -> str:
    """Format a fraction as a percentage: `96%`."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:.0%}"


def memory_use(used: int, total: int) -> str:
    """Format as `11.2/80 GiB`."""
    return f"{used / 2**30:.1f}/{total / 2**30:.0f} GiB"


def temperature(celsius: float | None) -> str:
    return UNKNOWN if celsius is None else f"{celsius:.0f} °C"


def out_of(done: int, total: int | None) -> str:
    """Format as `1,240/3,300`, or as `1,240` if there is no total."""
    return f"{done:,}" if total is None else f"{done:,}/{total:,}"


def short_command(command: str) -> str:
    """Leave out the folders of a command's program and Python file, where they are absolute."""
    return re.sub(r"^/\S*/|(?<= )/\S*/(?=\S+\.py( |$))", "", command)


def _scientific(value: float, decimals: int = 1) -> str:
    mantissa, _, exponent = f"{value:.{decimals}e}".partition("e")
    return f"{mantissa}e{int(exponent)}"
