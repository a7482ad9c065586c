"""Detects files whose targets are not on the same lines as their sources.

Long sentences have long translations (Gale and Church, 1993). Where a line is lost, lengths stop
correlating within pairs, and correlate between neighbours instead.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.data.sentences import SentencePairs
from gputui.engine.text import pluralize, printable

_WINDOW = 50
_SHIFTS = (1, -1, 2, -2, 3, -3)
_CORRELATED = 0.7
_UNCORRELATED = 0.3
_MIN_SPREAD = 0.15
"""The least standard deviation of log lengths. Sentences of one length give no evidence."""

_LogLengths = NDArray[np.float64]


def misaligned_files(pairs: SentencePairs) -> Iterator[tuple[str, str]]:
    """Yields the name of each file that seems misaligned, with a warning."""
    ends = [start for start, _ in pairs.files[1:]] + [len(pairs)]
    for (start, path), end in zip(pairs.files, ends, strict=True):
        source, target = (
            np.log1p([len(text) for text in side[start:end]])
            for side in (pairs.sources, pairs.targets)
        )
        name, nonempty = printable(path.name), (source > 0) & (target > 0)
        if misalignment := _first_shift(source, target):
            index, shift = misalignment
            lines = f"{pluralize(abs(shift), 'line')} {'below' if shift > 0 else 'above'}"
            warning = (
                f"{name}, from about line {pairs.lines[start + index]}: by length, sources match "
                f"the targets {lines} their own, so a line may be missing from one side"
            )
            yield name, warning
        elif nonempty.sum() >= 2 * _WINDOW:
            correlation = _correlation(source[nonempty], target[nonempty])
            if correlation < _UNCORRELATED:
                warning = (
                    f"{name}: long sources lack long targets (correlation {correlation:.2f}), "
                    "so the two sides may not be in the same order"
                )
                yield name, warning


def _first_shift(source: _LogLengths, target: _LogLengths) -> tuple[int, int] | None:
    """Returns the first misaligned pair, and how many lines further down its target is."""
    for start in range(0, len(source) - _WINDOW + 1, _WINDOW):
        stop = start + _WINDOW
        if not _correlation(source[start:stop], target[start:stop]) < _UNCORRELATED:
            continue
        for shift in _SHIFTS:
            window = np.arange(max(start, -shift), min(stop, len(source) - shift))
            if _correlation(source[window], target[window + shift]) > _CORRELATED:
                # The shift begins where switching to the shifted targets leaves the least mismatch.
                log_ratio = np.median(target[window + shift] - source[window])
                near = np.arange(max(start - 2 * _WINDOW, -shift, 0), window[-1] + 1)
                unshifted, shifted = (
                    np.abs(target[near + s] - source[near] - log_ratio) for s in (0, shift)
                )
                return int(near[np.cumsum(np.append(0, unshifted - shifted))[:-1].argmin()]), shift
    return None


def _correlation(source: _LogLengths, target: _LogLengths) -> float:
    """Returns the correlation of the lengths, or NaN if they vary too little to tell."""
    spreads = source.std(), target.std()
    if min(spreads) < _MIN_SPREAD:
        return float("nan")
    return float(np.mean((source - source.mean()) * (target - target.mean())) / np.prod(spreads))
