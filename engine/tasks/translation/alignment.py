"""Signs that targets are not on the lines of their sources.

Long sentences have long translations (Gale and Church, 1993). Where a line is lost, lengths stop
agreeing within pairs, and agree between neighbours instead.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gputui.engine.tasks.translation.data.sentences import SentencePairs
from gputui.engine.text import printable

_WINDOW = 50
_SHIFTS = (1, -1, 2, -2, 3, -3)
_AGREEING = 0.7
_UNRELATED = 0.3
_LEAST_SPREAD = 0.15
"""Of the logarithms. Sentences that are all about as long tell nothing."""

_Lengths = NDArray[np.float64]


def faults(pairs: SentencePairs) -> Iterator[tuple[str, str]]:
    """The name of each file that seems misaligned, with a warning."""
    ends = [start for start, _ in pairs.files[1:]] + [len(pairs)]
    for (start, path), end in zip(pairs.files, ends, strict=True):
        source, target = (
            np.log1p([len(text) for text in side[start:end]])
            for side in (pairs.sources, pairs.targets)
        )
        name, filled = printable(path.name), (source > 0) & (target > 0)
        if slip := _first_slip(source, target):
            at, shift = slip
            lines = f"{abs(shift)} line{'s' * (abs(shift) > 1)} {'below' if shift > 0 else 'above'}"
            yield (
                name,
                (
                    f"{name}, from about line {pairs.lines[start + at]}: by length, sources match "
                    f"the targets {lines} their own, so a line may be missing from one side"
                ),
            )
        elif filled.sum() >= 2 * _WINDOW:
            agreement = _agreement(source[filled], target[filled])
            if agreement < _UNRELATED:
                yield (
                    name,
                    (
                        f"{name}: long sources lack long targets (correlation {agreement:.2f}), "
                        "so the two sides may not be in the same order"
                    ),
                )


def _first_slip(source: _Lengths, target: _Lengths) -> tuple[int, int] | None:
    """The first pair that is out of step, and how many lines on its target is."""
    for start in range(0, len(source) - _WINDOW + 1, _WINDOW):
        stop = start + _WINDOW
        if not _agreement(source[start:stop], target[start:stop]) < _UNRELATED:
            continue
        for shift in _SHIFTS:
            own = np.arange(max(start, -shift), min(stop, len(source) - shift))
            if _agreement(source[own], target[own + shift]) > _AGREEING:
                # It is where going over to the shifted targets leaves the least mismatch.
                usual = np.median(target[own + shift] - source[own])
                near = np.arange(max(start - 2 * _WINDOW, -shift, 0), own[-1] + 1)
                plain, moved = (np.abs(target[near + s] - source[near] - usual) for s in (0, shift))
                return int(near[np.cumsum(np.append(0, plain - moved))[:-1].argmin()]), shift
    return None


def _agreement(source: _Lengths, target: _Lengths) -> float:
    """Their correlation, or NaN where there is no telling."""
    spreads = source.std(), target.std()
    if min(spreads) < _LEAST_SPREAD:
        return float("nan")
    return float(np.mean((source - source.mean()) * (target - target.mean())) / np.prod(spreads))
