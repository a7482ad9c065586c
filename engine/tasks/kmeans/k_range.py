"""Reads `kmeans.k`, which is one number of clusters, or a range of them such as `2..12`."""

import re
from pathlib import Path
from typing import Any

from gputui.engine.config.parsers import Parser
from gputui.engine.errors import InputError

MAX_K = 100_000
"""The most centroids that a run keeps, for one k or for all those of a range together."""
MAX_VALUES = 200

_FORM = re.compile(r"\s*([+-]?\d{1,18})\s*(?:\.\.\s*([+-]?\d{1,18})\s*)?", re.ASCII)


def k_values(k: int | str) -> range:
    """Returns each k that a stored value stands for."""
    low, _, high = str(k).partition("..")
    return range(int(low), int(high or low) + 1)


def _parse(value: Any, base: Path) -> int | str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not (match := isinstance(value, int | str) and _FORM.fullmatch(str(value))):
        return None
    low, high = int(match[1]), int(match[2] or match[1])
    if not (1 <= low <= MAX_K and 1 <= high <= MAX_K):
        return None
    if low == high:
        return low
    values, text = range(low, high + 1), f"{low}..{high}"
    if low > high:
        raise InputError(f"kmeans.k = {text}: the low end comes first, as in {high}..{low}")
    if len(values) > MAX_VALUES:
        raise InputError(f"kmeans.k = {text} has {len(values):,} values; the limit is {MAX_VALUES}")
    if sum(values) > MAX_K:
        raise InputError(
            f"kmeans.k = {text} would keep {sum(values):,} centroids in all; the limit is {MAX_K:,}"
        )
    return text


K_OR_RANGE = Parser(
    _parse, expects=f"a whole number from 1 to {MAX_K:,}, or a range of them such as 2..12"
)
